//! Pixels in the caller's memory.

use std::ffi::c_char;

use d3pack_base::Result;
use d3pack_runtime::{PixelBuffer, RgbImage, Samples};

use crate::text::{borrowed, null_error};

/// An image or a frame. The model sees it upright and over white.
#[repr(C)]
pub struct d3_image {
    /// The string that stands for it in a request's `images`, `videos` or `assets`.
    pub name: *const c_char,
    /// Rows from the top.
    pub pixels: *const u8,
    /// The bytes at `pixels`.
    pub length: usize,
    pub width: usize,
    pub height: usize,
    /// From the start of one row to the start of the next.
    pub row_bytes: usize,
    /// A letter for each byte of a pixel, in memory order.
    ///   Opaque:               "RGB", "BGR", or "L" for grey
    ///   Straight alpha:       "RGBA", "BGRA", "ARGB", "ABGR", "LA"
    ///   Premultiplied alpha:  "RGBa", "BGRa", "aRGB", "aBGR", "La"
    ///   A byte of padding:    "RGBX", "BGRX", "XRGB", "XBGR"
    /// An image whose alpha is zero everywhere is refused.
    pub channels: *const c_char,
    /// How to turn it upright, as in EXIF: 1 to 8. 0 is the same as 1, upright already.
    pub orientation: u32,
}

impl d3_image {
    /// Its name, and a copy as people see it. Its pointers are null or valid.
    pub(crate) unsafe fn read(&self) -> Result<(&str, RgbImage)> {
        // SAFETY: by this function's contract.
        let (name, channels) =
            unsafe { (borrowed(self.name, "name")?, borrowed(self.channels, "channels")?) };
        if self.pixels.is_null() {
            return Err(null_error("pixels"));
        }
        // SAFETY: the same.
        let bytes = unsafe { std::slice::from_raw_parts(self.pixels, self.length) };
        let buffer = PixelBuffer::new(Samples::U8(bytes), self.width, self.height, channels)
            .with_row_length(self.row_bytes)
            .with_orientation(self.orientation.max(1));
        Ok((name, buffer.to_image().map_err(|error| error.at(name))?))
    }
}
