// swift run triage dist/d3-demo "I was charged twice for my subscription."

import D3
import Foundation

enum Team: CaseIterable { case billing, login, outage, shipping }

func fail(_ message: String) -> Never {
    FileHandle.standardError.write(Data("\(message)\n".utf8))
    exit(2)
}

let arguments = ProcessInfo.processInfo.arguments
guard arguments.count == 3 else { fail("usage: triage BUNDLE TICKET") }

do {
    let model = try await D3Model(contentsOf: URL(fileURLWithPath: arguments[1]))
    let (team, urgent) = try await model.answer(
        .choice("Which team should handle this ticket?", of: Team.self), .noul("Is it urgent?"), about: arguments[2])
    print(team.choice, urgent.isYes ? "(urgent)" : "(not urgent)")
} catch let error as D3Error {
    fail("error: \(error.details.message)\n\nhint: \(error.details.suggestion ?? "none")")
}
