//! Pixels in any layout, and the picture that people see of them: upright, over white, with 8 bits a sample.

use d3pack_base::{Error, Result};
use image::DynamicImage;
use image::metadata::Orientation;

use super::{RgbImage, locate};
use crate::limits::LOCAL_MEDIA;

const CHANNELS: [&str; 17] = [
    "RGB", "BGR", "L", "RGBA", "BGRA", "ARGB", "ABGR", "LA", "RGBa", "BGRa", "aRGB", "aBGR", "La", "RGBX",
    "BGRX", "XRGB", "XBGR",
];

/// The samples of a [`PixelBuffer`]. Each type's whole range is used.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Samples<'a> {
    /// From 0 to 255.
    U8(&'a [u8]),
    /// From 0 to 65,535.
    U16(&'a [u16]),
}

/// Pixels in memory, from a camera, a screen or a decoder.
///
/// ```
/// use d3pack_runtime::{PixelBuffer, Samples};
///
/// let blue_then_clear = [255, 0, 0, 255, 9, 9, 9, 0];
/// let image = PixelBuffer::new(Samples::U8(&blue_then_clear), 2, 1, "BGRA").to_image()?;
/// assert_eq!(image.pixels(), [0, 0, 255, 255, 255, 255]);
/// # Ok::<(), d3pack_runtime::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct PixelBuffer<'a> {
    samples: Samples<'a>,
    width: usize,
    height: usize,
    row_length: usize,
    channels: &'a str,
    orientation: u32,
}

impl<'a> PixelBuffer<'a> {
    /// Takes rows from the top. `channels` has a letter for each sample of a pixel:
    ///
    /// | Pixels | `channels` |
    /// |---|---|
    /// | Opaque | `RGB`, `BGR`, or `L` for grey |
    /// | With straight alpha | `RGBA`, `BGRA`, `ARGB`, `ABGR`, `LA` |
    /// | With premultiplied alpha | `RGBa`, `BGRa`, `aRGB`, `aBGR`, `La` |
    /// | With padding | `RGBX`, `BGRX`, `XRGB`, `XBGR` |
    pub fn new(samples: Samples<'a>, width: usize, height: usize, channels: &'a str) -> Self {
        let row_length = width.saturating_mul(channels.len());
        Self { samples, width, height, row_length, channels, orientation: 1 }
    }

    /// Sets the number of samples from the start of one row to the start of the next.
    #[must_use]
    pub fn with_row_length(self, row_length: usize) -> Self {
        Self { row_length, ..self }
    }

    /// Says how to turn it upright, as EXIF does: 1 to 8.
    #[must_use]
    pub fn with_orientation(self, orientation: u32) -> Self {
        Self { orientation, ..self }
    }

    /// The picture upright and over white. Alpha that is zero everywhere is refused, since it is mostly padding.
    pub fn to_image(&self) -> Result<RgbImage> {
        self.check()?;
        if self.is_invisible() {
            let opaque = match self.channels {
                "LA" | "La" => "L".into(),
                channels => channels.replace(['A', 'a'], "X"),
            };
            return Err(Error::input("its alpha is zero everywhere, so nothing of it can be seen")
                .with_hint(format!("if that channel is padding, give the pixels as {opaque}")));
        }
        self.seen()
    }

    fn check(&self) -> Result<()> {
        let Self { width, height, row_length, channels, orientation, .. } = *self;
        if !CHANNELS.contains(&channels) {
            return Err(Error::input(format!("its channels are {channels:?}"))
                .with_hint(format!("give one of {}", CHANNELS.join(", "))));
        }
        if !(1..=8).contains(&orientation) {
            return Err(Error::input(format!("its orientation is {orientation}"))
                .with_hint("give 1 to 8, as in EXIF"));
        }
        locate::check_pixels(width as u64, height as u64, LOCAL_MEDIA.image_pixels)?;
        let (length, unit) = match self.samples {
            Samples::U8(samples) => (samples.len(), "bytes"),
            Samples::U16(samples) => (samples.len(), "samples"),
        };
        // The last row needs no padding.
        let used = width.saturating_mul(channels.len());
        if used == 0
            || height == 0
            || row_length < used
            || row_length.saturating_mul(height - 1).saturating_add(used) > length
        {
            return Err(Error::input(format!(
                "{length} {unit} in rows of {row_length} are not a {width}x{height} {channels} image"
            ))
            .with_hint(format!("check its size, its channels and its {unit} per row")));
        }
        Ok(())
    }

    /// The same for a decoder's output, whose layout needs no check and whose alpha is known to be alpha.
    pub(super) fn seen(&self) -> Result<RgbImage> {
        let mut rgb = Vec::with_capacity(3 * self.width * self.height);
        let is_premultiplied = self.channels.contains('a');
        self.for_each(|colour, alpha| rgb.extend(over_white(colour, alpha, is_premultiplied)));
        let stored = image::RgbImage::from_raw(self.width as u32, self.height as u32, rgb);
        let mut image = DynamicImage::ImageRgb8(stored.expect("there is a colour for each pixel"));
        image.apply_orientation(
            Orientation::from_exif(self.orientation as u8).unwrap_or(Orientation::NoTransforms),
        );
        RgbImage::new(image.width() as usize, image.height() as usize, image.into_bytes())
    }

    /// Whether it has alpha, and that is zero everywhere.
    pub(super) fn is_invisible(&self) -> bool {
        let mut is_invisible = self.channels.contains(['A', 'a']);
        if is_invisible {
            self.for_each(|_, alpha| is_invisible &= alpha == 0);
        }
        is_invisible
    }

    /// Whether any pixel is seen as other than the high bytes of its colour.
    pub(super) fn is_recoloured(&self) -> bool {
        let is_premultiplied = self.channels.contains('a');
        let mut differs = false;
        self.for_each(|colour, alpha| {
            differs |= over_white(colour, alpha, is_premultiplied) != colour.map(|sample| (sample >> 8) as u8)
        });
        differs
    }

    /// Gives each pixel's red, green and blue, and its alpha, all in 16 bits.
    fn for_each(&self, each: impl FnMut([u16; 3], u16)) {
        match self.samples {
            Samples::U8(samples) => self.visit(samples, |sample| u16::from(sample) * 257, each),
            Samples::U16(samples) => self.visit(samples, |sample| sample, each),
        }
    }

    fn visit<S: Copy>(&self, samples: &[S], widen: impl Fn(S) -> u16, mut each: impl FnMut([u16; 3], u16)) {
        let colour = ['R', 'G', 'B'].map(|letter| self.channels.find(letter).unwrap_or(0));
        let alpha = self.channels.find(['A', 'a']);
        for row in samples.chunks(self.row_length.max(1)).take(self.height) {
            for pixel in row.chunks_exact(self.channels.len()).take(self.width) {
                each(colour.map(|at| widen(pixel[at])), alpha.map_or(u16::MAX, |at| widen(pixel[at])));
            }
        }
    }
}

/// Rounds once, to the nearest. For 8-bit samples that is what Pillow's `alpha_composite` gives.
fn over_white(colour: [u16; 3], alpha: u16, is_premultiplied: bool) -> [u8; 3] {
    const FULL: u64 = u16::MAX as u64;
    const STEP: u64 = FULL * FULL / 255;
    let weight = if is_premultiplied { FULL } else { alpha.into() };
    let white = FULL * (FULL - u64::from(alpha));
    colour.map(|sample| ((u64::from(sample) * weight + white + STEP / 2) / STEP).min(255) as u8)
}
