internal import CD3
import Foundation

/// A published bundle, pinned by its digest.
public struct D3Download: Sendable {
    /// How far an installation has come. Files that were already there are not counted.
    public struct Progress: Hashable, Sendable {
        public let completedBytes: Int64
        public let totalBytes: Int64
        public var fractionCompleted: Double { Double(completedBytes) / Double(totalBytes) }
    }

    /// The folder on a server that holds the bundle's `registry.json`.
    public var baseURL: URL
    /// That entry's `bundle_digest`. No other model is ever installed.
    public var digest: String
    /// Keeps only the text graphs of these lengths.
    public var buckets: [Int]?
    /// Keeps only the vision graphs of these patch counts.
    public var patches: [Int]?
    /// A bearer token for a private repository. It goes to no host but `baseURL`'s.
    public var token: String?
    /// Whether to use cellular data and personal hotspots.
    public var allowsCellularAccess = true

    /// A bundle on any web server.
    public init(baseURL: URL, digest: String) {
        (self.baseURL, self.digest) = (baseURL, digest)
    }

    /// A bundle in a repository of the Hugging Face Hub, such as `acme/d3-coreml`.
    public init(
        repository: String, folder: String = "", revision: String = "main", digest: String,
        hub: URL = URL(string: "https://huggingface.co")!
    ) {
        // A slash in a revision must not start a new part of the path.
        let unreserved = CharacterSet.urlPathAllowed.subtracting(CharacterSet(charactersIn: "/"))
        let resolve = hub.appendingPathComponent(repository).appendingPathComponent("resolve")
        let escaped = revision.addingPercentEncoding(withAllowedCharacters: unreserved) ?? revision
        let root = URL(string: "\(resolve.absoluteString)/\(escaped)") ?? resolve
        self.init(baseURL: folder.isEmpty ? root : root.appendingPathComponent(folder), digest: digest)
    }

    /// Installs the bundle outside backups, and returns the folder for `D3Model(contentsOf:)`.
    ///
    /// If it is installed already, this returns at once and needs no network. Otherwise each distinct file that no
    /// bundle in `D3Models` has is fetched once and checked, and the whole takes the place of any other bundle of that
    /// name in one step. After an error or a cancellation, the next call goes on from what had arrived.
    ///
    /// - Parameters:
    ///   - name: The name of the bundle's folder, inside `D3Models`.
    ///   - directory: Where `D3Models` is. By default, in Application Support.
    ///   - repair: Reads an installed bundle's files, and fetches those that are damaged.
    ///   - progress: It is called on some other thread.
    public func install(
        as name: String, in directory: URL? = nil, repair: Bool = false, progress: @escaping @Sendable (Progress) -> Void = { _ in }
    ) async throws -> URL {
        guard !name.isEmpty, !name.hasPrefix("."), !name.contains("/"), !name.contains("\0") else {
            throw D3Error.invalidInput(.init("\"\(name)\" cannot name a folder", suggestion: "use a name such as d3-lite"))
        }
        return try await Self.queue(for: name).run { cancellation in
            let folder = try Self.container(in: directory).appendingPathComponent(name, isDirectory: true)
            let sizes = { (sizes: [Int]) in JSON.array(sizes.map { .value($0) }) }
            let order = JSON([
                "digest": .string(digest), "buckets": buckets.map(sizes), "patches": patches.map(sizes), "repair": .value(repair),
            ])
            try Fetcher(self, cancellation, progress).install(order.text, at: folder.path)
            return folder
        }
    }

    private static let queues = Locked<[String: DispatchQueue]>([:])

    /// Two tasks that install one bundle take turns, and the second finds it there.
    private static func queue(for name: String) -> DispatchQueue {
        queues.withLock { queues in
            let queue = queues[name] ?? DispatchQueue(label: "D3Download", qos: .utility)
            queues[name] = queue
            return queue
        }
    }

    /// Unfinished downloads lie beside their bundle, so it is their parent that is kept out of backups.
    private static func container(in directory: URL?) throws -> URL {
        let support = FileManager.default.urls(for: .applicationSupportDirectory, in: .userDomainMask).first
        let folder = try directory?.appendingPathComponent("D3Models") ?? support.required().ownFolder("D3Models")
        let path = try folder.localPath()
        do {
            try FileManager.default.createDirectory(atPath: path, withIntermediateDirectories: true)
            try excludeFromBackups(folder)
        } catch {
            throw D3Error(writing: path, error)
        }
        return folder
    }
}

extension D3Error {
    init(writing path: String, _ cause: any Error) {
        let message = "cannot write \(path): \(cause.localizedDescription)"
        self =
            (cause as? CocoaError)?.code == .fileWriteOutOfSpace
            ? .outOfSpace(.init(message, suggestion: "free some space"))
            : .system(.init(message, suggestion: "choose a folder that the app can write to"))
    }
}
