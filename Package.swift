// swift-tools-version: 6.0

import Foundation
import PackageDescription

// The release workflow writes these two lines.
let frameworkURL = ""
let frameworkChecksum = ""

// The runtime is Rust, behind the C interface in capi/. `scripts/build-library` builds it from source.
#if os(Linux)
let runtime = Target.systemLibrary(name: "CD3", path: "capi/include", pkgConfig: "d3")
#else
let built = "target/library/CD3.xcframework"
let isBuilt = FileManager.default.fileExists(atPath: "\(Context.packageDirectory)/\(built)")
let runtime: Target =
    isBuilt || frameworkURL.isEmpty
    ? .binaryTarget(name: "CD3", path: built)
    : .binaryTarget(name: "CD3", url: frameworkURL, checksum: frameworkChecksum)
#endif

let package = Package(
    name: "D3",
    platforms: [.macOS(.v15), .iOS(.v18)],
    products: [.library(name: "D3", targets: ["D3"])],
    targets: [
        runtime,
        .target(name: "D3", dependencies: ["CD3"], path: "swift/D3"),
        .executableTarget(name: "triage", dependencies: ["D3"], path: "swift/Example"),
        .testTarget(name: "D3Tests", dependencies: ["D3"], path: "swift/Tests"),
    ]
)
