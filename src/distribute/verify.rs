//! `d3pack verify`, wherever the bundle is kept.

use std::fmt;
use std::path::PathBuf;

use d3pack_base::{Error, Progress, Result, text};
use d3pack_packager::archive::Archive;
use d3pack_packager::inventory::Inventory;
use d3pack_packager::signature::{self, PublicKey};
use d3pack_packager::staging::Staging;
use d3pack_packager::verify::{self, COMPILED, Contents, Folder, Options, Report};
use d3pack_registry::entry::CheckLevel;
use d3pack_registry::{Entry, HubLocation};

use super::published::Published;

/// Where a bundle is.
#[derive(Clone, Debug)]
pub enum Place {
    Folder(PathBuf),
    Zip(PathBuf),
    Hub(HubLocation),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) | Self::Zip(path) => path.display().fmt(f),
            Self::Hub(location) => location.fmt(f),
        }
    }
}

/// The report, with the bundle's entry if that can be read.
type Verdict = (Report, Option<Entry>);

/// Checks a bundle, and with a `key` its signature first. A bad bundle gives a failed report, not an error.
pub fn verify(
    place: &Place,
    options: &Options,
    key: Option<&PublicKey>,
    progress: &dyn Progress,
) -> Result<Verdict> {
    match place {
        Place::Folder(folder) => signed(&Folder::open(folder)?, options, key, progress, || {
            Ok((verify::verify(folder, options, progress)?, Entry::read(folder).ok().map(|(entry, _)| entry)))
        }),
        Place::Zip(path) => {
            let archive = Archive::open(path)?;
            signed(&archive, options, key, progress, || verify_archive(&archive, options, progress))
        }
        Place::Hub(location) => {
            let published = Published::open(location, progress)?;
            let options = &Options { level: CheckLevel::None, ..options.clone() };
            signed(&published, options, key, progress, || verify_published(&published, options, progress))
        }
    }
}

/// The signature vouches for the entry, and `rest` holds the files to the entry.
fn signed(
    contents: &dyn Contents,
    options: &Options,
    key: Option<&PublicKey>,
    progress: &dyn Progress,
    rest: impl FnOnce() -> Result<Verdict>,
) -> Result<Verdict> {
    let Some(key) = key else { return rest() };
    let inventory = match Inventory::read(contents) {
        Ok(inventory) => inventory,
        Err(error) if error.kind() == d3pack_base::ErrorKind::Check => {
            let (mut report, entry) = verify::verify_listing(contents, options, progress)?;
            let finding = verify::Cause::Signature.finding(d3pack_registry::layout::SIGNATURE, error);
            report.step("signature", "there is no sound entry to hold it to", vec![finding], progress);
            return Ok((report, entry));
        }
        Err(error) => return Err(error),
    };
    let signature = signature_report(contents, &inventory, key, progress)?;
    let (mut report, entry) = if signature.passed {
        rest()?
    } else {
        let (mut report, entry) = verify::verify_listing(contents, options, progress)?;
        skip_rest(&mut report, "the signature must hold before a package is opened", progress);
        (report, entry)
    };
    report.passed &= signature.passed;
    report.steps.splice(0..0, signature.steps);
    report.findings.splice(0..0, signature.findings);
    if contents.paths().iter().any(|path| path.split('/').next().is_some_and(|top| top.ends_with(COMPILED))) {
        report.warnings.push(format!("no signature covers the {COMPILED} folders, which `D3Manager` loads"));
    }
    Ok((report, entry))
}

/// A report whose one step is the signature.
pub(super) fn signature_report(
    contents: &dyn Contents,
    inventory: &Inventory,
    key: &PublicKey,
    progress: &dyn Progress,
) -> Result<Report> {
    let mut report = Report::new(&inventory.entry.name, &inventory.entry.bundle_digest, CheckLevel::None);
    let finding = key.check(signature::read(contents)?.as_deref(), inventory);
    let detail = format!("key {}", text::short_hash(&key.fingerprint()));
    report.step("signature", detail, finding.into_iter().collect(), progress);
    Ok(report)
}

fn skip_rest(report: &mut Report, why: &str, progress: &dyn Progress) {
    report.skip("packages", why, progress);
    report.skip("answers", why, progress);
}

fn verify_archive(archive: &Archive, options: &Options, progress: &dyn Progress) -> Result<Verdict> {
    let (mut report, entry) = verify::verify_listing(archive, options, progress)?;
    if !report.passed {
        skip_rest(&mut report, "the files must be sound before they are unpacked", progress);
    } else if options.level == CheckLevel::None {
        skip_rest(&mut report, "a zip is only read in place at `--check none`", progress);
    } else {
        let temporary = std::env::temp_dir();
        let scratch = Staging::scratch(&temporary)?;
        let extracted = archive.extract(&Inventory::read(archive)?, &scratch.path(), progress);
        extracted.map_err(|error| match error.kind() {
            d3pack_base::ErrorKind::Environment => {
                error.with_hint("set TMPDIR to a folder with room, or use `--check none`")
            }
            _ => error,
        })?;
        progress.status(
            "Unpacked",
            &format!("a temporary copy in {}, to check the packages and run them", temporary.display()),
        );
        report = verify::verify(&scratch.path(), options, progress)?;
    }
    Ok((report, entry))
}

fn verify_published(published: &Published, options: &Options, progress: &dyn Progress) -> Result<Verdict> {
    let (mut report, entry) = verify::verify_listing(published, options, progress)?;
    let downloaded = published.downloaded();
    let trusted = published
        .files
        .iter()
        .filter(|(path, file)| file.sha256.is_some() && !downloaded.contains_key(*path));
    let trusted = text::count(trusted.count(), "large file");
    report.skip(
        "large files",
        format!("trusted the Hub's listed SHA-256 of {trusted}, without downloading them"),
        progress,
    );
    if !published.is_listed {
        report.skip("extra files", "the server gives no listing", progress);
    }
    skip_rest(
        &mut report,
        "they need the weights: `d3pack pull` the bundle, and verify the folder",
        progress,
    );
    Ok((report, entry))
}

impl Place {
    /// Refuses checks that cannot run here, which would otherwise seem to have passed.
    pub fn require_possible(&self, options: &Options) -> Result<()> {
        let runs_a_model =
            options.level == CheckLevel::Full || options.checkpoint.is_some() || options.tolerance.is_some();
        if matches!(self, Self::Hub(_)) && runs_a_model {
            return Err(Error::input(
                "`--check full`, `--checkpoint` and `--tolerance` need the weights, which stay on the Hub",
            )
            .with_hint(format!(
                "run `d3pack pull {}`, and verify the folder",
                text::shell_word(&self.to_string())
            )));
        }
        Ok(())
    }
}
