//! Loads that end the process, in children that run this same test.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use d3pack_runtime::ComputeUnits::{Cpu, CpuAndGpu};
use d3pack_runtime::{Backend, Model, Options};
use d3pack_testkit::cli::Scratch;
use walkdir::WalkDir;

use super::faults::BUNDLE;
use super::stand_in::{Fault, StandIn};
use super::{ask, backend, request, start};

/// A signal, a bundle and a cache, a line each.
const CHILD: &str = "D3PACK_TEST_DEATH";

fn die_in_a_load(order: &str) {
    let [signal, bundle, cache] = Vec::from_iter(order.lines())[..] else { panic!("{order}") };
    let mut options = Options::default();
    options.cache_folder = Some(cache.into());
    let core_ml = StandIn::with(Fault::Signal(signal.into()), Some(CpuAndGpu));
    let bundle = options.open_bundle(Path::new(bundle)).unwrap();
    ask(&mut Model::on_core_ml(core_ml, &bundle, &options).unwrap(), &request()).unwrap();
}

#[test]
fn a_load_that_died_twice_is_avoided_for_a_day() {
    if let Ok(order) = env::var(CHILD) {
        return die_in_a_load(&order);
    }
    let scratch = Scratch::empty();
    let survives = |signal: &str| {
        let mut child = Command::new(env::current_exe().unwrap());
        let order = format!("{signal}\n{}\n{}", BUNDLE.display(), scratch.join("cache").display());
        let ended =
            child.args(["--exact", thread::current().name().unwrap()]).env(CHILD, order).output().unwrap();
        assert_ne!(ended.status.code(), Some(101), "{}", String::from_utf8_lossy(&ended.stdout));
        ended.status.success()
    };
    let units = |options| {
        let mut model = start(&BUNDLE, &scratch, &StandIn::default(), options);
        ask(&mut model, &request()).unwrap();
        model.engine().compute_units.unwrap()
    };
    // Signal 0 is none, so those two exit in order.
    assert_eq!(["TERM", "INT", "TERM", "INT", "0", "0"].map(survives), [false; 6]);
    assert_eq!(["KILL"; 3].map(survives), [false, false, true]);
    assert_eq!(units(Options::default()), Cpu);

    let yesterday = SystemTime::now() - Duration::from_secs(25 * 60 * 60);
    let files = WalkDir::new(scratch.join("cache")).into_iter().map(Result::unwrap);
    for mark in files.filter(|file| file.file_name().to_string_lossy().starts_with("loading.")) {
        File::open(mark.path()).unwrap().set_modified(yesterday).unwrap();
    }
    assert_eq!(["KILL"; 3].map(survives), [false, false, true]);
    // `coreml` tries all the same, and its success clears the record.
    assert_eq!([backend(Backend::CoreMl), Options::default()].map(units), [CpuAndGpu; 2]);
}
