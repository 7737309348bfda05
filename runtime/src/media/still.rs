//! Decodes images to what Pillow's `convert("RGB")` gives: no rotation, no colour profile, alpha dropped.

use std::io::Cursor;

use d3pack_base::{Error, Result, files};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::locate::{self, Location};
use super::source::ImageSource;
use super::{MediaPolicy, RgbImage};

const FORMAT_HINT: &str = "give a whole PNG, JPEG or WebP image";

/// Decodes an image and hands it to `then`. An error of either names the file, where there is one.
pub(super) fn read<T>(
    source: &ImageSource,
    policy: &MediaPolicy,
    then: impl FnOnce(RgbImage) -> Result<T>,
) -> Result<T> {
    let limits = policy.limits();
    let name = match source {
        ImageSource::Decoded(image) => return then(image.clone()),
        ImageSource::Named(name) => name,
    };
    match locate::locate(name, policy, locate::IMAGE_TYPES, limits.image_bytes)? {
        Location::Bytes(bytes) => decode(&bytes, limits.image_pixels).and_then(then),
        Location::File(path) => {
            let bytes =
                files::read(&path, limits.image_bytes).map_err(|error| error.or_hint("make it smaller"))?;
            let named = |error: Error| error.at(format_args!("`{}`", path.display()));
            decode(&bytes, limits.image_pixels).and_then(then).map_err(named)
        }
    }
}

pub(super) fn decode(bytes: &[u8], max_pixels: u64) -> Result<RgbImage> {
    let unusable = |problem: String| Error::input(problem).with_hint(FORMAT_HINT);
    let format = match (image::guess_format(bytes), files::impostor(bytes)) {
        (Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP)), _) => format,
        (_, Some(what)) => return Err(unusable(format!("it is {what}, not an image"))),
        _ => return Err(unusable("it is not a PNG, JPEG or WebP image".into())),
    };
    if is_cut_off(bytes, format) {
        return Err(unusable("the image is cut off".into()));
    }
    let corrupt =
        |cause: image::ImageError| unusable(format!("the image is corrupt: {}", cause.to_string().trim()));
    let decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(corrupt)?;
    let (width, height) = decoder.dimensions();
    locate::check_pixels(width.into(), height.into(), max_pixels)?;
    let image = DynamicImage::from_decoder(decoder).map_err(corrupt)?;
    let pixels = if image.color().bytes_per_pixel() == image.color().channel_count() {
        image.into_rgb8().into_raw()
    } else if is_grey_png(bytes) {
        // Pillow reads these as integers, and clips them where it would otherwise scale.
        image.into_rgb16().iter().map(|&value| value.min(255) as u8).collect()
    } else {
        image.into_rgb16().iter().map(|&value| (value >> 8) as u8).collect()
    };
    RgbImage::new(width as usize, height as usize, pixels)
}

/// From the header's colour type, since the decoder reports a transparent grey as an alpha channel.
fn is_grey_png(bytes: &[u8]) -> bool {
    bytes.get(25) == Some(&0)
}

/// The JPEG and WebP decoders can make up what is missing, where Pillow refuses.
fn is_cut_off(bytes: &[u8], format: ImageFormat) -> bool {
    match format {
        ImageFormat::Jpeg => jpeg_end(bytes).is_none(),
        ImageFormat::WebP => {
            let declared = bytes.get(4..).and_then(<[u8]>::first_chunk).map(|size| u32::from_le_bytes(*size));
            declared.is_none_or(|size| size as usize + 8 > bytes.len())
        }
        _ => false,
    }
}

/// Finds the end-of-image marker, stepping over segments because a thumbnail has one too.
fn jpeg_end(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += 1 + bytes.get(at..)?.iter().position(|&byte| byte == 0xFF)?;
        match bytes[at..] {
            [0xD9, ..] => return Some(at),
            // Stuffing, fill, and the markers that have no length.
            [0x00 | 0x01 | 0xD0..=0xD8 | 0xFF, ..] => {}
            [_, high, low, ..] => at += 1 + usize::from(u16::from_be_bytes([high, low])),
            _ => return None,
        }
    }
}
