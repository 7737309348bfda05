//! Every instruction set that this CPU has, against sums in f64.

use half::{bf16, f16};

use super::float::matmul_with;
use super::integer::matmul_int16_with;
use super::*;
use crate::{Float, Matrix, MatrixMut, Rounding, Simd, Stored};

/// Rows, inner size and columns that reach every edge of the tiles, panels, blocks and threads.
const SHAPES: [(usize, usize, usize); 10] = [
    (1, 1, 1),
    (2, 7, 15),
    (3, 64, 16),
    (4, 257, 17),
    (5, 513, 33),
    (6, 1030, 48),
    (8, 515, 64),
    (10, 100, 703),
    (13, 24, 300),
    (101, 300, 530),
];

/// Multiples of 1/64 below 2, which every storage type holds exactly.
fn numbers(count: usize, seed: u64) -> Vec<f32> {
    let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    let states = std::iter::successors(Some(seed), step).skip(2).take(count);
    states.map(|state| f32::from((state >> 56) as i8) / 64.0).collect()
}

/// Runs `product` into the middle of a larger matrix, and checks all of that matrix.
fn check(
    shape: (usize, usize, usize),
    tolerance: f64,
    product: impl Fn(Simd, Matrix, &[f32], MatrixMut, Update),
) {
    let (rows, inner, columns) = shape;
    let left: Vec<f32> = numbers(rows * (inner + 3), 1).iter().map(|value| value * 1.2345).collect();
    let left = Matrix::new(&left, inner + 3).block(0..rows, 2..inner + 2);
    let right = numbers(columns * inner, 2);
    let before = numbers((rows + 2) * (columns + 2), 3);
    for simd in Simd::available() {
        for update in [Update::Overwrite, Update::Add] {
            let mut output = before.clone();
            let middle = MatrixMut::new(&mut output, columns + 2).block(1..rows + 1, 1..columns + 1);
            product(simd, left, &right, middle, update);
            for (index, (&got, &old)) in output.iter().zip(&before).enumerate() {
                let row = (index / (columns + 2)).wrapping_sub(1);
                let column = (index % (columns + 2)).wrapping_sub(1);
                if row >= rows || column >= columns {
                    assert_eq!(got, old, "{shape:?} wrote outside its block");
                    continue;
                }
                let pairs = left.row(row).iter().zip(&right[column * inner..]);
                let terms = pairs.map(|(&a, &b)| f64::from(a) * f64::from(b));
                let expected = terms.sum::<f64>() + if update == Update::Add { f64::from(old) } else { 0.0 };
                let limit = tolerance * (inner as f64).sqrt();
                let error = (f64::from(got) - expected).abs();
                assert!(error <= limit, "{shape:?} {simd:?}: {got}, not {expected}");
            }
        }
    }
}

fn as_int8(values: &[f32], rows: usize) -> (Vec<u8>, Vec<u8>) {
    let bytes = values.iter().map(|value| (value * 64.0) as i8 as u8).collect();
    (bytes, f16::from_f32(1.0 / 64.0).to_le_bytes().repeat(rows))
}

/// With weights whose scales are all 1.
fn integer_product(simd: Simd, left: Matrix, bytes: &[u8]) -> Vec<f32> {
    let columns = bytes.len() / left.columns();
    let scales = 1f32.to_le_bytes().repeat(columns);
    let weights = Stored::scaled(bytes, Float::F32, &scales);
    let mut rounded = QuantisedRows::default();
    rounded.set(left);
    let mut output = vec![0.0; left.rows() * columns];
    matmul_int16_with(simd, &rounded, weights, MatrixMut::new(&mut output, columns), Update::Overwrite);
    output
}

#[test]
fn dense_products_match_f64() {
    for shape @ (_, inner, columns) in SHAPES {
        check(shape, 1e-5, |simd, left, right, output, update| {
            matmul_with(simd, left, Right::Transposed(Matrix::new(right, inner)), output, update);
        });
        check(shape, 1e-5, |simd, left, right, output, update| {
            let plain: Vec<f32> =
                (0..right.len()).map(|at| right[at % columns * inner + at / columns]).collect();
            matmul_with(simd, left, Right::Plain(Matrix::new(&plain, columns)), output, update);
        });
    }
}

