//! One measurement, in a process of its own: a peak of memory never goes down again.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs, mem};

use d3pack_base::{Error, ErrorKind, Result};
use d3pack_runtime::{Graph, Model, Options};
use serde::{Deserialize, Serialize};

/// A child has its parent's arguments, and so the same list of cases. This holds its index in that list.
const CASE_VARIABLE: &str = "D3RUN_BENCH_CASE";

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    /// Opening the bundle, and the first run.
    pub first_seconds: f64,
    pub median_seconds: f64,
    pub fastest_seconds: f64,
    pub peak_resident_bytes: u64,
}

/// An [`Error`] on its way from a child to its parent.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    in_input: bool,
    message: String,
    hint: Option<String>,
}

/// The case to measure, if this process is a child.
pub fn assigned_case() -> Option<usize> {
    env::var(CASE_VARIABLE).ok()?.parse().ok()
}

/// Has a child measure the case with this index.
pub fn in_child(index: usize) -> Result<Measurement> {
    let run = |program| {
        let mut command = Command::new(program);
        command
            .args(env::args_os().skip(1))
            .env(CASE_VARIABLE, index.to_string())
            .stderr(Stdio::inherit())
            .output()
    };
    let output = env::current_exe()
        .and_then(run)
        .map_err(|cause| Error::environment(format!("cannot start the measuring process: {cause}")))?;
    // Core ML may print lines of its own before ours.
    let line = output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let outcome: Result<Measurement, Fault> = serde_json::from_slice(line).map_err(|_| {
        Error::environment(format!("the measuring process died ({})", output.status))
            .with_hint("it may have run out of memory; measure shorter prompts with `--tokens`")
    })?;
    outcome.map_err(|Fault { in_input, message, hint }| {
        let error = if in_input { Error::input(message) } else { Error::environment(message) };
        hint.into_iter().fold(error, Error::with_hint)
    })
}

/// The child's part. `runs` is at least one.
pub fn here(bundle: &Path, options: &Options, input: Graph, runs: usize) -> Result<Measurement, Fault> {
    let start = Instant::now();
    let mut model = Model::open(bundle, options)?;
    model.run_synthetic(input)?;
    let first_seconds = start.elapsed().as_secs_f64();
    let mut seconds = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        model.run_synthetic(input)?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    let median_seconds = seconds[(runs - 1) / 2].midpoint(seconds[runs / 2]);
    Ok(Measurement {
        first_seconds,
        median_seconds,
        fastest_seconds: seconds[0],
        peak_resident_bytes: peak_resident_bytes(),
    })
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let in_input = error.kind() == ErrorKind::Input;
        Self { in_input, message: error.to_string(), hint: error.hint().map(String::from) }
    }
}

/// On Linux `getrusage` starts from the parent's peak, so the process's own status comes first.
fn peak_resident_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse::<u64>().ok());
    if let Some(kibibytes) = peak {
        return kibibytes << 10;
    }
    // SAFETY: `rusage` is all integers, so zeros are valid, and the call only writes to it.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_maxrss as u64 * if cfg!(target_vendor = "apple") { 1 } else { 1024 }
}
