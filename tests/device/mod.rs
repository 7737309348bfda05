//! Devices that nobody has tested: what fits them, and a Core ML that may do anything.

mod deaths;
mod faults;
mod fits;
pub mod honest;
mod stand_in;

use std::path::Path;

use d3pack_base::Gap;
use d3pack_bundle::{Bundle, FileCheck};
use d3pack_runtime::{Backend, Model, Options, Request, Result, RgbImage};
use d3pack_testkit::cli::Scratch;
use serde_json::json;

use self::stand_in::StandIn;

/// As a new process would, with the cache in `scratch`.
fn start(bundle: &Path, scratch: &Scratch, core_ml: &StandIn, mut options: Options) -> Model {
    options.cache_folder = Some(scratch.join("cache"));
    Model::on_core_ml(core_ml.clone(), &Bundle::open(bundle, FileCheck::On).unwrap(), &options).unwrap()
}

fn backend(backend: Backend) -> Options {
    let mut options = Options::default();
    options.backend = backend;
    options
}

fn request() -> Request {
    let question = json!({"type": "noul", "instructions": "Is it?"});
    Request::from_value(&json!({"state": "Down.", "questions": {"q": question}})).unwrap()
}

fn with_picture(request: Request) -> Request {
    let pixels = (0..256 * 256 * 3).map(|index| (index / 997) as u8).collect();
    request.with_image(RgbImage::new(256, 256, pixels).unwrap())
}

fn ask(model: &mut Model, request: &Request) -> Result<Vec<f64>> {
    Ok(model.answer(request)?.get("q").unwrap().unwrap().probabilities())
}

fn native_answer(bundle: &Path, scratch: &Scratch, request: &Request) -> Vec<f64> {
    let mut options = backend(Backend::Native);
    options.cache_folder = Some(scratch.join("cache"));
    ask(&mut Model::open(bundle, &options).unwrap(), request).unwrap()
}

#[track_caller]
fn assert_near(expected: &[f64], found: &[f64]) {
    let moved = Gap::between(expected, found);
    assert!(!moved.exceeds(d3pack_verify::limits::FP16_PROBABILITY), "{found:?} is not {expected:?}");
}
