//! Matrix products that read weights in their stored type.
//!
//! The right operand is decoded a cache-sized block at a time into panels of [`WIDTH`] columns, so no
//! weight matrix is ever widened whole. The left operand is read in place, [`HEIGHT`] rows at a time.
//! Sums run in a fixed order, and every kernel fuses its multiplications and additions, so neither the thread count
//! nor the CPU changes a result. Calibrated bundles depend on that.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod float;
mod integer;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod schedule;
#[cfg(test)]
mod tests;

pub use float::{Right, matmul};
pub use integer::{QuantisedRows, matmul_int16};

/// The rows of one tile. With [`WIDTH`] it fills the vector registers of AVX2 and of NEON.
const HEIGHT: usize = 6;
/// The columns of one tile.
const WIDTH: usize = 16;
/// The panels of one wide tile, which fills the registers of AVX-512.
const SPAN: usize = 4;

/// What a product does with the values already in its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    Overwrite,
    Add,
}

/// One step of a panel: an f32 per column, or a pair of i16 in the same four bytes.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Step([f32; WIDTH]);

// SAFETY: `Step` is 64 bytes of f32 with no padding, and every bit pattern is valid.
unsafe impl bytemuck::Zeroable for Step {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Step {}

/// The `ROWS` by [`WIDTH`] outputs that one kernel call computes.
type Tile<'a, const ROWS: usize> = [&'a mut [f32; WIDTH]; ROWS];
type WideTile<'a, const ROWS: usize> = [&'a mut [[f32; WIDTH]; SPAN]; ROWS];

/// What turns a tile's integer sums back into floats.
struct Scales<'a, const ROWS: usize> {
    rows: [f32; ROWS],
    columns: &'a [f32; WIDTH],
}

/// The loop of the AVX2 and NEON kernels: each step of the panel with each row's value for that step.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn for_each_step<T: Copy, const ROWS: usize>(
    left: [&[T]; ROWS],
    panel: &[Step],
    mut visit: impl FnMut(usize, T, &Step),
) {
    // Equal lengths let the compiler drop the bounds checks from the loop.
    assert!(left.iter().all(|row| row.len() == panel.len()));
    for (index, step) in panel.iter().enumerate() {
        for (row, values) in left.iter().enumerate() {
            visit(row, values[index], step);
        }
    }
}
