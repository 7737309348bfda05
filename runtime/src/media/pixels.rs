//! Decoded pictures, and how they are cut into patches.

use std::sync::Arc;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Result};
use d3pack_registry::bundle_config::Image;

/// The side of a patch in pixels, and of a token in patches. `BundleConfig::validate` allows no others.
pub(super) const PATCH: usize = 16;
pub(super) const MERGE: usize = 2;

/// A decoded image or video frame. Clones share their pixels.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("RgbImage({size})")]
pub struct RgbImage {
    pub(super) size: Size,
    pub(super) pixels: Arc<Vec<u8>>,
}

impl RgbImage {
    /// Takes rows from the top, with a red, a green and a blue byte for each pixel and no row padding.
    pub fn new(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self> {
        let expected = width.checked_mul(height).and_then(|count| count.checked_mul(3));
        if pixels.is_empty() || expected != Some(pixels.len()) {
            return Err(Error::input(format!("{} bytes are not a {width}x{height} RGB image", pixels.len()))
                .with_hint("give at least one pixel, with three bytes for each"));
        }
        Ok(Self { size: Size { width, height }, pixels: Arc::new(pixels) })
    }

    /// The width in pixels.
    pub fn width(&self) -> usize {
        self.size.width
    }

    /// The height in pixels.
    pub fn height(&self) -> usize {
        self.size.height
    }

    /// The bytes, laid out as [`Self::new`] takes them.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }
}

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{width}x{height}")]
pub(crate) struct Size {
    pub width: usize,
    pub height: usize,
}

/// The patches of an image or a frame pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    pub rows: usize,
    pub columns: usize,
}

impl Grid {
    pub fn of(size: Size) -> Self {
        Self { rows: size.height / PATCH, columns: size.width / PATCH }
    }

    pub fn patches(self) -> usize {
        self.rows * self.columns
    }

    pub fn tokens(self) -> usize {
        self.patches() / (MERGE * MERGE)
    }

    /// The rows and columns of tokens.
    pub fn merged(self) -> (usize, usize) {
        (self.rows / MERGE, self.columns / MERGE)
    }

    /// Each patch's row and column, in the tower's order: the patches of one token are consecutive.
    pub fn patch_order(self) -> impl Iterator<Item = (usize, usize)> {
        let (_, across) = self.merged();
        (0..self.patches()).map(move |index| {
            let token = index / (MERGE * MERGE);
            let within = index % (MERGE * MERGE);
            (token / across * MERGE + within / MERGE, token % across * MERGE + within % MERGE)
        })
    }
}

/// It tells one pair of frames from every other.
pub(crate) fn content_hash([first, second]: &[RgbImage; 2]) -> String {
    let of_first = sha256_hex(&first.pixels);
    let of_second = if first == second { String::new() } else { sha256_hex(&second.pixels) };
    format!("{} {of_first} {of_second}", first.size)
}

/// Normalises and cuts up each pair of frames. A patch runs by channel, frame, row and column.
pub(crate) fn patches(frames: &[RgbImage], grid: Grid, image: &Image) -> Vec<f32> {
    // In f32, with the rescaling folded into the mean and the deviation, as Transformers does it.
    let unscale = (1.0 / image.rescale) as f32;
    let levels: [[f32; 256]; 3] = std::array::from_fn(|channel| {
        let mean = image.mean[channel] as f32 * unscale;
        let deviation = image.std[channel] as f32 * unscale;
        std::array::from_fn(|byte| (byte as f32 - mean) / deviation)
    });
    let mut values = Vec::with_capacity(frames.iter().map(|frame| frame.pixels.len()).sum());
    for (pair, (row, column)) in
        frames.chunks(2).flat_map(|pair| grid.patch_order().map(move |at| (pair, at)))
    {
        for (channel, levels) in levels.iter().enumerate() {
            for frame in pair {
                for y in row * PATCH..(row + 1) * PATCH {
                    let line =
                        &frame.pixels.as_chunks::<3>().0[y * frame.width() + column * PATCH..][..PATCH];
                    values.extend(line.iter().map(|pixel| levels[usize::from(pixel[channel])]));
                }
            }
        }
    }
    values
}
