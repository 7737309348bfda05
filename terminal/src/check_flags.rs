//! The flags that say how a bundle is checked, and the verdict that both programs print.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use d3pack_base::{Error, Result, hash};
use d3pack_eval::Cases;
use d3pack_registry::format::CheckLevel;
use d3pack_runtime::ComputeUnits;
use d3pack_verify::report::Tolerance;
use d3pack_verify::{Options, Report};

use crate::flags::SheetFlags;
use crate::installed::installed_d3run;
use crate::output::{self, Terminal};

/// How much is run to check a bundle.
#[derive(Clone, Copy, ValueEnum)]
pub enum CheckFlag {
    /// No model runs: hashes, the entry and the static checker
    None,
    /// Also every weight, 16 or more probe questions, and the smallest text and vision graph
    Quick,
    /// Also 100 or more probe questions, and every graph to its last chunk, in fp32 and fp16
    Full,
}

impl From<CheckFlag> for CheckLevel {
    fn from(flag: CheckFlag) -> Self {
        match flag {
            CheckFlag::None => Self::None,
            CheckFlag::Quick => Self::Quick,
            CheckFlag::Full => Self::Full,
        }
    }
}

/// What drift is measured on and compared with, for `convert` and `verify`.
#[derive(Args)]
pub struct DriftFlags {
    /// Measure drift on these requests of your own, labelled or not; no bundle keeps them
    #[arg(long, value_name = "FILE")]
    pub cases: Option<PathBuf>,
    #[command(flatten)]
    pub questions: SheetFlags,
    /// The limit for the mean change of a question's probabilities [default: the bundle's own, else that of its weights]
    #[arg(long, value_name = "MEAN", value_parser = parse_tolerance, allow_negative_numbers = true)]
    tolerance: Option<f64>,
}

fn parse_tolerance(text: &str) -> Result<f64, String> {
    let mean =
        text.trim().parse().map_err(|_| "give a number with a decimal point, such as 0.01".to_owned())?;
    Tolerance::check_mean(mean).map_err(|error| format!("{error}, such as 0.01"))
}

/// Refuses `--questions` where no file was given for it to apply to. `flags` are those that give one.
pub fn require_file_for(questions: &SheetFlags, has_file: bool, flags: &str) -> Result<()> {
    if questions.path().is_some() && !has_file {
        return Err(Error::input(
            "`--questions` gives the questions of a file of requests, but there is no such file",
        )
        .with_hint(format!("also pass {flags}, or leave out `--questions`")));
    }
    Ok(())
}

impl DriftFlags {
    /// The files that these flags name.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.cases.iter().chain(self.questions.path())
    }

    /// `options` with these flags. `is_measured` says whether any model will run.
    pub fn apply(&self, options: Options<'static>, is_measured: bool) -> Result<Options<'static>> {
        if !is_measured && (self.cases.is_some() || self.tolerance.is_some()) {
            return Err(Error::input(
                "`--cases` and `--tolerance` are about answers, and no model runs at `--check none`",
            )
            .with_hint("use `--check quick`, or leave them out"));
        }
        let read = |path| Cases::read(path, self.questions.read()?.as_ref());
        let cases = self.cases.as_deref().map(read).transpose()?.map(Arc::new);
        Ok(Options { cases, tolerance: self.tolerance, ..options })
    }
}

/// The flags of every command that checks a bundle on Core ML.
#[derive(Args)]
pub struct DeviceFlags {
    /// Do not run Core ML, as on a Mac too small for the model; the check is shown as skipped
    #[arg(long)]
    skip_device: bool,
    /// The processors that Core ML may use in the check; a failure there is never made up for by others
    #[arg(long, value_enum, default_value = "cpu-and-gpu", conflicts_with = "skip_device")]
    compute_units: ComputeUnits,
}

impl DeviceFlags {
    /// The options for `level` on this machine: with Core ML where there is one.
    pub fn options(&self, level: CheckLevel) -> Result<Options<'static>> {
        let Self { skip_device, compute_units } = *self;
        let uses_device = cfg!(target_vendor = "apple") && level != CheckLevel::None && !skip_device;
        let device_host = uses_device.then(installed_d3run).transpose()?;
        Ok(Options { device_host, skip_device, compute_units, ..Options::new(level) })
    }
}

/// The arguments of `verify`.
#[derive(Args)]
pub struct VerifyFlags {
    /// The bundle
    pub bundle: PathBuf,
    /// How much to run
    #[arg(long, value_enum, default_value = "quick")]
    check: CheckFlag,
    /// Compare with this source checkpoint instead of the answers recorded in the bundle
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The adapter that was merged into that checkpoint
    #[arg(long, value_name = "DIR", requires = "checkpoint")]
    adapter: Option<PathBuf>,
    #[command(flatten)]
    drift: DriftFlags,
    #[command(flatten)]
    device: DeviceFlags,
    /// Fail unless the bundle has this digest
    #[arg(long, value_name = "SHA256")]
    expect_digest: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// The value of `--expect-digest`.
pub fn parse_digest(given: &str) -> Result<String> {
    hash::pasted_sha256(given).ok_or_else(|| {
        Error::input(format!("`--expect-digest` is {given:?}, not 64 hex digits"))
            .with_hint("copy `bundle_digest` from the bundle's registry.json")
    })
}

impl VerifyFlags {
    /// The files and folders that these flags name.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.bundle].into_iter().chain(&self.checkpoint).chain(&self.adapter).chain(self.drift.inputs())
    }

    /// The library's options for these flags.
    pub fn options(&self, terminal: &Terminal) -> Result<Options<'static>> {
        let expect_digest = self.expect_digest.as_deref().map(parse_digest).transpose()?;
        require_file_for(&self.drift.questions, self.drift.cases.is_some(), "`--cases FILE`")?;
        if self.drift.cases.is_some() && self.checkpoint.is_none() {
            return Err(Error::input("`--cases` needs the source, whose answers to them no bundle records")
                .with_hint("also pass `--checkpoint DIR`"));
        }
        let level = self.check.into();
        let options = Options {
            checkpoint: self.checkpoint.clone(),
            adapter: self.adapter.clone(),
            expect_digest,
            ..self.device.options(level)?
        };
        let options = self.drift.apply(options, level != CheckLevel::None)?;
        options.cases.iter().flat_map(|cases| &cases.warnings).for_each(|warning| terminal.warn(warning));
        Ok(options)
    }

    /// Prints the verdict, and fails if the report does.
    pub fn conclude(&self, report: &Report, terminal: &Terminal) -> Result<()> {
        report.warnings.iter().for_each(|warning| terminal.warn(warning));
        if self.json {
            output::print_json_line(report)?;
            return report.outcome(format!("`{}`", self.bundle.display()));
        }
        let trusted = report.trusted.iter().filter(|_| report.passed).map(|what| ("on trust", what.clone()));
        output::print_summary(report.describe_drift().into_iter().chain(trusted).collect())?;
        if report.passed {
            output::print(&format!(
                "{} passes `--check {}`{}; its digest is {}",
                report.name,
                report.level,
                report
                    .fewer_probes()
                    .map(|asked| format!(" on {asked} recorded questions"))
                    .unwrap_or_default(),
                report.bundle_digest
            ))?;
        }
        report.outcome(format!("`{}`", self.bundle.display()))
    }
}
