internal import CD3
import Foundation

/// A Decision 3.0 model, opened from a bundle that d3pack wrote.
///
/// Any number of tasks may share one. They take turns on a queue of the model's own, and a cancelled one stops after
/// the layer or the graph that it is in. Graphs load when they are first needed.
public final class D3Model: Sendable {
    /// The model's name, such as `d3-lite`.
    public let name: String
    /// The most tokens that a state and one question may take.
    public let maximumPromptTokens: Int?
    /// Whether it takes images and videos.
    public let acceptsMedia: Bool
    /// Set if the bundle failed its checks when it was converted.
    public let warning: String?

    private let runtime: Runtime
    private let memoryPressure: MemoryPressure

    /// Opens the bundle in `folder`. The first time, that reads its files to check them.
    public init(contentsOf folder: URL, configuration: Configuration = Configuration()) async throws {
        struct Description: Decodable {
            let name: String, max_input_tokens: Int?, takes_media: Bool, warning: String?
        }
        let queue = DispatchQueue(label: "D3Model", qos: .userInitiated)
        let runtime = try await queue.run { _ in try Runtime(folder, configuration, queue) }
        try Task.checkCancellation()
        let description = try JSONDecoder().decode(Description.self, from: runtime.description)
        (name, maximumPromptTokens) = (description.name, description.max_input_tokens)
        (acceptsMedia, warning) = (description.takes_media, description.warning)
        self.runtime = runtime
        memoryPressure = MemoryPressure(queue: queue) { runtime.respondToPressure(isCritical: $0) }
    }

    /// What computed the latest answer, and why; before the first, what will be tried.
    public var engine: Engine { get throws { try runtime.engine() } }

    /// Answers each question about a state and its media, in one request. It throws if any question fails.
    ///
    /// - Parameters:
    ///   - state: A string, or a value that the model reads as JSON. Properties keep the order in which they are
    ///     encoded, dictionaries and sets are sorted, and a `Double` keeps its decimal point.
    ///   - assets: Images that stand wherever the state or a question has their key. Only for models like d3-turbo.
    ///   - allowsLongContext: Lets a prompt pass the length at which the model was validated, if a bucket holds it.
    public func answer<each Answer>(
        _ questions: repeat D3Question<each Answer>, about state: any Encodable & Sendable = "", images: [D3Image] = [],
        videos: [D3Video] = [], assets: [String: D3Image] = [:], allowsLongContext: Bool = false
    ) async throws -> (repeat each Answer) {
        var asked: [Asked] = []
        for question in repeat each questions { asked.append(question.asked) }
        let request = Request(
            questions: asked, state: state, images: images, videos: videos, assets: assets, allowsLongContext: allowsLongContext)
        var replies = try await send(request)[...]
        return (repeat try (each questions).answer(in: replies.removeFirst()))
    }

    /// The same for a list of questions of one kind. A question that fails alone has its error in its place.
    public func answers<Answer>(
        to questions: [D3Question<Answer>], about state: any Encodable & Sendable = "", images: [D3Image] = [],
        videos: [D3Video] = [], assets: [String: D3Image] = [:], allowsLongContext: Bool = false
    ) async throws -> [Result<Answer, any Error>] {
        let request = Request(
            questions: questions.map(\.asked), state: state, images: images, videos: videos, assets: assets,
            allowsLongContext: allowsLongContext)
        return zip(questions, try await send(request)).map { question, reply in Result { try question.answer(in: reply) } }
    }

    /// Loads and runs every graph once, so that no later question waits for a compilation.
    public func preload() async throws {
        try await runtime.queue.run { [runtime] cancellation in
            defer { runtime.policy.noteUse(at: .now) }
            try check(d3_model_preload(runtime.pointer, cancellation.pointer))
        }
    }

    /// Gives back the memory of loaded graphs. On Apple systems, lasting memory pressure does that by itself.
    public func unload() async throws {
        try await runtime.queue.run { [runtime] _ in try runtime.unload() }
    }

    private func send(_ request: Request) async throws -> [Reply] {
        guard !request.questions.isEmpty else { return [] }
        return try await runtime.queue.run { [runtime] cancellation in
            defer { runtime.policy.noteUse(at: .now) }
            return try request.send(to: runtime.pointer, cancellation: cancellation)
        }
    }
}

/// The C model, which any thread may use.
private final class Runtime: @unchecked Sendable {
    let pointer: OpaquePointer?
    let queue: DispatchQueue
    /// Only the queue touches it.
    var policy = UnloadPolicy()

    init(_ folder: URL, _ configuration: D3Model.Configuration, _ queue: DispatchQueue) throws {
        var opened: OpaquePointer?
        try check(d3_model_open(folder.localPath(), configuration.json().text, &opened))
        (pointer, self.queue) = (opened, queue)
    }

    /// Unloading gigabytes takes a while, and the last reference may go on the main thread.
    deinit {
        let address = UInt(bitPattern: pointer)
        queue.async { d3_model_close(OpaquePointer(bitPattern: address)) }
    }

    var description: Data { Data(String(cString: d3_model_description(pointer)).utf8) }

    func unload() throws { try check(d3_model_unload(pointer)) }

    func respondToPressure(isCritical: Bool) {
        if policy.unloads(isCritical: isCritical, at: .now) { try? unload() }
    }

    func engine() throws -> D3Model.Engine {
        let json = d3_model_engine(pointer)
        defer { d3_string_free(json) }
        return try JSONDecoder().decode(D3Model.Engine.self, from: Data((json.map { String(cString: $0) } ?? "").utf8))
    }
}