#[test]
fn stored_weights_match_f64_at_any_alignment() {
    for shape @ (_, inner, columns) in SHAPES {
        for (float, skew) in [(Float::F32, 1), (Float::F16, 0), (Float::F16, 1), (Float::Bf16, 1)] {
            check(shape, 1e-5, |simd, left, right, output, update| {
                let mut bytes = vec![0; skew];
                right.iter().for_each(|&value| match float {
                    Float::F32 => bytes.extend(value.to_le_bytes()),
                    Float::F16 => bytes.extend(f16::from_f32(value).to_le_bytes()),
                    Float::Bf16 => bytes.extend(bf16::from_f32(value).to_le_bytes()),
                });
                let weights = Stored::floats(float, &bytes[skew..], inner);
                matmul_with(simd, left, Right::Weights(weights, Rounding::None), output, update);
            });
        }
        check(shape, 1e-5, |simd, left, right, output, update| {
            let (bytes, scales) = as_int8(right, columns);
            let weights = Stored::scaled(&bytes, Float::F16, &scales);
            matmul_with(simd, left, Right::Weights(weights, Rounding::None), output, update);
        });
    }
}

#[test]
fn integer_products_match_f64_to_sixteen_bits() {
    for shape @ (_, _, columns) in SHAPES {
        check(shape, 2e-4, |simd, left, right, output, update| {
            let (bytes, scales) = as_int8(right, columns);
            let mut rounded = QuantisedRows::default();
            rounded.set(left);
            matmul_int16_with(simd, &rounded, Stored::scaled(&bytes, Float::F16, &scales), output, update);
        });
    }
}

/// By float weights, rounded.
fn rounded_product(simd: Simd, left: Matrix, weights: &[f32], output: MatrixMut, update: Update) {
    let mut rounded = QuantisedRows::for_floats();
    rounded.set(left);
    let weights = Stored::floats(Float::F32, bytemuck::cast_slice(weights), left.columns());
    matmul_int16_with(simd, &rounded, weights, output, update);
}

#[test]
fn rounded_float_weights_match_f64_to_twelve_bits() {
    SHAPES.into_iter().for_each(|shape| check(shape, 2e-3, rounded_product));
}

/// A sum is largest where the two vectors are parallel.
#[test]
fn sums_with_float_weights_do_not_overflow_at_any_magnitude_and_nan_is_not_lost() {
    for (case, magnitude) in (0..60).zip([1.0, -1e-12, 3e12, -1e-19].into_iter().cycle()) {
        let mut values = if case < 4 { vec![1.0; 1024] } else { numbers(1024, case) };
        values[1 + case as usize * 37 % 1023..]
            .iter_mut()
            .for_each(|value| *value *= f32::from(case % 3 == 0));
        let scaled = Vec::from_iter(values.iter().map(|value| value * magnitude));
        let expected: f64 = values.iter().zip(&scaled).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
        let product = |simd, left: &[f32], weights: &[f32]| {
            let mut output = [0.0];
            rounded_product(
                simd,
                Matrix::new(left, 1024),
                weights,
                MatrixMut::new(&mut output, 1),
                Update::Overwrite,
            );
            output[0]
        };
        for (left, weights) in [(&values, &scaled), (&scaled, &values)] {
            let found = product(Simd::PORTABLE, left, weights);
            assert!(
                (f64::from(found) - expected).abs() <= 1e-3 * expected.abs() + 1e-16,
                "{case}: {found}, not {expected}"
            );
            assert!(Simd::available().into_iter().all(|simd| product(simd, left, weights) == found));
        }
        values[700] = f32::NAN;
        assert!(
            product(Simd::active(), &values, &scaled).is_nan()
                && product(Simd::active(), &scaled, &values).is_nan()
        );
    }
}

