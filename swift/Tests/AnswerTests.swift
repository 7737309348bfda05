import D3
import Foundation
import XCTest

/// The answers must be those of `d3run ask`, to the last bit.
final class AnswerTests: XCTestCase {
    private let noul = #""questions": {"q": {"type": "noul", "instructions": "Is it red?"}}"#
    private let isRed = D3Question.noul("Is it red?")

    func testText() async throws {
        let ticket = "I was charged twice for my subscription."
        for layout in layouts {
            let expected = try ask("demo-\(layout)", """
                {"state": "\(ticket)", "questions": {
                  "c": {"type": "choice", "instructions": "Which team should handle this ticket?",
                        "criteria": {"billing": null, "login": null, "outage": null, "shipping": null}},
                  "n": {"type": "noul", "instructions": "Is it urgent?", "criteria": {"true": "Today"}},
                  "s": {"type": "score", "instructions": "How bad?", "criteria": ["mild", "bad", "dire"]}}}
                """)
            let (team, urgent, severity) = try await openModel("demo-\(layout)").answer(
                teamQuestion, .noul("Is it urgent?", yes: "Today"), .score("How bad?", levels: ["mild", "bad", "dire"]), about: ticket)
            XCTAssertEqual(team.choice, .billing)
            XCTAssertEqual(Dictionary(uniqueKeysWithValues: team.probabilities.map { ("\($0)", $1) }), expected["c"]?.probabilities)
            XCTAssertEqual(team.confidence, expected["c"]?.confidence)
            XCTAssertEqual(urgent.probability, expected["n"]?.noul)
            XCTAssertEqual(severity.score, expected["s"]?.score)
            XCTAssertEqual(severity.probabilities[2], expected["s"]?.probabilities?["2"])
        }
    }

    func testATunedQuestionIsKnownByItsWordingAndGuardedByItsId() async throws {
        enum Desk: CaseIterable { case deliveries, payments, support }
        let (model, ticket) = (try await openModel("demo-tuned"), "I was charged twice for my subscription.")
        let wording = "Which desk should handle this ticket?"
        let (named, unnamed, team) = try await model.answer(
            .choice(wording, id: "desk", of: Desk.self), .choice(wording, of: Desk.self), teamQuestion, about: ticket)
        XCTAssertEqual([named.choice, unnamed.choice], [.payments, .payments])
        XCTAssertEqual([named.isTuned, unnamed.isTuned, team.isTuned], [true, true, false])
        await assertThrows(D3Error.invalidQuestion, "tuned to other") {
            try await model.answer(.choice("Which desk?", id: "desk", of: Desk.self), about: ticket)
        }
        await assertThrows(D3Error.invalidQuestion, "the same id") {
            try await model.answer(.noul("Is it?", id: "a"), .noul("Is it not?", id: "a"))
        }
    }

