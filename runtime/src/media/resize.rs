//! torchvision's antialiased bicubic resize of 8-bit pixels, bit for bit.
//!
//! Resizing crates pass over the axes in the other order or round their weights differently.

use std::sync::Arc;

use super::pixels::{RgbImage, Size};

/// The width first and then the height, rounding to bytes after each.
pub(super) fn resize(image: &RgbImage, size: Size) -> RgbImage {
    let mut pixels = Arc::clone(&image.pixels);
    if size.width != image.width() {
        pixels = Arc::new(Filter::new(image.width(), size.width).along_rows(&pixels, image.width()));
    }
    if size.height != image.height() {
        pixels = Arc::new(Filter::new(image.height(), size.height).down_columns(&pixels, size.width));
    }
    RgbImage { size, pixels }
}

/// The fixed-point weights of one axis.
struct Filter {
    /// For each output, its first input and the weights from there on.
    taps: Vec<(usize, Vec<i16>)>,
    fraction_bits: u32,
}

impl Filter {
    fn new(inputs: usize, outputs: usize) -> Self {
        let ratio = inputs as f64 / outputs as f64;
        let reach = 2.0 * ratio.max(1.0);
        let shrink = 1.0 / ratio.max(1.0);
        let exact_taps = |output: usize| {
            let centre = ratio * (output as f64 + 0.5);
            let first = (centre - reach + 0.5) as usize;
            let end = inputs.min((centre + reach + 0.5) as usize);
            let weights = (first..end).map(|input| cubic((input as f64 - centre + 0.5) * shrink));
            let total: f64 = weights.clone().sum();
            (first, weights.map(|weight| weight / total).collect::<Vec<_>>())
        };
        let exact: Vec<_> = (0..outputs).map(exact_taps).collect();
        let largest = exact.iter().flat_map(|(_, weights)| weights).copied().fold(0.0, f64::max);
        // As many bits as leave the largest weight within an i16.
        let fraction_bits =
            (0..22).find(|bits| 0.5 + largest * f64::from(2 << bits) >= 32768.0).unwrap_or(22);
        let fixed = |weight: &f64| (weight * f64::from(1 << fraction_bits)).round() as i16;
        let taps =
            exact.iter().map(|(first, weights)| (*first, weights.iter().map(fixed).collect())).collect();
        Self { taps, fraction_bits }
    }

    fn to_byte(&self, sum: i32) -> u8 {
        ((sum + (1 << (self.fraction_bits - 1))) >> self.fraction_bits).clamp(0, 255) as u8
    }

    fn along_rows(&self, pixels: &[u8], width: usize) -> Vec<u8> {
        let mut resized = Vec::with_capacity(pixels.len() / width * self.taps.len());
        for row in pixels.as_chunks::<3>().0.chunks_exact(width) {
            for (first, weights) in &self.taps {
                let mut red = 0;
                let mut green = 0;
                let mut blue = 0;
                for (&[r, g, b], &weight) in row[*first..].iter().zip(weights) {
                    red += i32::from(weight) * i32::from(r);
                    green += i32::from(weight) * i32::from(g);
                    blue += i32::from(weight) * i32::from(b);
                }
                resized.extend_from_slice(&[self.to_byte(red), self.to_byte(green), self.to_byte(blue)]);
            }
        }
        resized
    }

    fn down_columns(&self, pixels: &[u8], width: usize) -> Vec<u8> {
        let mut sums = vec![0; 3 * width];
        let mut resized = Vec::with_capacity(sums.len() * self.taps.len());
        for (first, weights) in &self.taps {
            sums.fill(0);
            for (row, &weight) in pixels.chunks_exact(3 * width).skip(*first).zip(weights) {
                sums.iter_mut().zip(row).for_each(|(sum, &byte)| *sum += i32::from(weight) * i32::from(byte));
            }
            resized.extend(sums.iter().map(|&sum| self.to_byte(sum)));
        }
        resized
    }
}

/// Keys' cubic.
fn cubic(distance: f64) -> f64 {
    const A: f64 = -0.5;
    match distance.abs() {
        x if x < 1.0 => ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0,
        x if x < 2.0 => ((A * x - 5.0 * A) * x + 8.0 * A) * x - 4.0 * A,
        _ => 0.0,
    }
}
