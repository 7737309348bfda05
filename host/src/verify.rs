//! `verify`, which both binaries have.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use d3pack_base::{Error, Result, hash};
use d3pack_packager::verify::{self, Options, Report};
use d3pack_registry::entry::CheckLevel;

pub use crate::installed::installed_d3run;
use crate::terminal::{self, Terminal};

/// How much is run to check a bundle.
#[derive(Clone, Copy, ValueEnum)]
pub enum CheckFlag {
    /// No model runs: hashes, the entry and the static checker
    None,
    /// Also every weight, short probes, and the smallest text and vision graph
    Quick,
    /// Also every graph to its last chunk, in fp32 and fp16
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

/// The arguments of `verify`.
#[derive(Args)]
#[group(skip)]
pub struct Verify {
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
    /// Fail unless the bundle has this digest
    #[arg(long, value_name = "SHA256")]
    expect_digest: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// A digest as people paste it: in either case, with or without `sha256:`.
pub fn parse_digest(given: &str) -> Result<String> {
    let digest = given.trim().to_lowercase().trim_start_matches("sha256:").to_owned();
    if !hash::is_hex(&digest, 64) {
        return Err(Error::input(format!("`--expect-digest` is {given:?}, not 64 hex digits"))
            .with_hint("copy `bundle_digest` from the bundle's registry.json"));
    }
    Ok(digest)
}

/// The options for `level` on this machine: with Core ML where there is one.
pub fn local_options(level: CheckLevel) -> Result<Options<'static>> {
    let uses_device = cfg!(target_vendor = "apple") && level != CheckLevel::None;
    Ok(Options { device_host: uses_device.then(installed_d3run).transpose()?, ..Options::new(level) })
}

impl Verify {
    /// The library's options for these flags.
    pub fn options(&self) -> Result<Options<'static>> {
        let expect_digest = self.expect_digest.as_deref().map(parse_digest).transpose()?;
        Ok(Options {
            checkpoint: self.checkpoint.clone(),
            adapter: self.adapter.clone(),
            expect_digest,
            ..local_options(self.check.into())?
        })
    }

    /// Verifies a folder.
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        self.conclude(&verify::verify(&self.bundle, &self.options()?, terminal)?, terminal)
    }

    /// Prints the verdict, and fails if the report does.
    pub fn conclude(&self, report: &Report, terminal: &Terminal) -> Result<()> {
        report.warnings.iter().for_each(|warning| terminal.warn(warning));
        if self.json {
            terminal::print_json_line(report)?;
        } else if report.passed {
            terminal::print(&format!(
                "{} passes `--check {}`; its digest is {}",
                report.name, report.level, report.bundle_digest
            ))?;
        }
        report.outcome(format!("`{}`", self.bundle.display()))
    }
}