    func testOptionsGoByTheirRawStringsAndDescriptions() async throws {
        enum Size: String, CaseIterable { case small = "S", large = "extra \"large\"" }
        let expected = try ask("turbo-compact", #"""
            {"questions": {"q": {"type": "choice", "instructions": "Size?", "criteria": {"S": "Tiny", "extra \"large\"": null}}}}
            """#)
        let question = D3Question.choice("Size?", of: Size.self) { $0 == .small ? "Tiny" : nil }
        let size = try await openModel("turbo-compact").answer(question)
        XCTAssertEqual(size.probabilities[.small], expected["q"]?.probabilities?["S"])
    }

    func testAJSONStateHasADefiniteOrderAndSpelling() async throws {
        enum Tier: String, Encodable { case gold, free }
        struct Order: Encodable {
            var z = 1.0, n = 3, f: Float = 0.1, e = 1e-7, ok = true, some: Int? = 2, none: Int? = nil
            var s = "é\"\n\0", list: [Int?] = [nil, 1], map = ["b": 1, "c": 2, "a": 3, "d": 4]
            var set: Set = ["y", "x", "z"], tiers = [Tier.gold: 1, .free: 2], at = Date(timeIntervalSince1970: 0)
        }
        let state = #"""
            {"z": 1.0, "n": 3, "f": 0.1, "e": 1e-7, "ok": true, "some": 2, "s": "é\"\n\u0000", "list": [null, 1],
             "map": {"a": 3, "b": 1, "c": 2, "d": 4}, "set": ["x", "y", "z"], "tiers": {"free": 2, "gold": 1}, "at": "1970-01-01T00:00:00Z"}
            """#
        for bundle in ["demo-d3manager", "demo-compact", "turbo-d3manager"] {
            let found = try await openModel(bundle).answer(isRed, about: Order())
            XCTAssertEqual(found.probability, try ask(bundle, #"{"state": \#(state), \#(noul)}"#)["q"]?.noul)
        }
    }

    func testTransparencyShowsWhite() async throws {
        let model = try await openModel("demo-d3manager")
        func answer(_ pixel: [UInt8], _ format: D3Image.Format) async throws -> Double {
            try await model.answer(isRed, images: [D3Image(pixels: pixel, width: 1, height: 1, format: format)]).probability
        }
        // Red at a fifth of its strength.
        let pink = try await answer([255, 204, 204], .rgb)
        for (pixel, format) in [([255, 0, 0, 51], .rgba), ([0, 0, 51, 51], .premultipliedBGRA)] as [([UInt8], D3Image.Format)] {
            let found = try await answer(pixel, format)
            XCTAssertEqual(found, pink, "\(format)")
        }
        await assertThrows(D3Error.invalidInput, "alpha is zero everywhere") { try await answer([255, 0, 0, 0], .bgra) }
    }

    func testAnImageInEveryFormAndFrames() async throws {
        let (picture, frames) = (Picture(), (0..<4).map { Picture(seed: $0) })
        let (w, h) = (picture.width, picture.height)
        // Where the stored pixel at x, y lies in the upright picture, by the EXIF standard.
        let turns: [(D3Image.Orientation, D3Image.Format, (Int, Int) -> (Int, Int))] = [
            (.up, .bgrx, { ($0, $1) }), (.upMirrored, .rgbx, { (w - 1 - $0, $1) }), (.down, .argb, { (w - 1 - $0, h - 1 - $1) }),
            (.downMirrored, .bgr, { ($0, h - 1 - $1) }), (.leftMirrored, .rgb, { ($1, $0) }), (.right, .bgra, { (w - 1 - $1, $0) }),
            (.rightMirrored, .xrgb, { (w - 1 - $1, h - 1 - $0) }), (.left, .rgb, { ($1, h - 1 - $0) }),
        ]
        let forms = turns.map { orientation, format, place in
            let (columns, rows) = orientation.rawValue > 4 ? (h, w) : (w, h)
            var bytes: [UInt8] = []
            for y in 0..<rows {
                for (x, y) in (0..<columns).map({ place($0, y) }) {
                    let channels = Dictionary(uniqueKeysWithValues: zip("RGB", picture.pixel(x, y)))
                    bytes += format.rawValue.map { channels[$0] ?? ($0 == "A" ? 255 : 0) }
                }
                bytes += [9, 9, 9, 9, 9]
            }
            return D3Image(
                pixels: bytes, width: columns, height: rows, bytesPerRow: bytes.count / rows, format: format, orientation: orientation)
        }
        for bundle in layouts.map({ "demo-\($0)" }) {
            let model = try await openModel(bundle)
            let expected = try ask(bundle, #"{"images": [\#(picture.dataURL)], \#(noul)}"#)["q"]?.noul
            for image in [picture.image] + forms {
                let found = try await model.answer(isRed, images: [image])
                XCTAssertEqual(found.probability, expected, "\(image.orientation)")
            }
            let found = try await model.answer(isRed, videos: [D3Video(frames: frames.map(\.image))])
            let video = frames.map(\.dataURL).joined(separator: ",")
            XCTAssertEqual(found.probability, try ask(bundle, #"{"videos": [[\#(video)]], \#(noul)}"#)["q"]?.noul)
        }
    }

    func testABoxAndATrackOnASharedState() async throws {
        let frames = (0..<4).map { Picture(seed: $0) }
        for bundle in layouts.map({ "turbo-\($0)" }) {
            let model = try await openModel(bundle)
            var expected = try ask(bundle, """
                {"state": "See <a>", "assets": {"<a>": \(Picture().dataURL)}, "questions": {
                  "b": {"type": "box", "instructions": "The corner"}, "q": {"type": "noul", "instructions": "Is it red?"}}}
                """)
            let (box, red) = try await model.answer(.box("The corner"), isRed, about: "See <a>", assets: ["<a>": Picture().image])
            XCTAssertEqual(box.edges, expected["b"]?.box)
            XCTAssertEqual([box.confidence, red.probability], [expected["b"]?.confidence, expected["q"]?.noul])

            expected = try ask(bundle, """
                {"videos": [[\(frames.map(\.dataURL).joined(separator: ","))]], "questions": {
                  "t": {"type": "track", "instructions": "It"}, "b": {"type": "box", "instructions": "It", "at": 1}}}
                """)
            let (track, later) = try await model.answer(.track("It"), .box("It", at: 1), videos: [D3Video(frames: frames.map(\.image))])
            XCTAssertEqual(track.moments.map(\.edges), expected["t"]?.track?.map(\.box))
            XCTAssertEqual(track.moments.map(\.visibility), expected["t"]?.track?.map(\.visible))
            XCTAssertEqual(try XCTUnwrap(later.time), expected["b"]?.time)
        }
    }

    func testTheExample() throws {
        #if os(Linux)
        let products = Bundle.main.bundleURL
        #else
        let products = Bundle(for: Self.self).bundleURL.deletingLastPathComponent()
        #endif
        let ticket = "The dashboard is down for all of us. Please fix it immediately!"
        let printed = try output(of: products.appendingPathComponent("triage"), fixtures.path + "/demo-d3manager", ticket)
        XCTAssertEqual(String(decoding: printed, as: UTF8.self), "outage (urgent)\n")
    }
}
