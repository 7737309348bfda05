//! The kernels for AVX-512, over [`SPAN`] panels: twenty-four accumulators, four panel vectors and a broadcast.
//!
//! Each sum takes the same steps as on AVX2, so the two give the same bits.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::portable::{scaled, store};
use super::{SPAN, Step, Update, WIDTH, WideTile};

#[target_feature(enable = "avx512f")]
pub fn float_tile<const ROWS: usize>(
    left: [&[f32]; ROWS],
    panels: &[Step],
    tile: WideTile<ROWS>,
    update: Update,
) {
    prefetch(&tile);
    let sums = accumulate(left, panels, |sum, value, step| _mm512_fmadd_ps(_mm512_set1_ps(value), step, sum));
    for (sums, outputs) in sums.into_iter().zip(tile) {
        for (sums, output) in sums.into_iter().zip(outputs) {
            store(cast(sums), output, update);
        }
    }
}

/// Those of a tile's rows, and those of each panel's columns.
type Scales<'a, const ROWS: usize> = ([f32; ROWS], [&'a [f32; WIDTH]; SPAN]);

#[target_feature(enable = "avx512f,avx512bw")]
pub fn integer_tile<const ROWS: usize>(
    left: [&[[i16; 2]]; ROWS],
    panels: &[Step],
    scales: Scales<ROWS>,
    tile: WideTile<ROWS>,
    update: Update,
) {
    prefetch(&tile);
    let sums = accumulate(left, panels, |sum, pair, step| {
        _mm512_add_epi32(sum, _mm512_madd_epi16(_mm512_set1_epi32(cast(pair)), step))
    });
    store_scaled(sums, scales, tile, update);
}

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub fn integer_tile_vnni<const ROWS: usize>(
    left: [&[[i16; 2]]; ROWS],
    panels: &[Step],
    scales: Scales<ROWS>,
    tile: WideTile<ROWS>,
    update: Update,
) {
    prefetch(&tile);
    let sums = accumulate(left, panels, |sum, pair, step| {
        _mm512_dpwssd_epi32(sum, _mm512_set1_epi32(cast(pair)), step)
    });
    store_scaled(sums, scales, tile, update);
}

#[inline(always)]
fn store_scaled<const ROWS: usize>(
    sums: [[__m512i; SPAN]; ROWS],
    (row_scales, column_scales): Scales<ROWS>,
    tile: WideTile<ROWS>,
    update: Update,
) {
    for ((sums, outputs), row_scale) in sums.into_iter().zip(tile).zip(row_scales) {
        for panel in 0..SPAN {
            store(scaled(cast(sums[panel]), row_scale, column_scales[panel]), &mut outputs[panel], update);
        }
    }
}

/// `panels` lie one after another. `add` takes a sum, a row's value and a panel's step.
#[inline(always)]
fn accumulate<T: Copy, V: bytemuck::Pod, const ROWS: usize>(
    left: [&[T]; ROWS],
    panels: &[Step],
    add: impl Fn(V, T, V) -> V,
) -> [[V; SPAN]; ROWS] {
    let depth = left[0].len();
    // Equal lengths let the compiler drop the bounds checks from the loop.
    assert!(left.iter().all(|row| row.len() == depth));
    let panels: [&[Step]; SPAN] = [0, 1, 2, 3].map(|panel| &panels[panel * depth..]);
    assert!(panels.iter().all(|panel| panel.len() >= depth));
    let mut sums = [[V::zeroed(); SPAN]; ROWS];
    for index in 0..depth {
        for (sums, values) in sums.iter_mut().zip(&left) {
            for (sum, panel) in sums.iter_mut().zip(&panels) {
                *sum = add(*sum, values[index], cast(panel[index]));
            }
        }
    }
    sums
}

#[target_feature(enable = "avx2")]
fn prefetch<const ROWS: usize>(tile: &WideTile<ROWS>) {
    for row in tile {
        row.iter().for_each(|part| _mm_prefetch::<_MM_HINT_T0>(part.as_ptr().cast()));
        _mm_prefetch::<_MM_HINT_T0>(row[SPAN - 1][WIDTH - 1..].as_ptr().cast());
    }
}
