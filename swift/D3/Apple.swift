// All that only Apple systems compile, and what stands in for it elsewhere.

import Foundation

#if canImport(Darwin)
import CoreGraphics
import CoreVideo
import ImageIO
import VideoToolbox
import os
#if canImport(UIKit)
import UIKit
#endif

extension D3Image {
    /// Draws the image in sRGB. Anything transparent is drawn over white.
    public init(_ image: CGImage, orientation: CGImagePropertyOrientation = .up) throws {
        guard let space = CGColorSpace(name: CGColorSpace.sRGB),
            let context = CGContext(
                data: nil, width: image.width, height: image.height, bitsPerComponent: 8, bytesPerRow: 0, space: space,
                bitmapInfo: CGImageAlphaInfo.noneSkipLast.rawValue),
            let pixels = context.data
        else { throw D3Error.invalidInput(.init("the image cannot be drawn", suggestion: "scale it down")) }
        let bounds = CGRect(x: 0, y: 0, width: image.width, height: image.height)
        context.setFillColor(red: 1, green: 1, blue: 1, alpha: 1)
        context.fill(bounds)
        context.draw(image, in: bounds)
        self = withExtendedLifetime(context) {
            D3Image(
                pixels: UnsafeRawBufferPointer(start: pixels, count: context.bytesPerRow * image.height), width: image.width,
                height: image.height, bytesPerRow: context.bytesPerRow, format: .rgbx,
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

    /// Decodes an image file's content with ImageIO, which reads HEIC and AVIF too, and keeps its orientation.
    public init(encoded data: Data) throws {
        guard let source = CGImageSourceCreateWithData(data as CFData, nil),
            case let primary = CGImageSourceGetPrimaryImageIndex(source),
            let image = CGImageSourceCreateImageAtIndex(
                source, primary, [kCGImageSourceDecodeRequest: kCGImageSourceDecodeToSDR] as CFDictionary)
        else { throw D3Error.invalidInput(.init("the data is not an image", suggestion: "give a whole image file")) }
        let properties = CGImageSourceCopyPropertiesAtIndex(source, primary, nil) as? [CFString: Any]
        let tag = (properties?[kCGImagePropertyOrientation] as? NSNumber)?.uint32Value ?? 1
        try self.init(image, orientation: CGImagePropertyOrientation(rawValue: tag) ?? .up)
    }

    #if canImport(UIKit)
    /// Keeps the image's orientation, which its `cgImage` lacks.
    public init(_ image: UIImage) throws {
        guard let pixels = image.cgImage else {
            throw D3Error.invalidInput(.init("the image has no bitmap", suggestion: "draw it with UIGraphicsImageRenderer"))
        }
        let orientations: [UIImage.Orientation: CGImagePropertyOrientation] = [
            .upMirrored: .upMirrored, .down: .down, .downMirrored: .downMirrored, .left: .left, .leftMirrored: .leftMirrored,
            .right: .right, .rightMirrored: .rightMirrored,
        ]
        try self.init(pixels, orientation: orientations[image.imageOrientation] ?? .up)
    }
    #endif
}

/// Calls a handler whenever the system runs short of memory, for as long as it lives.
final class MemoryPressure: @unchecked Sendable {
    private let source: any DispatchSourceMemoryPressure

    init(queue: DispatchQueue, handler: @escaping @Sendable (_ isCritical: Bool) -> Void) {
        source = DispatchSource.makeMemoryPressureSource(eventMask: [.warning, .critical], queue: queue)
        source.setEventHandler { [weak self] in
            if let self { handler(self.source.data.contains(.critical)) }
        }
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
    init(queue: DispatchQueue, handler: @escaping @Sendable (_ isCritical: Bool) -> Void) {}
}

func deviceMemoryBudget() -> Int? { nil }

func excludeFromBackups(_ folder: URL) throws {}
#endif
