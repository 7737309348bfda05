//! Pixels in the caller's memory.

use std::ffi::c_char;

use d3pack_base::{Error, Fault, Result};
use d3pack_runtime::RgbImage;
use d3pack_runtime::limits::LOCAL_MEDIA;
use image::DynamicImage;
use image::metadata::Orientation;

use crate::text::{borrowed, null_error};

/// An image or a frame. Alpha is dropped, as upstream drops it.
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
    /// A letter for each byte of a pixel: "RGB", "BGR", "RGBA", "BGRA", "ARGB", or "L" for grey.
    pub channels: *const c_char,
    /// How to turn it upright, as in EXIF: 1 to 8. 0 is the same as 1, upright already.
    pub orientation: u32,
}

impl d3_image {
    /// Its name, and an upright copy. Its pointers are null or valid.
    pub(crate) unsafe fn read(&self) -> Result<(&str, RgbImage)> {
        // SAFETY: by this function's contract.
        let (name, channels) =
            unsafe { (borrowed(self.name, "name")?, borrowed(self.channels, "channels")?) };
        if self.pixels.is_null() {
            return Err(null_error("pixels"));
        }
        // SAFETY: the same.
        let bytes = unsafe { std::slice::from_raw_parts(self.pixels, self.length) };
        Ok((name, self.upright(bytes, channels).map_err(|error| error.at(name))?))
    }

    fn upright(&self, bytes: &[u8], channels: &str) -> Result<RgbImage> {
        let Self { width, height, row_bytes, .. } = *self;
        let places = match channels {
            "RGB" | "RGBA" => [0, 1, 2],
            "BGR" | "BGRA" => [2, 1, 0],
            "ARGB" => [1, 2, 3],
            "L" => [0; 3],
            _ => {
                return Err(Error::input(format!("its channels are {channels:?}"))
                    .with_hint("give RGB, BGR, RGBA, BGRA, ARGB or L"));
            }
        };
        let orientation =
            u8::try_from(self.orientation.max(1)).ok().and_then(Orientation::from_exif).ok_or_else(|| {
                Error::input(format!("its orientation is {}", self.orientation))
                    .with_hint("give 1 to 8, as in EXIF")
            })?;
        let limit = LOCAL_MEDIA.image_pixels;
        if width.max(1).saturating_mul(height.max(1)) as u64 > limit {
            return Err(Error::input(format!("{width}x{height} is over the limit of {limit} pixels"))
                .with_hint("scale it down")
                .because(Fault::OverLimit { unit: "pixels", limit }));
        }
        // The last row needs no padding.
        let used = width * channels.len();
        if used == 0
            || height == 0
            || row_bytes < used
            || row_bytes.saturating_mul(height - 1).saturating_add(used) > bytes.len()
        {
            let length = bytes.len();
            return Err(Error::input(format!(
                "{length} bytes in rows of {row_bytes} are not a {width}x{height} {channels} image"
            ))
            .with_hint("check its size, its channels and its bytes per row"));
        }
        let pixels =
            bytes.chunks(row_bytes).take(height).flat_map(|row| row[..used].chunks_exact(channels.len()));
        let rgb = pixels.flat_map(|pixel| places.map(|place| pixel[place])).collect();
        let rgb =
            image::RgbImage::from_raw(width as u32, height as u32, rgb).expect("its length was checked");
        let mut image = DynamicImage::ImageRgb8(rgb);
        image.apply_orientation(orientation);
        RgbImage::new(image.width() as usize, image.height() as usize, image.into_bytes())
    }
}
