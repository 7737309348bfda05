import Foundation
import XCTest

@testable import D3

final class DownloadTests: XCTestCase {
    private struct Entry: Decodable {
        struct File: Decodable, Hashable { let sha256: String, bytes: Int }
        let bundle_digest: String, files: [String: File]
    }

    private let table = "embeddings.f16"
    private var bundle = fixtures.appendingPathComponent("demo-d3manager")
    private var entry: Entry!, server: MockServer!, download: D3Download!, directory: URL!

    override func setUpWithError() throws {
        directory = try temporaryFolder()
        entry = try JSONDecoder().decode(Entry.self, from: Data(contentsOf: bundle.appendingPathComponent("registry.json")))
        serve(bundle)
    }

    private func serve(_ folder: URL) {
        server = MockServer(serving: folder)
        let hub = URL(string: "http://127.0.0.1:\(server.port)")!
        download = D3Download(repository: "acme/d3", folder: "demo", revision: "refs/pr/1", digest: entry.bundle_digest, hub: hub)
    }

    private func install(repair: Bool = false) async throws -> URL {
        try await download.install(as: "demo", in: directory, repair: repair)
    }

    /// Each distinct file once, the entry and the checksums.
    private func wholeBytes() throws -> Int {
        let lists = try ["registry.json", "SHA256SUMS"].map { try Data(contentsOf: bundle.appendingPathComponent($0)).count }
        return (Set(entry.files.values).map(\.bytes) + lists).reduce(0, +)
    }

    private var sentBytes: Int { server.state.sent.values.reduce(0, +) }
    private var isInstalled: Bool { FileManager.default.fileExists(atPath: directory.path + "/D3Models/demo") }

    func testADownloadThatBreaksOnceResumesAndFetchesNoByteTwice() async throws {
        server.state.breaks = table
        download.token = "secret"
        let reports = Locked<[D3Download.Progress]>([])
        let folder = try await download.install(as: "demo", in: directory) { report in reports.withLock { $0.append(report) } }
        XCTAssertEqual(sentBytes, try wholeBytes())
        XCTAssertLessThan(Set(entry.files.values).count, entry.files.count, "the bundle should have twins")
        XCTAssert(server.state.heads.contains { $0.contains("range: bytes=\(entry.files[table]!.bytes / 2)-") })
        for head in server.state.heads {
            XCTAssertEqual(head.contains("bearer secret"), head.contains("host: 127.0.0.1"), head)
        }
        let fractions = reports.withLock { $0.map(\.fractionCompleted) }
        XCTAssertEqual(fractions, fractions.sorted())
        XCTAssertEqual(fractions.last, 1)
        _ = try output(of: d3run, "verify", folder.path, "--check", "none", "--quiet")
        let team = try await openModel(folder).answer(teamQuestion, about: "I was charged twice for my subscription.")
        XCTAssertEqual(team.choice, .billing)

        server.state = .init()
        _ = try await install()
        XCTAssertEqual(server.state.heads, [])
    }

    func testAServerWithoutRangesStartsTheFileAgain() async throws {
        server.state = .init(breaks: table, honoursRanges: false)
        _ = try await install()
        XCTAssertEqual(sentBytes, try wholeBytes() + entry.files[table]!.bytes / 2)
    }

    func testTheNextCallGoesOnAfterAFailureOrACancellation() async throws {
        let (download, directory) = (self.download!, self.directory!)
        let (arrived, cancelled) = (expectation(description: "some bytes"), DispatchSemaphore(value: 0))
        arrived.assertForOverFulfill = false
        let task = Task {
            try await download.install(as: "demo", in: directory) { _ in
                arrived.fulfill()
                cancelled.wait()
                cancelled.signal()
            }
        }
        await fulfillment(of: [arrived], timeout: 60)
        task.cancel()
        cancelled.signal()
        await assertCancelled(task)

        server.state.lacks = "tokenizer.json"
        await assertThrows(D3Error.downloadFailed, "tokenizer.json: the server answered 404") { try await install() }
        XCTAssertFalse(isInstalled)
        XCTAssertNotNil(server.state.sent[table])
        server.state = .init()
        _ = try await install()
        XCTAssertNil(server.state.sent[table])
    }

    func testOnlySomeGraphsAndThenTheRest() async throws {
        download.buckets = [256]
        let folder = try await install()
        let small = try await openModel(folder)
        XCTAssertEqual(small.maximumPromptTokens, 256)
        XCTAssertFalse(server.state.sent.keys.contains { $0.hasPrefix("d3_E512") })
        server.state = .init()
        _ = try await install()
        XCTAssertEqual(server.state.heads, [])

        download.buckets = nil
        let whole = try await openModel(install())
        XCTAssertEqual(whole.maximumPromptTokens, 512)
        XCTAssertNil(server.state.sent[table])
    }

    func testAVariantTakesItsBasesFilesFromBesideIt() async throws {
        let base = try await install()
        let adapter = URL(fileURLWithPath: #filePath + "/../../../fixtures/adapters/demo/adapter_model.safetensors")
        let adapterBytes = try Data(contentsOf: adapter.standardizedFileURL).count
        let weights = "d3_E256.mlpackage/Data/com.apple.CoreML/weights/weight.bin"
        for name in ["demo-unmerged", "demo-tuned"] {
            let variant = fixtures.appendingPathComponent(name)
            entry = try JSONDecoder().decode(Entry.self, from: Data(contentsOf: variant.appendingPathComponent("registry.json")))
            serve(variant)
            let folder = try await download.install(as: name, in: directory)
            XCTAssertFalse(server.state.sent.keys.contains { $0.hasSuffix("weight.bin") || $0.hasSuffix("d3run") || $0 == table })
            XCTAssertLessThan(sentBytes, adapterBytes + 1_000_000)
            let files = try [base, folder].map { try FileManager.default.attributesOfItem(atPath: $0.path + "/" + weights) }
            XCTAssertEqual(try XCTUnwrap(files[0][.systemFileNumber] as? NSNumber), files[1][.systemFileNumber] as? NSNumber)
            let team = try await openModel(folder).answer(teamQuestion, about: "I was charged twice for my subscription.")
            XCTAssertEqual(team.choice, .billing)
        }
    }

    func testARepairFetchesOnlyTheDamagedFile() async throws {
        try damage(await install().appendingPathComponent(table))
        server.state = .init()
        _ = try await openModel(install(repair: true))
        XCTAssertEqual(server.state.sent.keys.filter { !$0.hasSuffix(".json") }.sorted(), ["SHA256SUMS", table])
    }

    func testAnotherDigestOrADamagedFileInstallsNothing() async throws {
        download.digest = String(repeating: "a", count: 64)
        await assertThrows(D3Error.damagedBundle, "not the expected") { try await install() }
        XCTAssertNil(server.state.sent[table])

        let copy = directory.appendingPathComponent("copy")
        try FileManager.default.copyItem(at: bundle, to: copy)
        try damage(copy.appendingPathComponent(table))
        serve(copy)
        await assertThrows(D3Error.damagedBundle, table) { try await install() }
        XCTAssertFalse(isInstalled)
    }
}
