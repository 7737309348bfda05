internal import CD3
import Foundation

/// Why a model could not be downloaded, opened or asked. A cancelled task throws `CancellationError` instead.
public enum D3Error: LocalizedError, Equatable, Sendable {
    /// What went wrong, in English.
    public struct Details: Equatable, Sendable {
        /// The cause.
        public let message: String
        /// The next step, where one is known.
        public let suggestion: String?

        init(_ message: String, suggestion: String? = nil) {
            self.message = message
            self.suggestion = suggestion
        }
    }

    /// The state, an image or a setting cannot be used.
    case invalidInput(Details)
    /// The question is malformed, or of a kind that the model does not answer.
    case invalidQuestion(Details)
    /// The prompt has more tokens than the model or the bundle takes. Nothing is ever truncated.
    case promptTooLong(Details)
    /// An image or the request is over a limit.
    case tooLarge(Details)
    /// The folder holds no bundle.
    case notABundle(Details)
    /// A file is not what the bundle's entry or the digest says.
    case damagedBundle(Details)
    /// A later release of d3pack wrote the bundle.
    case newerFormat(Details)
    /// Core ML is absent, or failed. The native backend needs none.
    case coreML(Details)
    /// The disk is too full.
    case outOfSpace(Details)
    /// The server could not be reached, or refused. What has arrived is kept for the next attempt.
    case downloadFailed(Details)
    /// Any other fault of the machine or the model.
    case system(Details)

    /// The details of any case.
    public var details: Details {
        switch self {
        case .invalidInput(let details), .invalidQuestion(let details), .promptTooLong(let details),
            .tooLarge(let details), .notABundle(let details), .damagedBundle(let details),
            .newerFormat(let details), .coreML(let details), .outOfSpace(let details),
            .downloadFailed(let details), .system(let details):
            details
        }
    }

    public var errorDescription: String? { details.message }
    public var recoverySuggestion: String? { details.suggestion }
}

/// Throws the result of a C function, if it is an error, and frees it.
func check(_ result: UnsafeMutablePointer<d3_error>?) throws {
    guard let error = result?.pointee else { return }
    defer { d3_error_free(result) }
    let details = D3Error.Details(String(cString: error.message), suggestion: error.hint.map { String(cString: $0) })
    switch error.code {
    case D3_CANCELLED: throw CancellationError()
    case D3_INVALID_INPUT: throw D3Error.invalidInput(details)
    case D3_TOO_LARGE: throw D3Error.tooLarge(details)
    case D3_NOT_A_BUNDLE: throw D3Error.notABundle(details)
    case D3_DAMAGED_BUNDLE: throw D3Error.damagedBundle(details)
    case D3_NEWER_FORMAT: throw D3Error.newerFormat(details)
    case D3_CORE_ML: throw D3Error.coreML(details)
    case D3_NO_SPACE: throw D3Error.outOfSpace(details)
    case D3_DOWNLOAD: throw D3Error.downloadFailed(details)
    default: throw D3Error.system(details)
    }
}

extension URL {
    /// The path of a file URL. That of any other would silently name some local file.
    func localPath() throws -> String {
        guard isFileURL else {
            throw D3Error.invalidInput(.init("\(self) is not a file URL", suggestion: "make it with URL(fileURLWithPath:)"))
        }
        return path
    }
}
