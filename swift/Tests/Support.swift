import D3
import Foundation
import XCTest

/// `scripts/test-swift` converts the bundles here.
let fixtures = URL(fileURLWithPath: #filePath + "/../../../target/swift-bundles").standardizedFileURL
let layouts = ["d3manager", "compact"]

enum Team: CaseIterable { case billing, login, outage, shipping }

let teamQuestion = D3Question.choice("Which team should handle this ticket?", of: Team.self)

func openModel(_ folder: URL) async throws -> D3Model {
    var configuration = D3Model.Configuration()
    (configuration.backend, configuration.cacheDirectory) = (.native, fixtures.appendingPathComponent("cache"))
    return try await D3Model(contentsOf: folder, configuration: configuration)
}

func openModel(_ name: String) async throws -> D3Model { try await openModel(fixtures.appendingPathComponent(name)) }

/// What a program prints, if it succeeds.
func output(of program: URL, _ arguments: String...) throws -> Data {
    let (process, pipe) = (Process(), Pipe())
    (process.executableURL, process.arguments, process.standardOutput) = (program, arguments, pipe)
    process.environment = ProcessInfo.processInfo.environment.merging(["D3PACK_CACHE": fixtures.path + "/cache"]) { $1 }
    try process.run()
    let printed = pipe.fileHandleForReading.readDataToEndOfFile()
    process.waitUntilExit()
    XCTAssertEqual(process.terminationStatus, 0)
    return printed
}

let d3run = fixtures.appendingPathComponent("d3run")

struct Printed: Decodable {
    var noul, score, confidence, time, visible: Double?
    var probabilities: [String: Double]?
    var box: D3Edges?
    var track: [Printed]?
}

/// The answers of `d3run ask`, by question.
func ask(_ bundle: String, _ request: String) throws -> [String: Printed] {
    struct Response: Decodable { let answers: [String: Printed] }
    let file = fixtures.appendingPathComponent("request-\(UUID()).json")
    try Data(request.utf8).write(to: file)
    defer { try? FileManager.default.removeItem(at: file) }
    let printed = try output(of: d3run, "ask", fixtures.path + "/" + bundle, file.path, "--backend", "native")
    return try JSONDecoder().decode(Response.self, from: printed).answers
}

/// A picture in which every turn, mirroring and swap of channels shows.
struct Picture {
    var width = 90, height = 64, seed = 0

    func pixel(_ x: Int, _ y: Int) -> [UInt8] {
        [2 * x + 40 * seed, 3 * y + x, x < 30 && y < 20 ? 250 : 10].map(UInt8.init(truncatingIfNeeded:))
    }

    var image: D3Image {
        D3Image(pixels: (0..<height).flatMap { y in (0..<width).flatMap { pixel($0, y) } }, width: width, height: height)
    }

    /// As a JSON string of a BMP file, whose rows go upwards, are blue first, and are padded to four bytes.
    var dataURL: String {
        let padding = [UInt8](repeating: 0, count: width % 4)
        let rows = (0..<height).reversed().flatMap { y in (0..<width).flatMap { pixel($0, y).reversed() } + padding }
        let words = [54 + rows.count, 0, 54, 40, width, height, 24 << 16 | 1, 0, rows.count, 0, 0, 0, 0]
        let header = words.flatMap { word in (0..<4).map { UInt8(truncatingIfNeeded: word >> (8 * $0)) } }
        return "\"data:image/bmp;base64,\(Data(Array("BM".utf8) + header + rows).base64EncodedString())\""
    }
}

/// Asserts that `work` throws this case, with these words in its description.
func assertThrows<Value>(
    _ expected: (D3Error.Details) -> D3Error, _ words: String, file: StaticString = #filePath, line: UInt = #line,
    _ work: () async throws -> Value
) async {
    do {
        _ = try await work()
        XCTFail("nothing was thrown", file: file, line: line)
    } catch {
        guard let error = error as? D3Error else { return XCTFail("\(error)", file: file, line: line) }
        XCTAssertEqual(error, expected(error.details), file: file, line: line)
        XCTAssert(error.localizedDescription.contains(words), "\(error)", file: file, line: line)
    }
}

func assertCancelled<Value>(_ task: Task<Value, any Error>, file: StaticString = #filePath, line: UInt = #line) async {
    task.cancel()
    guard case .failure(is CancellationError) = await task.result else { return XCTFail("it went on", file: file, line: line) }
}

extension XCTestCase {
    func temporaryFolder() throws -> URL {
        let folder = fixtures.appendingPathComponent("scratch-\(UUID())")
        try FileManager.default.createDirectory(at: folder, withIntermediateDirectories: true)
        addTeardownBlock { try FileManager.default.removeItem(at: folder) }
        return folder
    }
}

/// Replaces a file by one of the same length with a byte changed.
func damage(_ file: URL) throws {
    var bytes = try Data(contentsOf: file)
    bytes[bytes.count / 2] ^= 1
    try FileManager.default.removeItem(at: file)
    try bytes.write(to: file)
}
