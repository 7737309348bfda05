/// When memory pressure unloads a model. Loading a graph can itself raise a warning, so unloading at each one would
/// load it again for every request.
struct UnloadPolicy {
    private static let idleAfter = Duration.seconds(60)
    private static let betweenUnloads = Duration.seconds(300)

    private var lastUse: ContinuousClock.Instant?
    private var lastUnload: ContinuousClock.Instant?

    mutating func noteUse(at now: ContinuousClock.Instant) { lastUse = now }

    /// An idle model always goes. One in use goes only under critical pressure, and not again soon.
    mutating func unloads(isCritical: Bool, at now: ContinuousClock.Instant) -> Bool {
        let isIdle = lastUse.map { now - $0 >= Self.idleAfter } ?? true
        let isDue = lastUnload.map { now - $0 >= Self.betweenUnloads } ?? true
        guard isIdle || (isCritical && isDue) else { return false }
        lastUnload = now
        return true
    }
}
