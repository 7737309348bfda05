//! Each fault of Core ML, under `auto` and under `coreml`.

use std::path::PathBuf;
use std::sync::LazyLock;

use d3pack_base::files;
use d3pack_registry::format::TensorMap;
use d3pack_runtime::ComputeUnits::{Cpu, CpuAndGpu};
use d3pack_runtime::{Backend, ComputeUnits, Model, Options};
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};

use super::stand_in::{Fault, StandIn};
use super::{ask, assert_near, backend, native_answer, request, start, with_picture};

/// A temporary folder in a static is never removed, so it lives in Cargo's.
pub static BUNDLE: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("device-bundle");
    let flags = "--buckets 192,448 --patches 320 --check none --force";
    Scratch::with_checkpoint(&Recipe::named("uneven")).convert_to(&folder, flags).succeeds();
    folder
});

fn wrong_layer() -> Fault {
    let map: TensorMap = files::read_json(&BUNDLE.join("tensors.json")).unwrap();
    let (part, start) =
        d3pack_quantise::placed(&map.tensors["language_model.layers.1.linear_attn.out_proj.weight"])
            .next()
            .unwrap();
    Fault::WrongLayer(start as usize..(start + part.bytes()) as usize)
}

/// None is the native engine.
#[track_caller]
fn assert_answers_on(model: &mut Model, scratch: &Scratch, units: Option<ComputeUnits>) {
    assert_near(&native_answer(&BUNDLE, scratch, &request()), &ask(model, &request()).unwrap());
    let engine = model.engine();
    let expected = if units.is_some() { Backend::CoreMl } else { Backend::Native };
    assert_eq!((engine.backend, engine.compute_units), (expected, units), "{engine}");
    assert_eq!(engine.is_fallback, units != Some(CpuAndGpu));
}

#[test]
fn auto_answers_from_the_first_engine_that_passes_and_coreml_fails_with_the_cause() {
    for (fault, only, cause) in [
        (Fault::Zeros, None, "its self-test gave an error of 1.000"),
        (Fault::NaN, None, "its self-test gave values that are not finite"),
        (wrong_layer(), None, "over the limit of 0.05"),
        (wrong_layer(), Some(CpuAndGpu), "on cpu-and-gpu, its self-test"),
        (Fault::NoCompile, None, "the compiler refuses"),
        (Fault::Throws, None, "it threw NSGenericException"),
        (Fault::InBackground, Some(CpuAndGpu), "from the background"),
    ] {
        let scratch = Scratch::empty();
        let core_ml = StandIn::with(fault, only);
        let mut model = start(&BUNDLE, &scratch, &core_ml, Options::default());
        assert_answers_on(&mut model, &scratch, only.map(|_| Cpu));
        let engine = model.engine();
        assert!(engine.detail.is_some_and(|detail| detail.contains(cause)), "{cause}");
        assert!(engine.reason.contains("d3_E192") && !engine.reason.contains('/'), "{}", engine.reason);

        core_ml.take_log();
        let error =
            ask(&mut start(&BUNDLE, &scratch, &core_ml, backend(Backend::CoreMl)), &request()).unwrap_err();
        assert!(error.to_string().contains(cause) && error.hint().is_some(), "{error}");
        let log = core_ml.take_log();
        assert!(!log.is_empty() && !log.split(", ").any(|step| step.ends_with(" cpu")), "{log}");
    }
}

#[test]
fn a_fault_after_the_self_test_is_met_and_then_forgotten() {
    let scratch = Scratch::empty();
    let core_ml = StandIn::default();
    let mut model = start(&BUNDLE, &scratch, &core_ml, Options::default());
    let mut strict = start(&BUNDLE, &scratch, &core_ml, backend(Backend::CoreMl));
    assert_answers_on(&mut model, &scratch, Some(CpuAndGpu));
    for (fault, cause) in
        [(Fault::Zeros, "1 row of zeros"), (Fault::NaN, "not finite"), (Fault::InBackground, "background")]
    {
        for only in [Some(CpuAndGpu), None] {
            core_ml.set(Some((fault.clone(), only)));
            assert_answers_on(&mut model, &scratch, only.map(|_| Cpu));
        }
        assert!(ask(&mut strict, &request()).unwrap_err().to_string().contains(cause));
        core_ml.set(None);
        assert_answers_on(&mut model, &scratch, Some(CpuAndGpu));
    }
}

