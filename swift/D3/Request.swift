internal import CD3
import Foundation

/// One question, as it crosses to the runtime.
struct Asked: Sendable {
    let id: String?
    let json: JSON
}

/// One request, as it crosses to the runtime.
struct Request: Sendable {
    let questions: [Asked]
    let state: any Encodable & Sendable
    let images: [D3Image]
    let videos: [D3Video]
    let assets: [String: D3Image]
    let allowsLongContext: Bool

    /// Blocks until there is a reply for each question.
    func send(to model: OpaquePointer?, cancellation: Cancellation) throws -> [Reply] {
        struct Response: Decodable { let answers: [String: Reply] }
        let ids = questions.enumerated().map { $0.element.id ?? "(question \($0.offset + 1))" }
        guard Set(ids).count == ids.count else {
            throw D3Error.invalidQuestion(.init("two questions have the same id", suggestion: "give each its own"))
        }
        var pictures: [D3Image] = []
        func named(_ image: D3Image) -> JSON {
            pictures.append(image)
            return .string(D3Image.name(at: pictures.count - 1))
        }
        let json = JSON([
            "state": try StateEncoder.json(for: state),
            "questions": .object(zip(ids, questions).map { ($0, $1.json) }),
            "images": .array(images.map(named)),
            "videos": .array(videos.map { .array($0.frames.map(named)) }),
            "assets": .object(assets.sorted { $0.key < $1.key }.map { ($0.key, named($0.value)) }),
            "long_context": .value(allowsLongContext),
        ])
        var text: UnsafeMutablePointer<CChar>?
        defer { d3_string_free(text) }
        try D3Image.lend(pictures) { try check(d3_model_answer(model, json.text, $0, $0.count, cancellation.pointer, &text)) }
        let response = try JSONDecoder().decode(Response.self, from: Data(String(cString: text.required()).utf8))
        return try ids.map { try response.answers[$0].required() }
    }
}
