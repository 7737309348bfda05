//! The quantiser against coremltools' own, on seeded matrices of every scale that fp16 holds.

use d3pack_base::Silent;
use d3pack_converter::python::Environment;
use d3pack_kernels::quantise::int8_row;
use half::{bf16, f16};
use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;

/// From rows whose scale rounds to zero, through subnormal scales, to weights of 16,000.
const EXPONENTS: std::ops::Range<i32> = -24..15;

fn matrix(columns: usize) -> Vec<f32> {
    let mut state = columns as u64;
    let mut next = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        f32::from((state >> 48) as i16) / 32768.0
    };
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
    // SAFETY: this is the only test in its process, so no other thread reads the environment.
    unsafe { std::env::set_var("D3PACK_CACHE", d3pack_testkit::cli::cache_dir()) };
    let python = Environment::prepare(&Silent).unwrap();
    for columns in [1, 2, 7, 31, 64, 100, 1024, 2561] {
        let weights = matrix(columns);
        let (values, scales) = python.run("quantising", |py| theirs(py, &weights, columns)).unwrap();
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
