//! Holding f32 values to what fp16 can represent.

use crate::vectorised;

/// How values that are declared fp16 are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Kept in f32.
    None,
    /// Rounded to the nearest fp16, ties to even, overflowing to infinity.
    Half,
    /// The same, with subnormals flushed to zero as some hardware does.
    HalfFlushed,
}

impl Rounding {
    /// Rounds in place.
    pub fn apply(self, values: &mut [f32]) {
        let smallest = match self {
            Self::None => return,
            Self::Half => 0.0,
            Self::HalfFlushed => SMALLEST_NORMAL,
        };
        vectorised!(values.iter_mut().for_each(|value| *value = to_half(*value, smallest)));
    }
}

const SMALLEST_NORMAL: f32 = 1.0 / 16384.0;

/// Adding a power of two 13 binades up pushes the bits that fp16 lacks out of the mantissa.
#[inline(always)]
fn to_half(value: f32, smallest: f32) -> f32 {
    let exponent = (value.to_bits() & 0x7F80_0000).clamp(SMALLEST_NORMAL.to_bits(), 65536f32.to_bits());
    let shifter = f32::from_bits(exponent + (13 << 23));
    let size = (value.abs() + shifter) - shifter;
    let size = if size > 65504.0 { f32::INFINITY } else { size };
    (if size < smallest { 0.0 } else { size }).copysign(value)
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn rounding_equals_the_half_crate_at_and_around_every_tie() {
        let ties = (0..1u32 << 20).map(|top| top << 12);
        let inputs: Vec<f32> =
            ties.flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]).map(f32::from_bits).collect();
        let mut kept = inputs.clone();
        let mut flushed = inputs.clone();
        Rounding::Half.apply(&mut kept);
        Rounding::HalfFlushed.apply(&mut flushed);
        for ((input, kept), flushed) in inputs.into_iter().zip(kept).zip(flushed) {
            let expected = f16::from_f32(input);
            if expected.is_nan() {
                assert!(kept.is_nan() && flushed.is_nan());
                continue;
            }
            assert_eq!(kept.to_bits(), expected.to_f32().to_bits(), "{input:e}");
            let subnormal = expected.classify() == std::num::FpCategory::Subnormal;
            assert_eq!(flushed, if subnormal { 0.0 } else { kept }, "{input:e}");
        }
    }
}
