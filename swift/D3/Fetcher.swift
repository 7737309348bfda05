internal import CD3
import Foundation

#if canImport(FoundationNetworking)
import FoundationNetworking
#endif

/// Fetches the files that `d3_install` asks for, one at a time. The runtime plans, checks and installs.
///
/// The installing thread waits while the session's delegate queue works, so the two never touch `transfer` at once.
final class Fetcher: NSObject, URLSessionDataDelegate, @unchecked Sendable {
    private struct Transfer {
        let request: URLRequest
        let file: FileHandle
        let plan: d3_fetch
        var length: UInt64
        var failure: D3Error?
        var isWorthRetrying = false
    }

    /// In a row, with nothing gained.
    private static let attempts = 4

    private let download: D3Download
    private let cancellation: Cancellation
    private let progress: @Sendable (D3Download.Progress) -> Void
    private let finished = DispatchSemaphore(value: 0)
    private var session: URLSession!
    private var transfer: Transfer!
    private var failure: (any Error)?

    init(_ download: D3Download, _ cancellation: Cancellation, _ progress: @escaping @Sendable (D3Download.Progress) -> Void) {
        (self.download, self.cancellation, self.progress) = (download, cancellation, progress)
    }

    func install(_ order: String, at folder: String) throws {
        let configuration = URLSessionConfiguration.ephemeral
        configuration.urlCache = nil
        configuration.allowsCellularAccess = download.allowsCellularAccess
        session = URLSession(configuration: configuration, delegate: self, delegateQueue: nil)
        defer { session.finishTasksAndInvalidate() }
        let fetch: d3_fetcher = { context, plan in
            let fetcher = Unmanaged<Fetcher>.fromOpaque(context!).takeUnretainedValue()
            do { try fetcher.fetch(plan!.pointee) } catch { fetcher.failure = error }
            return fetcher.failure == nil
        }
        do {
            try check(d3_install(folder, order, fetch, Unmanaged.passUnretained(self).toOpaque(), cancellation.pointer))
        } catch {
            throw failure ?? error
        }
    }

    private func fetch(_ plan: d3_fetch) throws {
        let path = String(cString: plan.file)
        var (fruitless, longest): (Int, UInt64) = (0, 0)
        while true {
            do { try attempt(plan, URL(fileURLWithPath: path)) } catch { throw D3Error(writing: path, error) }
            if cancellation.isCancelled { throw CancellationError() }
            guard let failure = transfer.failure else { return }
            fruitless = transfer.length > longest ? 0 : fruitless + 1
            longest = max(longest, transfer.length)
            guard transfer.isWorthRetrying, fruitless < Self.attempts else { throw failure }
            let woken = DispatchSemaphore(value: 0)
            cancellation.onCancel { woken.signal() }
            if woken.wait(timeout: .now() + .milliseconds(250 << fruitless)) == .success { throw CancellationError() }
        }
    }

    private func attempt(_ plan: d3_fetch, _ destination: URL) throws {
        let file = try FileHandle(forWritingTo: destination)
        defer { try? file.close() }
        let length = try file.seekToEnd()
        var request = URLRequest(url: download.baseURL.appendingPathComponent(String(cString: plan.path)))
        // Offsets must count the file's own bytes.
        request.setValue("identity", forHTTPHeaderField: "Accept-Encoding")
        request.setValue(length > 0 ? "bytes=\(length)-" : nil, forHTTPHeaderField: "Range")
        request.setValue(download.token.map { "Bearer \($0)" }, forHTTPHeaderField: "Authorization")
        transfer = Transfer(request: request, file: file, plan: plan, length: length)
        let task = session.dataTask(with: request)
        task.resume()
        cancellation.onCancel { task.cancel() }
        finished.wait()
    }

    private func fail(_ problem: String, suggestion: String = "try again; what has arrived is kept", retrying: Bool) {
        guard transfer.failure == nil else { return }
        let path = String(cString: transfer.plan.path)
        transfer.failure = .downloadFailed(.init("cannot fetch \(path): \(problem)", suggestion: suggestion))
        transfer.isWorthRetrying = retrying
    }

    private func write(_ work: (FileHandle) throws -> Void) {
        do { try work(transfer.file) } catch { transfer.failure = D3Error(writing: String(cString: transfer.plan.file), error) }
    }

    private func startOver() {
        write { try $0.truncate(atOffset: 0) }
        transfer.length = 0
    }

    func urlSession(
        _ session: URLSession, task: URLSessionTask, willPerformHTTPRedirection response: HTTPURLResponse,
        newRequest: URLRequest, completionHandler: @escaping @Sendable (URLRequest?) -> Void
    ) {
        var request = transfer.request
        request.url = newRequest.url
        let (old, new) = (download.baseURL, request.url)
        if (old.scheme, old.host, old.port) != (new?.scheme, new?.host, new?.port) {
            request.setValue(nil, forHTTPHeaderField: "Authorization")
        }
        completionHandler(request)
    }

    func urlSession(
        _ session: URLSession, dataTask: URLSessionDataTask, didReceive response: URLResponse,
        completionHandler: @escaping @Sendable (URLSession.ResponseDisposition) -> Void
    ) {
        let response = response as? HTTPURLResponse
        let resumes = response?.value(forHTTPHeaderField: "Content-Range")?.hasPrefix("bytes \(transfer.length)-") == true
        switch response?.statusCode ?? 200 {
        case 206 where resumes: break
        case 200: startOver()
        case 206, 416:
            startOver()
            fail("the server cannot resume it", retrying: true)
        case let status where status == 408 || status == 429 || status >= 500:
            fail("the server answered \(status)", retrying: true)
        case let status:
            fail("the server answered \(status)", suggestion: "check the address, the revision and any token", retrying: false)
        }
        completionHandler(transfer.failure == nil ? .allow : .cancel)
    }

    func urlSession(_ session: URLSession, dataTask: URLSessionDataTask, didReceive data: Data) {
        let plan = transfer.plan
        if transfer.length + UInt64(data.count) > plan.limit {
            fail("it has more than \(plan.limit) bytes", suggestion: "check the address, or publish it again", retrying: false)
        }
        if transfer.failure == nil { write { try $0.write(contentsOf: data) } }
        guard transfer.failure == nil else { return dataTask.cancel() }
        transfer.length += UInt64(data.count)
        if plan.total > 0 {
            progress(.init(completedBytes: Int64(clamping: plan.done + transfer.length), totalBytes: Int64(clamping: plan.total)))
        }
    }

    func urlSession(_ session: URLSession, task: URLSessionTask, didCompleteWithError error: (any Error)?) {
        if let error {
            fail(error.localizedDescription, retrying: true)
        } else if transfer.plan.total > 0, transfer.length < transfer.plan.limit {
            fail("it ends after \(transfer.length) of \(transfer.plan.limit) bytes", retrying: true)
        }
        finished.signal()
    }
}
