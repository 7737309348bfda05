import Foundation

/// Serves a folder on loopback, as the Hub does: by a redirect to another host, and with ranges.
final class MockServer: @unchecked Sendable {
    struct State {
        /// The bytes of content sent, by path.
        var sent: [String: Int] = [:]
        var heads: [String] = []
        /// The next reply for this path stops half way.
        var breaks: String?
        var honoursRanges = true
        /// Requests for this path get a 404.
        var lacks: String?
    }

    static let prefix = "/acme/d3/resolve/refs%2Fpr%2F1/demo/"

    private(set) var port: UInt16 = 0
    private let lock = NSLock()
    private var shared = State()
    private let folder: URL

    var state: State {
        get { lock.withLock { shared } }
        set { lock.withLock { shared = newValue } }
    }

    init(serving folder: URL) {
        self.folder = folder
        signal(SIGPIPE, SIG_IGN)
        // SOCK_STREAM, which each system gives another type.
        let listener = socket(AF_INET, 1, 0)
        var (address, size) = (sockaddr_in(), socklen_t(MemoryLayout<sockaddr_in>.size))
        (address.sin_family, address.sin_addr.s_addr) = (sa_family_t(AF_INET), inet_addr("127.0.0.1"))
        withUnsafeMutableBytes(of: &address) {
            let address = $0.baseAddress!.assumingMemoryBound(to: sockaddr.self)
            precondition(bind(listener, address, size) == 0 && listen(listener, 8) == 0 && getsockname(listener, address, &size) == 0)
        }
        port = UInt16(bigEndian: address.sin_port)
        Thread.detachNewThread {
            while true { self.serve(FileHandle(fileDescriptor: accept(listener, nil, nil), closeOnDealloc: false)) }
        }
    }

    private func serve(_ connection: FileHandle) {
        defer { try? connection.close() }
        var head = ""
        while !head.hasSuffix("\r\n\r\n") {
            let data = connection.availableData
            if data.isEmpty { return }
            head += String(decoding: data, as: UTF8.self)
        }
        let (status, body) = lock.withLock { reply(to: head) }
        try? connection.write(contentsOf: Data("HTTP/1.1 \(status)\r\nConnection: close\r\n\r\n".utf8) + body)
    }

    private func reply(to head: String) -> (String, Data) {
        shared.heads.append(head.lowercased())
        let target = String(head.split(separator: " ")[1])
        if target.hasPrefix(Self.prefix) {
            let location = "http://localhost:\(port)/\(target.dropFirst(Self.prefix.count))"
            return ("302 Found\r\nLocation: \(location)\r\nContent-Length: 0", Data())
        }
        let path = String(target.dropFirst())
        guard path != shared.lacks, let file = try? Data(contentsOf: folder.appendingPathComponent(path)) else {
            return ("404 Not Found\r\nContent-Length: 4", Data("gone".utf8))
        }
        let range = head.lowercased().components(separatedBy: "range: bytes=").dropFirst().first
        let start = shared.honoursRanges ? range.flatMap { Int($0.prefix { $0.isNumber }) } : nil
        let status = start.map { "206 Partial Content\r\nContent-Range: bytes \($0)-\(file.count - 1)/\(file.count)" } ?? "200 OK"
        let rest = file.dropFirst(start ?? 0)
        let body = path == shared.breaks ? rest.prefix(rest.count / 2) : rest
        if path == shared.breaks { shared.breaks = nil }
        shared.sent[path, default: 0] += body.count
        return ("\(status)\r\nContent-Length: \(rest.count)", body)
    }
}
