//! The tile kernels for AVX2 with FMA: twelve accumulators, two panel vectors and a broadcast.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::portable::{scaled, store};
use super::{Scales, Step, Tile, Update, for_each_step};

#[target_feature(enable = "avx2,fma")]
pub fn float_tile<const ROWS: usize>(left: [&[f32]; ROWS], panel: &[Step], tile: Tile<ROWS>, update: Update) {
    prefetch(&tile);
    let mut sums = [[_mm256_setzero_ps(); 2]; ROWS];
    for_each_step(left, panel, |row, value, step| {
        let value = _mm256_set1_ps(value);
        let [low, high] = cast::<_, [__m256; 2]>(*step);
        sums[row] = [_mm256_fmadd_ps(value, low, sums[row][0]), _mm256_fmadd_ps(value, high, sums[row][1])];
    });
    for (sums, output) in sums.into_iter().zip(tile) {
        store(cast(sums), output, update);
    }
}

#[target_feature(enable = "avx2,fma")]
pub fn integer_tile<const ROWS: usize>(
    left: [&[[i16; 2]]; ROWS],
    panel: &[Step],
    scales: Scales<ROWS>,
    tile: Tile<ROWS>,
    update: Update,
) {
    prefetch(&tile);
    let mut sums = [[_mm256_setzero_si256(); 2]; ROWS];
    for_each_step(left, panel, |row, pair, step| {
        let pair = _mm256_set1_epi32(cast(pair));
        let [low, high] = cast::<_, [__m256i; 2]>(*step);
        sums[row] = [
            _mm256_add_epi32(sums[row][0], _mm256_madd_epi16(pair, low)),
            _mm256_add_epi32(sums[row][1], _mm256_madd_epi16(pair, high)),
        ];
    });
    for ((sums, output), scale) in sums.into_iter().zip(tile).zip(scales.rows) {
        store(scaled(cast(sums), scale, scales.columns), output, update);
    }
}

/// The output's rows are far apart and not yet in the cache; they arrive while the sums are computed.
#[target_feature(enable = "avx2")]
fn prefetch<const ROWS: usize>(tile: &Tile<ROWS>) {
    for row in tile {
        _mm_prefetch::<_MM_HINT_T0>(row.as_ptr().cast());
        _mm_prefetch::<_MM_HINT_T0>(row[15..].as_ptr().cast());
    }
}
