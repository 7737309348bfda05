//! Decodes images to what Pillow's `convert("RGB")` gives: no rotation, no colour profile, alpha dropped.

use std::io::Cursor;

use d3pack_base::{Error, Result, files};
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};

use super::locate::{self, Location};
use super::pixels::Size;
use super::source::ImageSource;
use super::{MediaPolicy, RgbImage, Sources};

/// Decodes an image and hands it to `then`. An error of either names the file, where there is one.
pub(super) fn read<T>(
    source: &ImageSource,
    sources: &Sources,
    then: impl FnOnce(RgbImage) -> Result<T>,
) -> Result<T> {
    sources.cancellation.check()?;
    match source {
        ImageSource::Decoded(image) => then(image.clone()),
        ImageSource::Named(name) => {
            with_bytes(name, &sources.policy, |bytes| decode(bytes, &sources.policy).and_then(then))
        }
    }
}

/// An image's size by its header alone, which may lie. Its sides may be swapped.
pub(super) fn size(source: &ImageSource, Sources { policy, .. }: &Sources) -> Option<Size> {
    let of_header = |bytes: &[u8]| {
        let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format();
        Ok(reader.ok().and_then(|reader| reader.into_dimensions().ok()))
    };
    let (width, height) = match source {
        ImageSource::Decoded(image) => return Some(image.size),
        ImageSource::Named(name) => with_bytes(name, policy, of_header).ok()??,
    };
    locate::check_pixels(width.into(), height.into(), policy.limits().image_pixels).ok()?;
    (width > 0 && height > 0).then_some(Size { width: width as usize, height: height as usize })
}

fn with_bytes<T>(name: &str, policy: &MediaPolicy, then: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let limits = policy.limits();
    match locate::locate(name, policy, locate::IMAGE_TYPES, limits.image_bytes)? {
        Location::Bytes(bytes) => then(&bytes),
        Location::File(path) => {
            let bytes =
                files::read(&path, limits.image_bytes).map_err(|error| error.or_hint("make it smaller"))?;
            then(&bytes).map_err(|error| error.at(format_args!("`{}`", path.display())))
        }
    }
}

pub(super) fn decode(bytes: &[u8], policy: &MediaPolicy) -> Result<RgbImage> {
    // Upstream's server takes fewer formats than its library.
    let is_local = *policy != MediaPolicy::DataUrls;
    let formats = if is_local { "PNG, JPEG, WebP, GIF, TIFF or BMP" } else { "PNG, JPEG or WebP" };
    let unusable = |problem: String| Error::input(problem).with_hint(format!("give a whole {formats} image"));
    let format = match (image::guess_format(bytes), files::impostor(bytes)) {
        (Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP)), _) => format,
        (Ok(format @ (ImageFormat::Gif | ImageFormat::Tiff | ImageFormat::Bmp)), _) if is_local => format,
        (_, Some(what)) => return Err(unusable(format!("it is {what}, not an image"))),
        _ => return Err(unusable(format!("it is not a {formats} image"))),
    };
    if is_cut_off(bytes, format) {
        return Err(unusable("the image is cut off".into()));
    }
    let max_pixels = policy.limits().image_pixels;
    let corrupt = |cause: &dyn std::error::Error| {
        unusable(format!("the image is corrupt: {}", cause.to_string().trim()))
    };
    if format == ImageFormat::Gif {
        return first_gif_frame(bytes, max_pixels).map_err(|cause| corrupt(&cause))?;
    }
    let unread = |cause: ImageError| match cause {
        ImageError::Unsupported(cause) => {
            Error::input(format!("this kind of image cannot be read: {cause}")).with_hint("save it as PNG")
        }
        cause => corrupt(&cause),
    };
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(unread)?;
    let (width, height) = decoder.dimensions();
    locate::check_pixels(width.into(), height.into(), max_pixels)?;
    // Of these formats Pillow turns only TIFF upright.
    let orientation =
        (format == ImageFormat::Tiff).then(|| decoder.orientation()).transpose().map_err(unread)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(unread)?;
    orientation.into_iter().for_each(|orientation| image.apply_orientation(orientation));
    let (width, height, colour) = (image.width(), image.height(), image.color());
    let is_grey = if format == ImageFormat::Png { is_grey_png(bytes) } else { !colour.has_color() };
    let pixels = match colour.bytes_per_pixel() / colour.channel_count() {
        1 => image.into_rgb8().into_raw(),
        // Pillow reads these as integers, and clips them where it would otherwise scale.
        2 if is_grey => image.into_rgb16().iter().map(|&value| value.min(255) as u8).collect(),
        2 => image.into_rgb16().iter().map(|&value| (value >> 8) as u8).collect(),
        _ => return Err(Error::input("its pixels are floating-point numbers").with_hint("save it as PNG")),
    };
    RgbImage::new(width as usize, height as usize, pixels)
}

/// As Pillow has it: a transparent pixel keeps its colour, and so does the screen around a smaller frame.
fn first_gif_frame(bytes: &[u8], max_pixels: u64) -> Result<Result<RgbImage>, gif::DecodingError> {
    let mut decoder = gif::DecodeOptions::new().read_info(bytes)?;
    let frame = decoder.next_frame_info()?.ok_or(gif::DecodingError::UnexpectedEof)?;
    let [left, top, columns, rows] = [frame.left, frame.top, frame.width, frame.height].map(usize::from);
    let background = frame.transparent.unwrap_or(0);
    let (width, height) =
        (usize::from(decoder.width()).max(left + columns), usize::from(decoder.height()).max(top + rows));
    if let Err(error) = locate::check_pixels(width as u64, height as u64, max_pixels) {
        return Ok(Err(error));
    }
    let (mut indices, mut screen) = (vec![0; columns * rows], vec![background; width * height]);
    decoder.read_into_buffer(&mut indices)?;
    for (row, indices) in (top..).zip(indices.chunks_exact(columns.max(1))) {
        screen[row * width + left..][..columns].copy_from_slice(indices);
    }
    let palette = decoder.palette()?.as_chunks::<3>().0;
    let colour = |&index: &u8| palette.get(usize::from(index)).copied().unwrap_or_default();
    Ok(RgbImage::new(width, height, screen.iter().flat_map(colour).collect()))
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
