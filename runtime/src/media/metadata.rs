//! What an image file's metadata says about how to show it. Viewers ignore metadata that is broken, and so does this.

use std::io::Cursor;

use image::{ImageDecoder, ImageFormat, ImageReader};
use tiff::tags::Tag as TiffTag;

use super::hdr::Hdr;
use super::raster::Presentation;

const EXIF_PREFIX: &[u8] = b"Exif\0\0";
const XMP_KEY: &str = "XML:com.adobe.xmp";
/// Where ImageMagick and GIMP put EXIF before PNG had a chunk for it.
const RAW_EXIF_KEY: &str = "Raw profile type exif";

/// As in Pillow, XMP's orientation counts only where EXIF has none.
pub(super) fn read(bytes: &[u8], format: ImageFormat) -> Presentation {
    let presentation = match format {
        ImageFormat::Png => of_png(bytes),
        ImageFormat::Tiff => of_tiff(bytes),
        ImageFormat::Jpeg | ImageFormat::WebP => of_jpeg_or_webp(bytes, format),
        _ => None,
    };
    presentation.unwrap_or_default()
}

fn of_jpeg_or_webp(bytes: &[u8], format: ImageFormat) -> Option<Presentation> {
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().ok()?;
    let orientation = (jpeg_segments(bytes).filter(|segment| segment.starts_with(EXIF_PREFIX)))
        .find_map(exif_orientation)
        .or_else(|| exif_orientation(&decoder.exif_metadata().ok()??))
        .or_else(|| xmp_orientation(&decoder.xmp_metadata().ok()??));
    Some(Presentation { orientation, ..Presentation::default() })
}

/// Those before the pixels. An editor may add a second with EXIF, and the decoder keeps only the last.
fn jpeg_segments(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    const START_OF_SCAN: u8 = 0xda;
    let mut rest = bytes.strip_prefix(b"\xff\xd8").unwrap_or_default();
    std::iter::from_fn(move || {
        let &[0xff, marker, high, low, ..] = rest else { return None };
        let (segment, after) = rest.split_at_checked(2 + usize::from(u16::from_be_bytes([high, low])))?;
        rest = after;
        segment.get(4..).filter(|_| marker != START_OF_SCAN)
    })
}

fn of_png(bytes: &[u8]) -> Option<Presentation> {
    let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info().ok()?;
    // Metadata may follow the pixels, which this skips. Damage there is for the decoder to report.
    let _ = reader.finish();
    let info = reader.info();
    let orientation = (info.exif_metadata.as_deref().and_then(exif_orientation))
        .or_else(|| exif_orientation(&raw_profile(&png_text(info, RAW_EXIF_KEY)?)?))
        .or_else(|| xmp_orientation(png_text(info, XMP_KEY)?.as_bytes()));
    let hdr = (info.coding_independent_code_points)
        .and_then(|codes| Hdr::from_codes(codes.color_primaries.into(), codes.transfer_function.into()));
    Some(Presentation { orientation, hdr, is_premultiplied: false })
}

/// `decompress_text` has a limit on size, which `get_text` alone has not.
fn png_text(info: &png::Info, key: &str) -> Option<String> {
    if let Some(chunk) = info.uncompressed_latin1_text.iter().find(|chunk| chunk.keyword == key) {
        return Some(chunk.text.clone());
    }
    if let Some(mut chunk) = info.compressed_latin1_text.iter().find(|chunk| chunk.keyword == key).cloned() {
        return chunk.decompress_text().and_then(|()| chunk.get_text()).ok();
    }
    let mut chunk = info.utf8_text.iter().find(|chunk| chunk.keyword == key)?.clone();
    chunk.decompress_text().and_then(|()| chunk.get_text()).ok()
}

/// Three lines of heading, and then hexadecimal.
fn raw_profile(text: &str) -> Option<Vec<u8>> {
    let digits: String = text.lines().skip(3).map(str::trim).collect();
    (0..digits.len() / 2).map(|at| u8::from_str_radix(digits.get(2 * at..2 * at + 2)?, 16).ok()).collect()
}

fn of_tiff(bytes: &[u8]) -> Option<Presentation> {
    /// The value of `ExtraSamples` for premultiplied alpha.
    const ASSOCIATED: u16 = 1;
    const XMP: TiffTag = TiffTag::Unknown(700);
    let mut decoder = tiff::decoder::Decoder::new(Cursor::new(bytes)).ok()?;
    let orientation = (decoder.get_tag_u32(TiffTag::Orientation).ok())
        .or_else(|| xmp_orientation(&decoder.get_tag(XMP).ok()?.into_u8_vec().ok()?));
    let extras = decoder.get_tag_u16_vec(TiffTag::ExtraSamples).unwrap_or_default();
    Some(Presentation { orientation, is_premultiplied: extras.first() == Some(&ASSOCIATED), hdr: None })
}

/// The tag should be a 16-bit number, but some phones write 32 bits, which `image` would not read.
pub(super) fn exif_orientation(exif: &[u8]) -> Option<u32> {
    const LONG: u32 = 4;
    // Some writers keep JPEG's prefix in other formats too.
    let exif = exif.strip_prefix(EXIF_PREFIX).unwrap_or(exif);
    let number = |at: usize, length: usize| {
        let bytes = exif.get(at..at + length)?.iter();
        let append = |number, &byte| number << 8 | u32::from(byte);
        Some(if exif.starts_with(b"II") { bytes.rfold(0, append) } else { bytes.fold(0, append) })
    };
    let directory = number(4, 4)? as usize;
    let mut entries = (0..number(directory, 2)? as usize).map(|index| directory + 2 + 12 * index);
    let entry = entries.find(|&at| number(at, 2) == Some(TiffTag::Orientation.to_u16().into()))?;
    number(entry + 8, if number(entry + 2, 2)? == LONG { 4 } else { 2 })
}

/// It is an attribute or an element.
fn xmp_orientation(xmp: &[u8]) -> Option<u32> {
    let digit = |rest: &str| rest.trim_start_matches(['=', '"', '\'', '>']).chars().next()?.to_digit(10);
    String::from_utf8_lossy(xmp).split("tiff:Orientation").skip(1).find_map(digit)
}
