/// JSON whose keys keep their order and whose numbers keep their spelling, since both reach the prompt.
enum JSON: Sendable {
    /// A number, a boolean or null, as it is written.
    case literal(String)
    case string(String)
    case array([JSON])
    case object([(key: String, value: JSON)])

    static let null = JSON.literal("null")

    /// An object without the keys whose values are nil.
    init(_ fields: KeyValuePairs<String, JSON?>) {
        self = .object(fields.compactMap { key, value in value.map { (key, $0) } })
    }

    static func value(_ value: some LosslessStringConvertible) -> JSON { .literal(value.description) }

    var text: String {
        switch self {
        case .literal(let text): text
        case .string(let text): Self.quoted(text)
        case .array(let items): "[" + items.map(\.text).joined(separator: ",") + "]"
        case .object(let fields): "{" + fields.map { Self.quoted($0.key) + ":" + $0.value.text }.joined(separator: ",") + "}"
        }
    }

    private static func quoted(_ text: String) -> String {
        var scalars = String.UnicodeScalarView()
        for scalar in text.unicodeScalars {
            if scalar == "\"" || scalar == "\\" || scalar.value < 0x20 {
                scalars += ((scalar.value < 0x10 ? "\\u000" : "\\u00") + String(scalar.value, radix: 16)).unicodeScalars
            } else {
                scalars.append(scalar)
            }
        }
        return "\"" + String(scalars) + "\""
    }
}
