//! Narrowing weights. Only IEEE operations are used, so every CPU gives the same bits.

use half::f16;

use crate::vectorised;

/// The largest magnitude in `values`; NaN if there is one.
pub fn largest_magnitude(values: &[f32]) -> f32 {
    // Without the sign, floats order as their bits do, with NaN above infinity.
    f32::from_bits(vectorised!(values.iter().fold(0, |most, value| most.max(value.to_bits() & 0x7FFF_FFFF))))
}

/// Quantises one output channel symmetrically, as coremltools does for an fp16 model, and returns its scale.
pub fn int8_row(row: &[f32], quantised: &mut [u8]) -> f16 {
    let scale = f16::from_f32(f16::from_f32(largest_magnitude(row)).to_f32() / 127.0);
    let divisor = scale.to_f32();
    vectorised!(for (byte, &value) in quantised.iter_mut().zip(row) {
        // A row of zeros has the scale zero, and 0/0 must not reach the rounding.
        let steps = if value == 0.0 { 0.0 } else { value / divisor };
        *byte = nearest_integer(steps.clamp(-127.0, 127.0)) as u8;
    });
    scale
}

/// Rounds ties to even for magnitudes under 2^22; unlike `as i32`, it vectorises.
#[inline(always)]
pub(crate) fn nearest_integer(value: f32) -> i32 {
    const SHIFTER: f32 = (3 << 22) as f32;
    (value + SHIFTER).to_bits().wrapping_sub(SHIFTER.to_bits()) as i32
}
