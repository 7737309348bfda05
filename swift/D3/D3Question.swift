import Foundation

/// A question, and the type of its answer. Make it once and ask it of any state.
///
/// A tuned bundle knows its questions by their wording. Give one the `id` that it was tuned under, and any slip in that
/// wording throws, in place of giving an untuned answer.
public struct D3Question<Answer: Sendable>: Sendable {
    /// One reference, since Swift 6.0 crashes on a parameter pack of larger structs.
    private final class Storage: Sendable {
        let asked: Asked
        let read: @Sendable (Reply) throws -> Answer

        init(asked: Asked, read: @escaping @Sendable (Reply) throws -> Answer) { (self.asked, self.read) = (asked, read) }
    }

    private let storage: Storage

    private init(
        _ type: String, _ instructions: String, id: String? = nil, _ key: String, _ value: JSON?,
        read: @escaping @Sendable (Reply) throws -> Answer
    ) {
        let json = JSON(["type": .string(type), "instructions": .string(instructions), key: value])
        storage = Storage(asked: Asked(id: id, json: json), read: read)
    }

    var asked: Asked { storage.asked }

    func answer(in reply: Reply) throws -> Answer {
        if let failure = reply.failure { throw failure }
        return try storage.read(reply)
    }

    /// A yes-or-no question, with what each answer would mean if that needs saying.
    public static func noul(
        _ instructions: String, id: String? = nil, yes: String? = nil, no: String? = nil
    ) -> Self where Answer == D3Noul {
        Self("noul", instructions, id: id, "criteria", JSON(["false": no.map(JSON.string), "true": yes.map(JSON.string)])) {
            D3Noul(probability: try $0.noul.required(), isTuned: $0.tuned ?? false)
        }
    }

    /// A choice among an enumeration's cases. The model sees each one's raw string, or else its name.
    public static func choice<Option: CaseIterable>(
        _ instructions: String, id: String? = nil, of type: Option.Type,
        describedBy description: (Option) -> String? = { _ in nil }
    ) -> Self where Answer == D3Choice<Option> {
        choice(instructions, id: id, among: Array(type.allCases), describedBy: description)
    }

    /// A choice among 1 to 255 options. The model sees each one's raw string, or else `String(describing:)`.
    public static func choice<Option>(
        _ instructions: String, id: String? = nil, among options: [Option],
        describedBy description: (Option) -> String? = { _ in nil }
    ) -> Self where Answer == D3Choice<Option> {
        let keys = options.map { ($0 as? any RawRepresentable)?.rawValue as? String ?? String(describing: $0) }
        let criteria = zip(keys, options).map { key, option in (key, description(option).map(JSON.string) ?? .null) }
        return Self("choice", instructions, id: id, "criteria", .object(criteria)) { reply in
            guard Set(keys).count == keys.count, Set(options).count == options.count else {
                throw D3Error.invalidQuestion(.init("two options read the same", suggestion: "give each its own name"))
            }
            let probabilities = try keys.map { try (reply.probabilities?[$0]).required() }
            return D3Choice(
                choice: options[try keys.firstIndex(of: reply.choice.required()).required()],
                probabilities: Dictionary(uniqueKeysWithValues: zip(options, probabilities)),
                confidence: try reply.confidence.required(), isTuned: reply.tuned ?? false)
        }
    }

    /// A rating on 2 to 10 levels, lowest first.
    public static func score(_ instructions: String, id: String? = nil, levels: [String]) -> Self where Answer == D3Score {
        Self("score", instructions, id: id, "criteria", .array(levels.map(JSON.string))) { reply in
            D3Score(
                score: try reply.score.required(),
                probabilities: try levels.indices.map { try (reply.probabilities?[String($0)]).required() },
                confidence: try reply.confidence.required(), isTuned: reply.tuned ?? false)
        }
    }

    /// Where a thing is in the image, or in the video at `time`. Only models like d3-turbo answer it.
    public static func box(_ instructions: String, at time: TimeInterval? = nil) -> Self where Answer == D3Box {
        Self("box", instructions, "at", time.map { $0.isFinite ? .value($0) : .string("\($0)") }) {
            D3Box(edges: try $0.box.required(), confidence: try $0.confidence.required(), time: $0.time)
        }
    }

    /// Where a thing is at 1 or 2 moments in each second of the video. Only models like d3-turbo answer it.
    public static func track(_ instructions: String, momentsPerSecond: Int = 1) -> Self where Answer == D3Track {
        Self("track", instructions, "rate", .value(momentsPerSecond)) { reply in
            D3Track(
                moments: try reply.track.required().map {
                    try .init(
                        time: $0.time.required(), edges: $0.box.required(), confidence: $0.confidence.required(),
                        visibility: $0.visible.required())
                })
        }
    }
}
