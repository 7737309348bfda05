//! The quantiser against coremltools' own, and against the definition of rounding.

use d3pack_quantise::int8_row;
use d3pack_testkit::seeded::{Random, cases};
use half::{bf16, f16};
use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;

use crate::python;

/// From rows whose scale rounds to zero, through subnormal scales, to weights of 16,000.
const EXPONENTS: std::ops::Range<i32> = -24..15;

fn matrix(columns: usize) -> Vec<f32> {
    let mut random = Random::new("matrix", columns);
    let mut next = move || f32::from(random.bits() as i16) / 32768.0;
    let factors =
        EXPONENTS.map(|exponent| 2f32.powi(exponent)).chain([0.0]).flat_map(|factor| vec![factor; columns]);
    factors.map(|factor| bf16::from_f32(next().powi(3) * factor).to_f32()).collect()
}

fn theirs(py: Python, weights: &[f32], columns: usize) -> PyResult<(Vec<i8>, Vec<f16>)> {
    let halves = PyArray1::from_iter(py, weights.iter().copied().map(f16::from_f32))
        .reshape([weights.len() / columns, columns])?;
    let arguments = (halves, (1,), 8, true, "LINEAR_SYMMETRIC", "int8");
    let result = py.import("coremltools.optimize._utils")?.call_method1("quantize_weight", arguments)?;
    Ok((
        result.get_item(0)?.cast_into::<PyArray2<i8>>()?.to_vec()?,
        result.get_item(1)?.cast_into::<PyArray1<f16>>()?.to_vec()?,
    ))
}

#[test]
fn scales_are_equal_and_values_within_one() {
    for columns in [1, 2, 7, 31, 64, 100, 1024, 2561] {
        let weights = matrix(columns);
        let (values, scales) = python(|py| theirs(py, &weights, columns));
        assert_eq!(scales.len(), EXPONENTS.len() + 1);
        for ((row, expected), scale) in weights.chunks(columns).zip(values.chunks(columns)).zip(scales) {
            let mut ours = vec![0; columns];
            assert_eq!(int8_row(row, &mut ours), scale, "{row:?}");
            let is_close = |(&ours, &expected): (&u8, &i8)| (ours as i8).abs_diff(expected) <= 1;
            // With a scale of zero the values do not count, and coremltools' come from dividing by it.
            assert!(scale == f16::ZERO || ours.iter().zip(expected).all(is_close), "{row:?}");
        }
    }
}

/// Values of one size or of many, with ties, zeros of both signs, and the largest that the converter lets through.
fn row(random: &mut Random) -> Vec<f32> {
    let top = random.below(46) as i32 - 30;
    let spread = *random.pick(&[1, 4, 120]);
    let longest = *random.pick(&[4, 70, 600]);
    let has_ties = random.one_in(4);
    let value = |index| match random.below(40) {
        _ if has_ties && index == 0 => 127.0 * 2f32.powi(top - 7),
        _ if has_ties => (random.below(254) as f32 - 126.5) * 2f32.powi(top - 7),
        0 => *random.pick(&[0.0, -0.0, f32::MIN_POSITIVE, -1e-45]),
        1 if top == 15 => *random.pick(&[65_472.0, -65_472.0]),
        _ => random.bits() as i32 as f32 / 2f32.powi(31) * 2f32.powi(top - random.below(spread) as i32),
    };
    let mut row: Vec<_> = (0..longest).map(value).collect();
    row.truncate(1 + random.below(longest));
    row
}

/// Being within one of coremltools would allow truncating, so this holds each value to the nearest step.
#[test]
fn each_value_takes_the_nearest_step_and_ties_the_even_one() {
    let mut ties = 0;
    for case in 0..cases(4000) {
        let row = row(&mut Random::new("row", case));
        let mut quantised = vec![0x55; row.len()];
        let scale = int8_row(&row, &mut quantised);
        let step = scale.to_f64();
        let largest = row.iter().fold(0.0, |most, value| value.abs().max(most));
        // Two roundings to fp16, the second of which may be to a subnormal.
        let slack = f64::from(largest) / 1000.0 + 128.0 * 2f64.powi(-25);
        assert!((127.0 * step - f64::from(largest)).abs() <= slack, "case {case}: {scale} for {largest}");
        for (&value, &byte) in row.iter().zip(&quantised).filter(|_| step > 0.0) {
            let exact = (f64::from(value) / step).clamp(-127.0, 127.0);
            let found = f64::from(byte as i8);
            let is_tie = exact.fract().abs() == 0.5;
            ties += usize::from(is_tie);
            // The quotient is rounded to f32 first, which can move a near-tie to either side.
            let is_near_tie = !is_tie && (exact - found).abs() < 0.5 + 1e-5;
            assert!(found == exact.round_ties_even() || is_near_tie, "case {case}: {exact} became {found}");
        }
    }
    assert!(ties > 1000, "only {ties} ties were tried");
}
