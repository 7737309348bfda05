// All that only Apple systems compile, and what stands in for it elsewhere.

import Foundation

#if canImport(Darwin)
import CoreGraphics
import CoreVideo
import ImageIO
import VideoToolbox
import os

extension D3Image {
    /// Draws the image in sRGB. Anything transparent is drawn over black.
    public init(_ image: CGImage, orientation: CGImagePropertyOrientation = .up) throws {
        guard let space = CGColorSpace(name: CGColorSpace.sRGB),
            let context = CGContext(
                data: nil, width: image.width, height: image.height, bitsPerComponent: 8, bytesPerRow: 0, space: space,
                bitmapInfo: CGImageAlphaInfo.noneSkipLast.rawValue),
            let pixels = context.data
        else { throw D3Error.invalidInput(.init("the image cannot be drawn", suggestion: "scale it down")) }
        context.draw(image, in: CGRect(x: 0, y: 0, width: image.width, height: image.height))
        self = withExtendedLifetime(context) {
            D3Image(
                pixels: UnsafeRawBufferPointer(start: pixels, count: context.bytesPerRow * image.height), width: image.width,
                height: image.height, bytesPerRow: context.bytesPerRow, format: .rgba,
                orientation: Orientation(rawValue: orientation.rawValue) ?? .up)
        }
    }

    /// Copies a frame in any format that VideoToolbox converts, such as a camera's.
    public init(_ buffer: CVPixelBuffer, orientation: CGImagePropertyOrientation = .up) throws {
        var image: CGImage?
        let status = VTCreateCGImageFromCVPixelBuffer(buffer, options: nil, imageOut: &image)
        guard let image else {
            throw D3Error.invalidInput(.init("the pixel buffer cannot be converted (\(status))", suggestion: "ask for 32BGRA"))
        }
        try self.init(image, orientation: orientation)
    }
}

/// Calls a handler whenever the system runs short of memory, for as long as it lives.
final class MemoryPressure: @unchecked Sendable {
    private let source: any DispatchSourceMemoryPressure

    init(queue: DispatchQueue, handler: @escaping @Sendable () -> Void) {
        source = DispatchSource.makeMemoryPressureSource(eventMask: [.warning, .critical], queue: queue)
        source.setEventHandler(handler: handler)
        source.activate()
    }

    deinit { source.cancel() }
}

/// Nil leaves it to the runtime.
func deviceMemoryBudget() -> Int? {
    #if os(iOS)
    // The simulator reports zero.
    let available = Int(os_proc_available_memory())
    return available > 0 ? available : nil
    #else
    return nil
    #endif
}

func excludeFromBackups(_ folder: URL) throws {
    var (folder, values) = (folder, URLResourceValues())
    values.isExcludedFromBackup = true
    try folder.setResourceValues(values)
}
#else
struct MemoryPressure {
    init(queue: DispatchQueue, handler: @escaping @Sendable () -> Void) {}
}

func deviceMemoryBudget() -> Int? { nil }

func excludeFromBackups(_ folder: URL) throws {}
#endif
