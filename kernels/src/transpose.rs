//! Transposing a matrix in 8 by 8 tiles.

#[cfg(target_arch = "x86_64")]
use crate::simd::Level;
use crate::{Matrix, MatrixMut, Simd};

/// Writes the transpose of `source` to `target`. Bits are moved, never computed on.
pub fn transpose(source: Matrix, target: MatrixMut) {
    transpose_with(Simd::active(), source, target);
}

pub(crate) fn transpose_with(simd: Simd, source: Matrix, target: MatrixMut) {
    assert_eq!((source.rows, source.columns), (target.columns, target.rows));
    match simd.0 {
        // SAFETY: a `Simd` of this level exists only where AVX2 does.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 | Level::Avx512Bw | Level::Avx512 => unsafe { transpose_avx2(source, target) },
        _ => tiled(source, target, |from, from_stride, to, to_stride| {
            for row in 0..8 {
                for column in 0..8 {
                    to[column * to_stride + row] = from[row * from_stride + column];
                }
            }
        }),
    }
}

#[inline(always)]
fn tiled(source: Matrix, target: MatrixMut, tile: impl Fn(&[f32], usize, &mut [f32], usize)) {
    // Bands of rows keep the cache lines of both sides alive until they are used up.
    const BAND: usize = 32;
    let rows = source.rows / 8 * 8;
    let columns = source.columns / 8 * 8;
    for band in (0..rows).step_by(BAND) {
        for column in (0..columns).step_by(8) {
            for row in (band..rows.min(band + BAND)).step_by(8) {
                let from = &source.values[row * source.stride + column..];
                tile(from, source.stride, &mut target.values[column * target.stride + row..], target.stride);
            }
        }
    }
    for row in 0..source.rows {
        for column in (if row < rows { columns } else { 0 })..source.columns {
            target.values[column * target.stride + row] = source.values[row * source.stride + column];
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn transpose_avx2(source: Matrix, target: MatrixMut) {
    use std::arch::x86_64::*;

    tiled(source, target, |from, from_stride, to, to_stride| {
        let load = |row: usize| -> __m256 {
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&from[row * from_stride..][..8]))
        };
        let interleave = |a, b| (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let four_rows = |first: usize| {
            let (low02, high02) = interleave(load(first), load(first + 2));
            let (low13, high13) = interleave(load(first + 1), load(first + 3));
            let (a, b) = interleave(low02, low13);
            let (c, d) = interleave(high02, high13);
            [a, b, c, d]
        };
        let top = four_rows(0);
        let bottom = four_rows(4);
        let mut store = |row: usize, values: __m256| {
            to[row * to_stride..][..8].copy_from_slice(&bytemuck::cast::<_, [f32; 8]>(values));
        };
        for row in 0..4 {
            store(row, _mm256_permute2f128_ps::<0x20>(top[row], bottom[row]));
            store(row + 4, _mm256_permute2f128_ps::<0x31>(top[row], bottom[row]));
        }
    });
}
