internal import CD3
import Foundation

/// A value that threads share.
final class Locked<Value>: @unchecked Sendable {
    private let lock = NSLock()
    private var value: Value

    init(_ value: Value) { self.value = value }

    func withLock<Result>(_ body: (inout Value) throws -> Result) rethrows -> Result {
        try lock.withLock { try body(&value) }
    }
}

/// A task's cancellation, for code that runs outside the task.
final class Cancellation: @unchecked Sendable {
    let pointer = d3_cancellation_new()
    private let state = Locked<(isCancelled: Bool, handler: (@Sendable () -> Void)?)>((false, nil))

    deinit { d3_cancellation_free(pointer) }

    var isCancelled: Bool { state.withLock { $0.isCancelled } }

    func cancel() {
        d3_cancel(pointer)
        let handler = state.withLock { state in
            state.isCancelled = true
            return state.handler
        }
        handler?()
    }

    /// Replaces any earlier handler. It runs at once if the task has been cancelled already.
    func onCancel(_ handler: @escaping @Sendable () -> Void) {
        let isCancelled = state.withLock { state in
            state.handler = handler
            return state.isCancelled
        }
        if isCancelled { handler() }
    }
}

extension DispatchQueue {
    /// Runs blocking work here, so that it holds no thread of the cooperative pool.
    func run<Value: Sendable>(_ work: @escaping @Sendable (Cancellation) throws -> Value) async throws -> Value {
        let cancellation = Cancellation()
        return try await withTaskCancellationHandler {
            try await withCheckedThrowingContinuation { continuation in
                // Whichever comes first takes the continuation, so a cancelled call does not wait for its turn.
                let isTaken = Locked(false)
                let take: @Sendable () -> Bool = {
                    isTaken.withLock { isTaken in
                        defer { isTaken = true }
                        return !isTaken
                    }
                }
                cancellation.onCancel {
                    if take() { continuation.resume(throwing: CancellationError()) }
                }
                self.async {
                    if take() { continuation.resume(with: Result { try work(cancellation) }) }
                }
            }
        } onCancel: {
            cancellation.cancel()
        }
    }
}
