//! The pieces of narrowing a value. Only IEEE operations are used, so every CPU gives the same bits.

use crate::vectorised;

/// The largest magnitude in `values`; NaN if there is one.
pub fn largest_magnitude(values: &[f32]) -> f32 {
    // Without the sign, floats order as their bits do, with NaN above infinity.
    f32::from_bits(vectorised!(values.iter().fold(0, |most, value| most.max(value.to_bits() & 0x7FFF_FFFF))))
}

/// Rounds ties to even for magnitudes under 2^22; unlike `as i32`, it vectorises.
#[inline(always)]
pub fn nearest_integer(value: f32) -> i32 {
    const SHIFTER: f32 = (3 << 22) as f32;
    (value + SHIFTER).to_bits().wrapping_sub(SHIFTER.to_bits()) as i32
}
