//! The loop: spoil a good file, run the target on it, and note what went wrong.

use std::collections::BTreeMap;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use d3pack_base::{Result, text};
use d3pack_testkit::seeded::{Random, cases, seed};

use crate::mutate::Mutator;
use crate::sandbox::{Sandbox, replace};
use crate::watchdog;

/// A good file, which the target must accept.
pub struct Sample {
    pub path: PathBuf,
    pub content: Vec<u8>,
}

impl Sample {
    pub fn read(path: PathBuf) -> Self {
        Self { content: fs::read(&path).unwrap(), path }
    }
}

/// Calls `target` with the path of each spoilt sample. It may give any result, but nothing else may happen.
pub fn fuzz(
    name: &str,
    usual_cases: usize,
    sandbox: &Sandbox,
    samples: &[Sample],
    mutate: impl Fn(&mut Mutator, &[u8]) -> Vec<u8>,
    target: impl Fn(&Path) -> Result<()>,
) {
    // The watchdog could not tell whose memory it is otherwise.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    watchdog::start();
    for Sample { path, content } in samples {
        replace(path, content);
        target(path).unwrap_or_else(|error| panic!("the good {} is refused: {error}", path.display()));
    }
    let total = cases(usual_cases);
    let mut refused = 0;
    let mut findings = BTreeMap::new();
    for case in 0..total {
        let mut mutator = Mutator { random: Random::new(name, case), sandbox };
        let Sample { path, content } = mutator.random.pick(samples);
        let spoilt = mutate(&mut mutator, content);
        replace(path, &spoilt);
        let label = format!("case {case} of {name} with seed {}", seed());
        let outcome = watchdog::watch(format!("{label}, left at {},", path.display()), || {
            catch_unwind(AssertUnwindSafe(|| target(path)))
        });
        refused += usize::from(matches!(outcome, Ok(Err(_))));
        let panicked = outcome.err().map(|payload| {
            let message = payload.downcast_ref::<String>().map(String::as_str);
            format!("panics: {}", message.or(payload.downcast_ref().copied()).unwrap_or_default())
        });
        for fault in panicked.into_iter().chain(sandbox.was_left().then(|| "reaches outside".into())) {
            // One fault gives messages that differ only in their numbers.
            findings.entry(fault.replace(|c: char| c.is_ascii_digit(), "")).or_insert_with(|| {
                let file = format!("{name}-{}-{case}-{}", seed(), path.file_name().unwrap().display());
                let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file);
                fs::write(&kept, &spoilt).unwrap();
                format!("{label}, kept as {}, {fault}", kept.display())
            });
        }
        replace(path, content);
    }
    println!("{name}: {total} cases, {refused} refused");
    assert!(findings.is_empty(), "{}", text::join(findings.values(), "\n"));
    // Otherwise the edits have stopped getting past the first check, or the target has stopped reading the file.
    assert!(total < 50 || (1..total).contains(&refused), "{name} must accept some cases and refuse others");
}
