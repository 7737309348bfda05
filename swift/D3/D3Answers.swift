import Foundation

/// The answer to a yes-or-no question.
public struct D3Noul: Hashable, Sendable {
    /// The probability of yes.
    public let probability: Double
    /// Whether the bundle was tuned to this question.
    public let isTuned: Bool
    /// Whether yes is likelier than no.
    public var isYes: Bool { probability > 0.5 }
}

/// The answer to a choice.
public struct D3Choice<Option: Hashable & Sendable>: Hashable, Sendable {
    /// The likeliest option; the first on a tie.
    public let choice: Option
    /// The probability of every option.
    public let probabilities: [Option: Double]
    /// From 0 to 1: how far the probabilities are from even.
    public let confidence: Double
    /// Whether the bundle was tuned to this question.
    public let isTuned: Bool
}

/// A place on a scale.
public struct D3Score: Hashable, Sendable {
    /// The expected level, counting from 0.
    public let score: Double
    /// The probability of each level, in order.
    public let probabilities: [Double]
    /// From 0 to 1: how far the probabilities are from even.
    public let confidence: Double
    /// Whether the bundle was tuned to this question.
    public let isTuned: Bool
}

/// A rectangle, as fractions of the upright picture from its top left corner.
public struct D3Edges: Hashable, Sendable, Codable {
    public let top: Double
    public let bottom: Double
    public let left: Double
    public let right: Double
}

/// Where one thing is. There is a box even when the thing is absent.
public struct D3Box: Hashable, Sendable {
    public let edges: D3Edges
    /// From 0 to 1: how closely the model's guesses gather at the box.
    public let confidence: Double
    /// The moment of the video that was read, if the question named one.
    public let time: TimeInterval?
}

/// Where one thing is throughout a video.
public struct D3Track: Hashable, Sendable {
    public struct Moment: Hashable, Sendable {
        public let time: TimeInterval
        /// There is a box even when the thing is not visible.
        public let edges: D3Edges
        /// From 0 to 1: how closely the model's guesses gather at the box.
        public let confidence: Double
        /// The probability that the thing can be seen.
        public let visibility: Double
    }

    /// In time order.
    public let moments: [Moment]
}

/// Any answer, or any of a track's moments, as the runtime writes it.
struct Reply: Decodable, Sendable {
    var noul, score, confidence, time, visible: Double?
    var choice, error, message: String?
    var probabilities: [String: Double]?
    var tuned: Bool?
    var box: D3Edges?
    var track: [Reply]?

    var failure: D3Error? {
        let details = D3Error.Details(message ?? "")
        return switch error {
        case nil: nil
        case "invalid_question": .invalidQuestion(details)
        case "max_length_exceeded": .promptTooLong(details)
        default: .system(details)
        }
    }
}

extension Optional {
    /// A part that this kind of answer always has.
    func required() throws -> Wrapped {
        guard let self else {
            throw D3Error.system(.init("an answer lacks a part", suggestion: "use the library and the package of one release"))
        }
        return self
    }
}
