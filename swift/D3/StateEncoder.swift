import Foundation

/// Encodes a state to the same JSON in every run. `JSONEncoder` cannot: it shuffles or sorts keys, and writes 1.0 as 1.
final class StateEncoder: Encoder {
    private enum Content {
        case value(JSON)
        case items([StateEncoder])
        case fields([(key: String, value: StateEncoder)])
    }

    let codingPath: [any CodingKey]
    var userInfo: [CodingUserInfoKey: Any] { [:] }
    private var content: Content?
    /// Whether it was given a dictionary, whose order changes from run to run.
    private var sortsKeys = false

    private init(codingPath: [any CodingKey]) { self.codingPath = codingPath }

    static func json(for value: some Encodable) throws -> JSON {
        let encoder = StateEncoder(codingPath: [])
        try encoder.encode(value)
        return encoder.json
    }

    private var json: JSON {
        switch content {
        case nil: .object([])
        case .value(let value): value
        case .items(let items): .array(items.map(\.json))
        case .fields(let fields):
            .object((sortsKeys ? fields.sorted { precedes($0.key, $1.key) } : fields).map { ($0.key, $0.value.json) })
        }
    }

    private func field(_ key: any CodingKey) -> StateEncoder {
        let child = StateEncoder(codingPath: codingPath + [key])
        var fields: [(key: String, value: StateEncoder)] = []
        if case .fields(let earlier) = content { fields = earlier }
        // So that appending does not copy the array.
        content = nil
        fields.append((key.stringValue, child))
        content = .fields(fields)
        return child
    }

    private func item() -> StateEncoder {
        let child = StateEncoder(codingPath: codingPath)
        var items: [StateEncoder] = []
        if case .items(let earlier) = content { items = earlier }
        content = nil
        items.append(child)
        content = .items(items)
        return child
    }

    func container<Key: CodingKey>(keyedBy type: Key.Type) -> KeyedEncodingContainer<Key> {
        content = content ?? .fields([])
        // The standard library's own key, by which a dictionary shows even when its `encode(to:)` is called directly.
        sortsKeys = sortsKeys || String(describing: type) == "_DictionaryCodingKey"
        return KeyedEncodingContainer(Fields(owner: self))
    }

    func unkeyedContainer() -> any UnkeyedEncodingContainer {
        content = content ?? .items([])
        return Items(owner: self)
    }

    func singleValueContainer() -> any SingleValueEncodingContainer { self }

    private struct Fields<Key: CodingKey>: KeyedEncodingContainerProtocol {
        let owner: StateEncoder
        var codingPath: [any CodingKey] { owner.codingPath }

        func encodeNil(forKey key: Key) { owner.field(key).encodeNil() }
        func encode(_ value: some Encodable, forKey key: Key) throws { try owner.field(key).encode(value) }
        func nestedContainer<Nested: CodingKey>(keyedBy type: Nested.Type, forKey key: Key) -> KeyedEncodingContainer<Nested> {
            owner.field(key).container(keyedBy: type)
        }
        func nestedUnkeyedContainer(forKey key: Key) -> any UnkeyedEncodingContainer { owner.field(key).unkeyedContainer() }
        func superEncoder() -> any Encoder { owner.field(SuperKey.super) }
        func superEncoder(forKey key: Key) -> any Encoder { owner.field(key) }
    }

    private struct Items: UnkeyedEncodingContainer {
        let owner: StateEncoder
        var codingPath: [any CodingKey] { owner.codingPath }
        var count: Int { if case .items(let items) = owner.content { items.count } else { 0 } }

        func encodeNil() { owner.item().encodeNil() }
        func encode(_ value: some Encodable) throws { try owner.item().encode(value) }
        func nestedContainer<Nested: CodingKey>(keyedBy type: Nested.Type) -> KeyedEncodingContainer<Nested> {
            owner.item().container(keyedBy: type)
        }
        func nestedUnkeyedContainer() -> any UnkeyedEncodingContainer { owner.item().unkeyedContainer() }
        func superEncoder() -> any Encoder { owner.item() }
    }

    private enum SuperKey: CodingKey { case `super` }
}

extension StateEncoder: SingleValueEncodingContainer {
    func encodeNil() { content = .value(.null) }

    func encode(_ value: some Encodable) throws {
        // By its exact type, since a cast would also unwrap optionals and bridge numbers.
        switch type(of: value as Any) {
        case is String.Type: content = .value(.string(value as! String))
        case is Bool.Type, is any FixedWidthInteger.Type: content = .value(.literal("\(value)"))
        case is any BinaryFloatingPoint.Type, is Decimal.Type:
            guard Double("\(value)")?.isFinite == true else {
                let place = (["state"] + codingPath.map(\.stringValue)).joined(separator: ".")
                throw D3Error.invalidInput(.init("\(place) is \(value)", suggestion: "use nil or a string in its place"))
            }
            content = .value(.literal("\(value)"))
        case is Date.Type: content = .value(.string((value as! Date).ISO8601Format()))
        case is URL.Type: content = .value(.string((value as! URL).absoluteString))
        case is Data.Type: content = .value(.string((value as! Data).base64EncodedString()))
        case let type as any Unordered.Type:
            try value.encode(to: self)
            content = .value(type.ordered(json))
        default: try value.encode(to: self)
        }
    }
}

/// By code point, as Python sorts.
private func precedes(_ first: String, _ second: String) -> Bool { first.utf8.lexicographicallyPrecedes(second.utf8) }

/// A collection whose order changes from run to run.
private protocol Unordered {
    static func ordered(_ encoded: JSON) -> JSON
}

extension Set: Unordered {
    fileprivate static func ordered(_ encoded: JSON) -> JSON {
        guard case .array(let items) = encoded else { return encoded }
        return .array(items.map { ($0.text, $0) }.sorted { precedes($0.0, $1.0) }.map(\.1))
    }
}

extension Dictionary: Unordered {
    /// With keys that are neither strings nor integers, a dictionary encodes as keys and values in turn.
    fileprivate static func ordered(_ encoded: JSON) -> JSON {
        let fields: [(key: String, value: JSON)]
        switch encoded {
        case .object(let own): fields = own
        case .array(let items):
            fields = stride(from: 0, to: items.count, by: 2).map { index in
                if case .string(let key) = items[index] { (key, items[index + 1]) } else { (items[index].text, items[index + 1]) }
            }
        default: return encoded
        }
        return .object(fields.sorted { precedes($0.key, $1.key) })
    }
}
