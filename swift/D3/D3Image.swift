internal import CD3
import Foundation

/// An image or a frame of a video. It keeps its own copy of the pixels. The model sees it upright and over white.
public struct D3Image: Sendable {
    /// The bytes of a pixel, in memory order.
    public enum Format: String, Sendable {
        case rgb = "RGB", bgr = "BGR", gray = "L"
        /// With straight alpha. An image whose alpha is zero everywhere is refused.
        case rgba = "RGBA", bgra = "BGRA", argb = "ARGB", abgr = "ABGR"
        /// With premultiplied alpha, as Core Graphics and Metal draw.
        case premultipliedRGBA = "RGBa", premultipliedBGRA = "BGRa", premultipliedARGB = "aRGB", premultipliedABGR = "aBGR"
        /// With a byte of padding, as in `noneSkipLast` and `noneSkipFirst` bitmaps.
        case rgbx = "RGBX", bgrx = "BGRX", xrgb = "XRGB", xbgr = "XBGR"
    }

    /// How the stored pixels relate to the upright picture. The cases are `CGImagePropertyOrientation`'s and EXIF's.
    public enum Orientation: UInt32, Sendable {
        case up = 1, upMirrored, down, downMirrored, leftMirrored, right, rightMirrored, left
    }

    /// Never written after it is made, and at an address that C can be given.
    private final class Storage: @unchecked Sendable {
        let bytes: UnsafeMutableRawBufferPointer

        init(_ source: UnsafeRawBufferPointer) {
            bytes = .allocate(byteCount: source.count, alignment: 1)
            bytes.copyMemory(from: source)
        }

        deinit { bytes.deallocate() }
    }

    /// The size as stored, before any turning.
    public let width: Int, height: Int
    public let format: Format
    public let orientation: Orientation
    private let bytesPerRow: Int
    private let storage: Storage

    /// Takes rows from the top. Sizes that do not suit the bytes are an error when the image is asked about.
    public init(
        pixels: some ContiguousBytes, width: Int, height: Int, bytesPerRow: Int? = nil, format: Format = .rgb,
        orientation: Orientation = .up
    ) {
        (self.width, self.height, self.format, self.orientation) = (width, height, format, orientation)
        self.bytesPerRow = bytesPerRow ?? width &* format.rawValue.count
        storage = pixels.withUnsafeBytes { Storage($0) }
    }

    /// Lends the images to C, each named by its index.
    static func lend(_ images: [D3Image], to body: ([d3_image]) throws -> Void) rethrows {
        let lent = images.enumerated().map { index, image in
            d3_image(
                name: strdup(name(at: index)), pixels: image.storage.bytes.baseAddress?.assumingMemoryBound(to: UInt8.self),
                length: image.storage.bytes.count, width: max(image.width, 0), height: max(image.height, 0),
                row_bytes: max(image.bytesPerRow, 0), channels: strdup(image.format.rawValue),
                orientation: image.orientation.rawValue)
        }
        defer { lent.flatMap { [$0.name, $0.channels] }.forEach { free(UnsafeMutablePointer(mutating: $0)) } }
        try withExtendedLifetime(images) { try body(lent) }
    }

    static func name(at index: Int) -> String { "image \(index)" }
}

/// A video, as frames of one size that were taken two a second.
public struct D3Video: Sendable {
    public var frames: [D3Image]

    public init(frames: [D3Image]) { self.frames = frames }
}
