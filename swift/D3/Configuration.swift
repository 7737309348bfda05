import Foundation

extension D3Model {
    /// Which engine answers.
    public struct Engine: Decodable, Sendable {
        /// Never `automatic`.
        public let backend: Configuration.Backend
        /// Only for Core ML.
        public let computeUnits: Configuration.ComputeUnits?
        /// Whether it stands in for an engine that failed.
        public let isFallback: Bool
        public let reason: String
        /// The whole message of that failure.
        public let detail: String?

        private enum CodingKeys: String, CodingKey {
            case backend, computeUnits = "compute_units", isFallback = "is_fallback", reason, detail
        }
    }

    /// How a model runs. The defaults suit an app.
    public struct Configuration: Sendable {
        /// What computes the model.
        public enum Backend: String, Decodable, Sendable {
            /// On Apple silicon, Core ML; where that fails, its CPU and then `native`. Elsewhere, `native`.
            case automatic = "auto"
            /// Core ML, with no fallback.
            case coreML = "coreml"
            /// d3pack's own engine, on the CPU.
            case native
        }

        /// The processors that Core ML may use.
        public enum ComputeUnits: String, Decodable, Sendable {
            case cpuOnly = "cpu", cpuAndGPU = "cpu-and-gpu", cpuAndNeuralEngine = "cpu-and-neural-engine", all
        }

        public var backend = Backend.automatic
        public var computeUnits = ComputeUnits.cpuAndGPU
        /// The bytes within which loaded graphs are kept. By default the GPU's share of a Mac's memory, and on iOS
        /// what the app may still allocate when the model opens.
        public var memoryBudget: Int?
        /// Shrinks an image with more pixels than this, in place of refusing one that the bundle has no room for.
        public var maximumImagePixels: Int?
        /// Also asks each choice with its options reversed and averages the two, at twice the cost.
        public var averagesPermutations = false
        /// Refuses a bundle whose model files are not those of its `registry.json`, or that has none.
        public var checksFiles = true
        /// Where compiled graphs are kept. By default a folder in the app's Caches.
        public var cacheDirectory: URL?

        public init() {}

        func json() throws -> JSON {
            let caches = FileManager.default.urls(for: .cachesDirectory, in: .userDomainMask).first
            return JSON([
                "backend": .string(backend.rawValue),
                "compute_units": .string(computeUnits.rawValue),
                "memory_budget": (memoryBudget ?? deviceMemoryBudget()).map { .value($0) },
                "max_pixels": maximumImagePixels.map { .value($0) },
                "permutation_averaging": .value(averagesPermutations),
                "file_check": .value(checksFiles),
                "cache_folder": try (cacheDirectory ?? caches?.ownFolder("D3")).map { .string(try $0.localPath()) },
            ])
        }
    }
}

extension URL {
    /// A folder in Caches or Application Support, which apps outside the sandbox share.
    func ownFolder(_ name: String) -> URL {
        (Bundle.main.bundleIdentifier.map { appendingPathComponent($0) } ?? self).appendingPathComponent(name, isDirectory: true)
    }
}
