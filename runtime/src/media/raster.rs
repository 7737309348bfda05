//! A picture or a frame as its file stores it.

use d3pack_base::{Error, Result};
use image::{ColorType, DynamicImage};

use super::RgbImage;
use super::buffer::{PixelBuffer, Samples};
use super::hdr::Hdr;

/// What a file says about how to show its pixels.
#[derive(Clone, Copy, Default)]
pub(super) struct Presentation {
    /// As in EXIF.
    pub orientation: Option<u32>,
    pub is_premultiplied: bool,
    pub hdr: Option<Hdr>,
}

impl Presentation {
    pub fn is_turned(&self) -> bool {
        self.orientation.is_some_and(|orientation| (2..=8).contains(&orientation))
    }

    pub fn upright_size(&self, (width, height): (u32, u32)) -> (u32, u32) {
        if matches!(self.orientation, Some(5..=8)) { (height, width) } else { (width, height) }
    }
}

pub(super) struct Raster {
    pub pixels: DynamicImage,
    pub presentation: Presentation,
}

impl Raster {
    /// The picture as people see it.
    pub fn seen(mut self) -> Result<RgbImage> {
        if let Some(hdr) = self.presentation.hdr {
            let mut pixels = self.pixels.into_rgba16();
            hdr.tone_map(pixels.as_chunks_mut().0);
            self.pixels = pixels.into();
        }
        match self.pixels {
            DynamicImage::ImageRgb8(pixels) if !self.presentation.is_turned() => {
                RgbImage::new(pixels.width() as usize, pixels.height() as usize, pixels.into_raw())
            }
            _ => self.buffer()?.seen(),
        }
    }

    pub fn buffer(&self) -> Result<PixelBuffer<'_>> {
        let samples = match (self.pixels.as_flat_samples_u8(), self.pixels.as_flat_samples_u16()) {
            (Some(flat), _) => Samples::U8(flat.samples),
            (_, Some(flat)) => Samples::U16(flat.samples),
            _ => {
                return Err(Error::input("its pixels are floating-point numbers").with_hint("save it as PNG"));
            }
        };
        let channels = match (self.pixels.color().channel_count(), self.presentation.is_premultiplied) {
            (1, _) => "L",
            (2, false) => "LA",
            (2, true) => "La",
            (3, _) => "RGB",
            (_, false) => "RGBA",
            (_, true) => "RGBa",
        };
        let buffer =
            PixelBuffer::new(samples, self.pixels.width() as usize, self.pixels.height() as usize, channels);
        Ok(buffer.with_orientation(
            self.presentation.orientation.filter(|_| self.presentation.is_turned()).unwrap_or(1),
        ))
    }

    pub fn is_deep_grey(&self) -> bool {
        matches!(self.pixels.color(), ColorType::L16 | ColorType::La16)
    }
}
