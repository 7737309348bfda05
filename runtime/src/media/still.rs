//! Reads image files, to the picture that people see. Like Pillow, it applies no colour profile.

use std::io::Cursor;

use d3pack_base::{Error, Result, files};
use image::{DynamicImage, ImageBuffer, ImageDecoder, ImageError, ImageFormat, ImageReader};
use tiff::decoder::DecodingResult;

use super::heif_boxes::{self, Container};
use super::locate::{self, Location};
use super::pixels::Size;
use super::raster::Raster;
use super::source::ImageSource;
use super::{MediaPolicy, RgbImage, Sources, heif, metadata};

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
            with_bytes(name, &sources.policy, |bytes| then(decode(bytes, sources)?.seen()?))
        }
    }
}

/// An image's upright size, without decoding it. The header may lie.
pub(super) fn size(source: &ImageSource, Sources { policy, .. }: &Sources) -> Option<Size> {
    let (width, height) = match source {
        ImageSource::Decoded(image) => return Some(image.size),
        ImageSource::Named(name) => with_bytes(name, policy, |bytes| Ok(stated_size(bytes))).ok()??,
    };
    locate::check_pixels(width.into(), height.into(), policy.limits().image_pixels).ok()?;
    (width > 0 && height > 0).then_some(Size { width: width as usize, height: height as usize })
}

fn stated_size(bytes: &[u8]) -> Option<(u32, u32)> {
    if heif_boxes::is_heif(bytes) {
        return Container::parse(bytes).map(|container| container.presentation.upright_size(container.size));
    }
    let format = image::guess_format(bytes).ok()?;
    let stored = match format {
        ImageFormat::Gif => open_gif(bytes).ok()?.2,
        ImageFormat::Tiff => tiff::decoder::Decoder::new(Cursor::new(bytes)).ok()?.dimensions().ok()?,
        _ => ImageReader::with_format(Cursor::new(bytes), format).into_dimensions().ok()?,
    };
    Some(metadata::read(bytes, format).upright_size(stored))
}

pub(super) fn with_bytes<T>(
    name: &str,
    policy: &MediaPolicy,
    then: impl FnOnce(&[u8]) -> Result<T>,
) -> Result<T> {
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

pub(super) fn decode(bytes: &[u8], sources: &Sources) -> Result<Raster> {
    // Like upstream's, the server takes fewer formats than the library.
    let is_local = sources.policy != MediaPolicy::DataUrls;
    let formats = if is_local {
        "PNG, JPEG, WebP, HEIC, AVIF, GIF, TIFF or BMP"
    } else {
        "PNG, JPEG, WebP, HEIC or AVIF"
    };
    let max_pixels = sources.policy.limits().image_pixels;
    let raster = match (image::guess_format(bytes), files::impostor(bytes)) {
        _ if heif_boxes::is_heif(bytes) => heif::decode(bytes, sources),
        (Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP)), _) => {
            decode_as(format, bytes, max_pixels)
        }
        (Ok(format @ (ImageFormat::Gif | ImageFormat::Tiff | ImageFormat::Bmp)), _) if is_local => {
            decode_as(format, bytes, max_pixels)
        }
        (_, Some(what)) => Err(Error::input(format!("it is {what}, not an image"))),
        _ => Err(Error::input(format!("it is not a {formats} image"))),
    };
    raster.map_err(|error| match error.fault() {
        None => error.or_hint(format!("give a whole {formats} image")),
        Some(_) => error,
    })
}

fn decode_as(format: ImageFormat, bytes: &[u8], max_pixels: u64) -> Result<Raster> {
    if is_cut_off(bytes, format) {
        return Err(Error::input("the image is cut off"));
    }
    let pixels = match format {
        ImageFormat::Gif => first_gif_frame(bytes, max_pixels)?,
        ImageFormat::Tiff => grey_tiff_with_alpha(bytes, max_pixels)
            .unwrap_or_else(|| first_frame(format, bytes, max_pixels))?,
        _ => first_frame(format, bytes, max_pixels)?,
    };
    let mut raster = Raster { pixels, presentation: metadata::read(bytes, format) };
    // Many writers declare a BMP's fourth byte as alpha and leave it zero, and viewers then ignore it.
    if format == ImageFormat::Bmp && raster.buffer()?.is_invisible() {
        raster.pixels = raster.pixels.into_rgb8().into();
    }
    Ok(raster)
}

