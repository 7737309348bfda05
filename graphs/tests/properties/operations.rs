//! The executor against coremltools' value inference, on the functions that `operations.py` builds.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::sync::LazyLock;

use d3pack_kernels::Rounding;
use d3pack_mil::manifest::{MANIFEST_FILE, MODEL_FILE, WEIGHT_FILE, manifest};
use d3pack_mil::{DataType, Executor, Input, Var, encode_model, model_from_function};
use d3pack_testkit::cli::Scratch;
use d3pack_testkit::seeded::{Random, cases};
use half::f16;
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;

use crate::{module, python};

static BUILDERS: LazyLock<Py<PyModule>> =
    LazyLock::new(|| module("operations", include_str!("operations.py")));

#[derive(FromPyObject)]
struct Tensor(String, Vec<usize>, #[pyo3(from_py_with = floats)] Vec<f32>);

fn floats(array: &Bound<PyAny>) -> PyResult<Vec<f32>> {
    Ok(array.cast::<PyArray1<f32>>()?.to_vec()?)
}

/// A function, its inputs, its results, and whether the executor may refuse it.
#[derive(FromPyObject)]
struct Case(Vec<u8>, Vec<Tensor>, Vec<Tensor>, bool);

/// How far a result may be from the expected one before any rounding to fp16.
#[derive(Clone, Copy)]
struct Tolerance {
    relative: f32,
    absolute: f32,
}

const EXACT: Tolerance = Tolerance { relative: 0.0, absolute: 0.0 };

fn tolerance(operation: &str) -> Tolerance {
    match operation {
        "exp" | "rsqrt" | "sigmoid" | "silu" => Tolerance { relative: 1e-6, absolute: 1e-30 },
        "softmax" => Tolerance { relative: 1e-5, absolute: 1e-20 },
        // coremltools' formulas add a small number to 1.
        "gelu" | "softplus" => Tolerance { relative: 1e-6, absolute: 1e-6 },
        // Sums are taken in another order.
        "reduce_mean" | "reduce_sum" | "layer_norm" | "linear" | "matmul" | "conv" => {
            Tolerance { relative: 1e-5, absolute: 1e-4 }
        }
        _ => EXACT,
    }
}

impl Tolerance {
    fn allows(self, found: f32, expected: f32, is_rounded: bool) -> bool {
        let round = |value| if is_rounded { f16::from_f32(value).to_f32() } else { value };
        let slack = if expected.is_finite() { self.absolute + self.relative * expected.abs() } else { 0.0 };
        let is_near = (round(expected - slack)..=round(expected + slack)).contains(&found);
        (is_near && round(found) == found) || (found.is_nan() && expected.is_nan())
    }
}

impl Case {
    /// Whether it ran.
    fn check(&self, name: &str, tolerance: Tolerance, roundings: &[Rounding]) -> bool {
        let Self(function, inputs, results, is_foreign) = self;
        let package = Scratch::empty();
        fs::create_dir_all(package.join(WEIGHT_FILE).parent().unwrap()).unwrap();
        fs::write(package.join(MANIFEST_FILE), manifest()).unwrap();
        fs::write(package.join(MODEL_FILE), encode_model(&model_from_function(function, "").unwrap()))
            .unwrap();
        let executor = match Executor::open(&package.join("")) {
            Err(error) if *is_foreign && error.to_string().contains("does not implement") => return false,
            opened => opened.unwrap_or_else(|error| panic!("{name}: {error}")),
        };
        for &rounding in roundings {
            let mut seen = HashMap::new();
            let mut observe = |var: &Var, values: &[f32]| {
                seen.insert(var.name.clone(), (var.kind.clone().unwrap(), values.to_vec()));
            };
            let given = inputs.iter().map(|Tensor(name, shape, values)| Input {
                name,
                shape,
                values: values.clone(),
            });
            let Tensor(output, ..) = results.last().unwrap();
            let returned = executor.run(given.collect(), output, rounding, Some(&mut observe)).unwrap();
            seen.get_mut(output).unwrap().1 = returned;
            for Tensor(result, shape, expected) in results {
                let (kind, found) = &seen[result];
                assert_eq!((&kind.shape, found.len()), (shape, expected.len()), "{name}: {result}");
                let is_rounded = rounding == Rounding::Half && kind.data_type == DataType::F16;
                for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
                    assert!(
                        tolerance.allows(found, expected, is_rounded),
                        "{name}, {rounding:?}: element {index} of {result}, {kind}, is {found:e}, not {expected:e}"
                    );
                }
            }
        }
        true
    }
}

#[test]
fn every_operation_gives_what_coremltools_infers() {
    let builders = &*BUILDERS;
    let covered: BTreeSet<String> =
        python(|py| builders.bind(py).getattr("BUILDERS")?.try_iter()?.map(|name| name?.extract()).collect());
    assert_eq!(
        covered,
        Executor::operations().map(String::from).collect(),
        "each needs a builder in operations.py"
    );
    for operation in Executor::operations() {
        let runs = |case: &usize| {
            let seed = Random::new(operation, *case).bits();
            let built: Case =
                python(|py| builders.call_method1(py, "single", (operation, seed))?.extract(py));
            built.check(
                &format!("{operation}, case {case}"),
                tolerance(operation),
                &[Rounding::None, Rounding::Half],
            )
        };
        let total = cases(24);
        assert!((0..total).filter(runs).count() >= total / 3, "too few cases of {operation} ran");
    }
}

#[test]
fn operations_that_share_tensors_leave_one_anothers_values_alone() {
    let builders = &*BUILDERS;
    for case in 0..cases(40) {
        let seed = Random::new("chain", case).bits();
        let built: Case = python(|py| builders.call_method1(py, "chain", (seed,))?.extract(py));
        assert!(built.check(&format!("chain {case}"), EXACT, &[Rounding::None]));
    }
}
