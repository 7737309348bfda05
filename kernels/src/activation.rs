//! Scalar functions written without branches or libm calls, so that loops over them vectorise.

use crate::quantise::nearest_integer;

/// `e^x` to about one unit in the last place. Results under 2e-38 are zero, which spares the slow subnormals.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const LN2_HIGH: f32 = 355.0 / 512.0;
    const LN2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let clamped = x.clamp(-86.9, 88.8);
    let power = nearest_integer(clamped * std::f32::consts::LOG2_E);
    let r = (clamped - power as f32 * LN2_HIGH) - power as f32 * LN2_LOW;
    let tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    let series = 1.0 + (r + r * r * (0.5 + r * (1.0 / 6.0 + r * tail)));
    // 2^128 is no f32, so one factor of two stays outside the exponent.
    let result = (series + series) * f32::from_bits((power.wrapping_add(126) as u32) << 23);
    if x < -86.9 { 0.0 } else { result }
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// `x · sigmoid(x)`.
#[inline(always)]
pub fn silu(x: f32) -> f32 {
    x / (1.0 + exp(-x))
}

/// GELU's tanh approximation, using `(1 + tanh u) / 2 = sigmoid(2u)`.
#[inline(always)]
pub fn gelu_tanh(x: f32) -> f32 {
    const TWICE_ROOT_TWO_OVER_PI: f32 = std::f32::consts::FRAC_2_SQRT_PI * std::f32::consts::SQRT_2;
    x * sigmoid(TWICE_ROOT_TWO_OVER_PI * (x + 0.044715 * x * x * x))
}

/// The exact GELU. It sees few values, so it need not vectorise.
pub fn gelu_erf(x: f32) -> f32 {
    0.5 * x * libm::erfcf(-x * std::f32::consts::FRAC_1_SQRT_2)
}

/// `ln(1 + e^x)` without overflow. It sees few values, so it need not vectorise.
pub fn softplus(x: f32) -> f32 {
    x.max(0.0) + libm::log1pf(exp(-x.abs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_follow_their_f64_definitions() {
        type Pair = (fn(f32) -> f32, fn(f64) -> f64);
        let pairs: [Pair; 6] = [
            (exp, f64::exp),
            (sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
            (silu, |x| x / (1.0 + (-x).exp())),
            (softplus, |x| x.exp().ln_1p()),
            (gelu_erf, |x| 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt()))),
            (gelu_tanh, |x| {
                0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
            }),
        ];
        for (index, (ours, exact)) in pairs.into_iter().enumerate() {
            let floor = if index < 4 { 0.0 } else { 1e-7 };
            for x in (-8000..8800).map(|step| step as f32 / 100.0) {
                let ours = f64::from(ours(x));
                let exact = exact(f64::from(x));
                assert!(
                    (ours - exact).abs() <= 4e-7 * exact.abs() + floor,
                    "function {index} at {x}: {ours}, {exact}"
                );
            }
        }
    }

    #[test]
    fn exp_keeps_the_special_values() {
        assert_eq!([0.0, -1e4, f32::NEG_INFINITY].map(exp), [1.0, 0.0, 0.0]);
        assert_eq!([89.0, f32::INFINITY].map(exp), [f32::INFINITY; 2]);
        assert!(exp(f32::NAN).is_nan() && softplus(f32::NAN).is_nan());
    }
}