#[test]
fn a_self_test_that_could_not_run_is_not_a_verdict() {
    let scratch = Scratch::empty();
    let core_ml = StandIn::with(Fault::InBackground, Some(CpuAndGpu));
    let mut model = start(&BUNDLE, &scratch, &core_ml, Options::default());
    assert_answers_on(&mut model, &scratch, Some(Cpu));
    core_ml.set(None);
    assert_answers_on(&mut model, &scratch, Some(CpuAndGpu));

    let scratch = Scratch::empty();
    let core_ml = StandIn::with(Fault::NoCompile, None);
    let mut model = start(&BUNDLE, &scratch, &core_ml, Options::default());
    assert_answers_on(&mut model, &scratch, None);
    core_ml.take_log();
    assert_answers_on(&mut model, &scratch, None);
    assert_eq!(core_ml.take_log(), "", "a compilation is too slow to try for every request");
    core_ml.set(None);
    assert_answers_on(&mut start(&BUNDLE, &scratch, &core_ml, Options::default()), &scratch, Some(CpuAndGpu));
}

#[test]
fn a_verdict_lasts_until_the_system_is_updated() {
    let scratch = Scratch::empty();
    let session = |core_ml: &StandIn, units| {
        assert_answers_on(&mut start(&BUNDLE, &scratch, core_ml, Options::default()), &scratch, Some(units));
        core_ml.take_log()
    };
    let faulty = StandIn::with(Fault::Zeros, Some(CpuAndGpu));
    assert_eq!(
        session(&faulty, Cpu),
        "compile, load cpu-and-gpu, run cpu-and-gpu, load cpu, run cpu, run cpu"
    );
    assert_eq!(session(&faulty, Cpu), "load cpu, run cpu");
    let mut mended = StandIn::default();
    mended.os_build = ".1";
    assert_eq!(session(&mended, CpuAndGpu), "compile, load cpu-and-gpu, run cpu-and-gpu, run cpu-and-gpu");
    assert_eq!(session(&mended, CpuAndGpu), "load cpu-and-gpu, run cpu-and-gpu");
    let mut broken_again = StandIn::with(wrong_layer(), Some(CpuAndGpu));
    broken_again.os_build = ".2";
    session(&broken_again, Cpu);
}

#[test]
fn a_faulty_tower_falls_back_by_itself_and_is_not_hidden_by_the_text() {
    let scratch = Scratch::empty();
    let mut core_ml = StandIn::with(Fault::Zeros, None);
    core_ml.faulty_graphs = "vision";
    let mut model = start(&BUNDLE, &scratch, &core_ml, Options::default());
    let seen = with_picture(request());
    assert_near(&native_answer(&BUNDLE, &scratch, &seen), &ask(&mut model, &seen).unwrap());
    assert!(core_ml.take_log().ends_with("run cpu-and-gpu"));
    assert!(model.engine().backend == Backend::Native && model.engine().reason.contains("vision_P320"));
}

#[test]
fn the_cpu_is_passed_over_where_it_would_exceed_the_budget() {
    let scratch = Scratch::empty();
    let core_ml = StandIn::with(Fault::Zeros, Some(CpuAndGpu));
    let mut options = Options::default();
    options.memory_budget = Some(1000);
    assert_answers_on(&mut start(&BUNDLE, &scratch, &core_ml, options), &scratch, None);
    assert_eq!(core_ml.take_log(), "compile, load cpu-and-gpu, run cpu-and-gpu");
}