#[test]
fn integer_sums_do_not_overflow_and_nan_is_not_lost() {
    let mut left = vec![-1.0; 2 * 1024];
    left[1500] = f32::NAN;
    for simd in Simd::available() {
        let output = integer_product(simd, Matrix::new(&left, 1024), &[0x80; 1024]);
        assert!((output[0] - 128.0 * 1024.0).abs() < 0.1 && output[1].is_nan(), "{output:?}");
    }
}

#[test]
fn an_outlier_does_not_drown_the_rest_of_its_row() {
    let mut bytes = [1; 512];
    let mut left = [0.3; 512];
    bytes[7] = 0;
    left[7] = 30_000.0;
    let output = integer_product(Simd::active(), Matrix::new(&left, 512), &bytes);
    assert!((output[0] - 511.0 * 0.3).abs() < 1e-3, "{output:?}");
}

#[test]
fn every_instruction_set_gives_the_same_bits() {
    for (rows, inner, columns) in SHAPES {
        let inexact = |count, seed| Vec::from_iter(numbers(count, seed).iter().map(|value| value * 1.2345));
        let left = inexact(rows * inner, 1);
        let right = inexact(inner * columns, 2);
        let product = |simd| {
            let mut output = inexact(rows * columns, 3);
            let right = Right::Plain(Matrix::new(&right, columns));
            let target = MatrixMut::new(&mut output, columns);
            matmul_with(simd, Matrix::new(&left, inner), right, target, Update::Add);
            output
        };
        assert!(Simd::available().into_iter().all(|simd| product(simd) == product(Simd::PORTABLE)));
    }
}

#[test]
fn every_instruction_set_gives_the_same_bits_in_integers_even_at_their_extremes() {
    for (rows, inner, columns) in SHAPES {
        let left = Vec::from_iter(numbers(rows * inner, 1).iter().map(|value| value.clamp(-0.3, 0.3)));
        let bytes = Vec::from_iter(numbers(inner * columns, 2).iter().map(|value| (value * 1e3) as i8 as u8));
        let product = |simd| integer_product(simd, Matrix::new(&left, inner), &bytes);
        assert!(Simd::available().into_iter().all(|simd| product(simd) == product(Simd::PORTABLE)));
    }
}

#[test]
fn the_portable_kernel_rounds_once_even_beside_a_tie() {
    // The product of the first two is 2^-24 less 2^-70, so in f64 its sum with a value near 1 looks like a tie.
    let above = (1.0 + f32::EPSILON) / 4096.0;
    let below = (1.0 - f32::EPSILON) / 4096.0;
    let values = [above, below, 1.0, 1.0 + f32::EPSILON, 0.0, 0.1, 1e-20, 1e-42, 3e38, f32::INFINITY];
    let signed = || values.iter().flat_map(|&value| [value, -value]);
    for (a, b) in signed().flat_map(|a| signed().map(move |b| (a, b))) {
        for c in signed() {
            let ours = portable::fused(a, b, c);
            let exact = a.mul_add(b, c);
            assert!(ours.to_bits() == exact.to_bits() || (ours.is_nan() && exact.is_nan()), "{a} {b} {c}");
        }
    }
}

#[test]
fn nibbles_are_read_from_any_column() {
    // 0x8F holds -1 and then -8, and 0x70 holds 0 and then 7.
    let bytes = [0x8F, 0x70].repeat(16);
    let scales = [0.5, 2.0, 1.0, 3.0].map(|scale| f16::from_f32(scale).to_le_bytes());
    let stored = Stored::nibbles(&bytes, scales.as_flattened(), 32);
    let expected = [[-1.0, -8.0, 0.0, 7.0].repeat(4), [-3.0, -24.0, 0.0, 21.0].repeat(4)].concat();
    for span in [0..32, 0..19, 3..22, 16..32] {
        let mut values = vec![0.0; span.len()];
        stored.read(1, span.start, &mut values);
        assert_eq!(values, expected[span]);
    }
}