fn corrupt(cause: impl ToString) -> Error {
    Error::input(format!("the image is corrupt: {}", cause.to_string().trim()))
}

fn first_frame(format: ImageFormat, bytes: &[u8], max_pixels: u64) -> Result<DynamicImage> {
    let unread = |cause: ImageError| match cause {
        ImageError::Unsupported(cause) => {
            Error::input(format!("this kind of image cannot be read: {cause}")).with_hint("save it as PNG")
        }
        cause => corrupt(cause),
    };
    let decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(unread)?;
    let (width, height) = decoder.dimensions();
    locate::check_pixels(width.into(), height.into(), max_pixels)?;
    DynamicImage::from_decoder(decoder).map_err(unread)
}

/// `image` does not read these. `None` for any other TIFF.
fn grey_tiff_with_alpha(bytes: &[u8], max_pixels: u64) -> Option<Result<DynamicImage>> {
    let mut decoder = tiff::decoder::Decoder::new(Cursor::new(bytes)).ok()?;
    let tiff::ColorType::Multiband { bit_depth: 8 | 16, num_samples: 2 } = decoder.colortype().ok()? else {
        return None;
    };
    // 1 and 2 are the two kinds of alpha.
    let [1 | 2] = decoder.get_tag_u16_vec(tiff::tags::Tag::ExtraSamples).ok()?[..] else { return None };
    let (width, height) = decoder.dimensions().ok()?;
    let samples = locate::check_pixels(width.into(), height.into(), max_pixels)
        .and_then(|()| decoder.read_image().map_err(corrupt));
    match samples {
        Ok(DecodingResult::U8(all)) => {
            ImageBuffer::from_raw(width, height, all).map(DynamicImage::ImageLumaA8).map(Ok)
        }
        Ok(DecodingResult::U16(all)) => {
            ImageBuffer::from_raw(width, height, all).map(DynamicImage::ImageLumaA16).map(Ok)
        }
        Ok(_) => None,
        Err(error) => Some(Err(error)),
    }
}

type GifDecoder<'a> = gif::Decoder<&'a [u8]>;

/// A decoder at the first frame, that frame without its pixels, and the size of a screen that holds it.
fn open_gif(bytes: &[u8]) -> Result<(GifDecoder<'_>, gif::Frame<'static>, (u32, u32))> {
    let mut decoder = gif::DecodeOptions::new().read_info(bytes).map_err(corrupt)?;
    let frame =
        decoder.next_frame_info().map_err(corrupt)?.ok_or_else(|| corrupt("it has no frame"))?.clone();
    let width = u32::from(decoder.width()).max(u32::from(frame.left) + u32::from(frame.width));
    let height = u32::from(decoder.height()).max(u32::from(frame.top) + u32::from(frame.height));
    Ok((decoder, frame, (width, height)))
}

/// The screen around a smaller frame is transparent, as in a browser.
fn first_gif_frame(bytes: &[u8], max_pixels: u64) -> Result<DynamicImage> {
    let (mut decoder, frame, (width, height)) = open_gif(bytes)?;
    let [left, top, columns, rows] = [frame.left, frame.top, frame.width, frame.height].map(u32::from);
    let transparent = frame.transparent;
    locate::check_pixels(width.into(), height.into(), max_pixels)?;
    let mut indices = vec![0; columns as usize * rows as usize];
    decoder.read_into_buffer(&mut indices).map_err(corrupt)?;
    let palette = decoder.palette().map_err(corrupt)?.as_chunks::<3>().0;
    let screen = ImageBuffer::from_fn(width, height, |x, y| {
        let is_inside = (left..left + columns).contains(&x) && (top..top + rows).contains(&y);
        let index = is_inside.then(|| indices[((y - top) * columns + x - left) as usize]);
        let [red, green, blue] =
            palette.get(usize::from(index.or(transparent).unwrap_or(0))).copied().unwrap_or_default();
        image::Rgba([red, green, blue, if is_inside && index != transparent { 255 } else { 0 }])
    });
    Ok(screen.into())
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
