//! The tile kernels for NEON: twenty-four accumulators and four panel vectors.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::portable::{scaled, store};
use super::{Scales, Step, Tile, Update, for_each_step};

#[target_feature(enable = "neon")]
pub fn float_tile<const ROWS: usize>(left: [&[f32]; ROWS], panel: &[Step], tile: Tile<ROWS>, update: Update) {
    let mut sums = [[vdupq_n_f32(0.0); 4]; ROWS];
    for_each_step(left, panel, |row, value, step| {
        for (sum, right) in sums[row].iter_mut().zip(cast::<_, [float32x4_t; 4]>(*step)) {
            *sum = vfmaq_n_f32(*sum, right, value);
        }
    });
    for (sums, output) in sums.into_iter().zip(tile) {
        store(cast(sums), output, update);
    }
}

#[target_feature(enable = "neon")]
pub fn integer_tile<const ROWS: usize>(
    left: [&[[i16; 2]]; ROWS],
    panel: &[Step],
    scales: Scales<ROWS>,
    tile: Tile<ROWS>,
    update: Update,
) {
    let mut sums = [[vdupq_n_s32(0); 4]; ROWS];
    for_each_step(left, panel, |row, [first, second], step| {
        let pairs = cast::<_, [int16x8_t; 4]>(*step);
        for half in [0, 2] {
            let firsts = vuzp1q_s16(pairs[half], pairs[half + 1]);
            let seconds = vuzp2q_s16(pairs[half], pairs[half + 1]);
            let low = vmlal_n_s16(sums[row][half], vget_low_s16(firsts), first);
            sums[row][half] = vmlal_n_s16(low, vget_low_s16(seconds), second);
            sums[row][half + 1] =
                vmlal_high_n_s16(vmlal_high_n_s16(sums[row][half + 1], firsts, first), seconds, second);
        }
    });
    for ((sums, output), scale) in sums.into_iter().zip(tile).zip(scales.rows) {
        store(scaled(cast(sums), scale, scales.columns), output, update);
    }
}
