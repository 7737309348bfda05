@testable import D3
import Foundation
import XCTest

final class ModelTests: XCTestCase {
    func testEightTasksShareOneModelWhileItIsUnloaded() async throws {
        let model = try await openModel("demo-compact")
        XCTAssertEqual([model.name, "\(model.maximumPromptTokens ?? 0)"], ["d3-demo", "512"])
        try await model.preload()
        try await withThrowingTaskGroup(of: Void.self) { group in
            for number in 0..<8 {
                let request = #"{"state": "Ticket \#(number)", "questions": {"q": {"type": "noul", "instructions": "Is it urgent?"}}}"#
                let expected = try ask("demo-compact", request)["q"]?.noul
                group.addTask {
                    for _ in 0..<20 {
                        let urgent = try await model.answer(.noul("Is it urgent?"), about: "Ticket \(number)")
                        XCTAssertEqual(urgent.probability, expected)
                        try await model.unload()
                    }
                }
            }
            try await group.waitForAll()
        }
    }

    func testTheModelSaysWhichEngineAnswered() async throws {
        let model = try await openModel("demo-compact")
        _ = try await model.answer(teamQuestion)
        let engine = try model.engine
        XCTAssertFalse(engine.isFallback, engine.detail ?? "")
        XCTAssertEqual(engine.computeUnits == nil, engine.backend == .native)
    }

    func testMemoryPressureDoesNotUnloadAModelInUseAgainAndAgain() {
        var policy = UnloadPolicy()
        let start = ContinuousClock.now
        func unloads(isCritical: Bool, usedAt used: Int, at now: Int) -> Bool {
            policy.noteUse(at: start + .seconds(used))
            return policy.unloads(isCritical: isCritical, at: start + .seconds(now))
        }
        XCTAssertFalse(unloads(isCritical: false, usedAt: 0, at: 5))
        XCTAssertTrue(unloads(isCritical: true, usedAt: 6, at: 7))
        XCTAssertFalse(unloads(isCritical: true, usedAt: 20, at: 21))
        XCTAssertTrue(unloads(isCritical: false, usedAt: 20, at: 90))
        XCTAssertTrue(unloads(isCritical: true, usedAt: 400, at: 401))
    }

    func testCancellationStopsARunningCallAndAWaitingOne() async throws {
        /// It is encoded once its call has the model.
        struct Signal: Encodable {
            let started: XCTestExpectation

            func encode(to encoder: any Encoder) throws {
                started.fulfill()
                try String(repeating: "word ", count: 50).encode(to: encoder)
            }
        }
        let (model, started) = (try await openModel("demo-d3manager"), expectation(description: "started"))
        let many = Array(repeating: teamQuestion, count: 20_000)
        let running = Task { try await model.answers(to: many, about: Signal(started: started)) }
        await fulfillment(of: [started], timeout: 60)
        await assertCancelled(Task { try await model.answer(teamQuestion) })
        // That returned, so it did not wait for the running call: had that ended, it could not be cancelled.
        await assertCancelled(running)
        let team = try await model.answer(teamQuestion, about: "I was charged twice for my subscription.")
        XCTAssertEqual(team.choice, .billing)
    }

    func testADamagedBundleIsRefused() async throws {
        let copy = try temporaryFolder().appendingPathComponent("copy")
        await assertThrows(D3Error.notABundle, "copy") { try await openModel(copy) }
        try FileManager.default.copyItem(at: fixtures.appendingPathComponent("demo-d3manager"), to: copy)
        try damage(copy.appendingPathComponent("embeddings.f16"))
        await assertThrows(D3Error.damagedBundle, "embeddings.f16") { try await openModel(copy) }
        try FileManager.default.removeItem(at: copy.appendingPathComponent("embeddings.f16"))
        await assertThrows(D3Error.damagedBundle, "embeddings.f16") { try await openModel(copy) }
    }

    func testBadInputIsNamed() async throws {
        let (model, long) = (try await openModel("demo-d3manager"), String(repeating: "word ", count: 600))
        await assertThrows(D3Error.promptTooLong, "512") { try await model.answer(teamQuestion, about: long) }
        await assertThrows(D3Error.invalidInput, "state.x") { try await model.answer(teamQuestion, about: ["x": Double.nan]) }
        await assertThrows(D3Error.invalidQuestion, "levels") { try await model.answer(.score("How?", levels: ["one"])) }
        await assertThrows(D3Error.invalidQuestion, "the same") { try await model.answer(.choice("Which?", among: ["a", "a"])) }
        await assertThrows(D3Error.invalidInput, "2x2 RGB") {
            try await model.answer(teamQuestion, images: [D3Image(pixels: [UInt8](repeating: 0, count: 11), width: 2, height: 2)])
        }
        await assertThrows(D3Error.tooLarge, "patches") {
            try await model.answer(teamQuestion, images: [Picture(width: 400, height: 400).image])
        }
        let results = try await model.answers(to: [.noul(long), .noul("Is it urgent?")])
        XCTAssertThrowsError(try results[0].get())
        XCTAssertNoThrow(try results[1].get())
    }
}
