//! `d3pack verify`, wherever the bundle is kept.

use std::path::{Path, PathBuf};

use d3pack_base::{Error, ErrorKind, Progress, Result, files, text};
use d3pack_bundle::Cause;
use d3pack_bundle::{Contents, Folder};
use d3pack_packager::archive::Archive;
use d3pack_packager::destination::{self, Destinations};
use d3pack_packager::inventory::Inventory;
use d3pack_packager::keys::PublicKey;
use d3pack_packager::staging::Staging;
use d3pack_registry::format::{CheckLevel, Entry, Index};
use d3pack_registry::{HubLocation, layout};
use d3pack_terminal::Terminal;
use d3pack_terminal::check_flags::VerifyFlags;
use d3pack_verify::report::html;
use d3pack_verify::{Options, Report, UNPINNED, verify, verify_listing};

use crate::place::Place;
use crate::place::published::Published;
use crate::place::signature::signature_report;
use crate::place::subject::label;

#[derive(clap::Args)]
#[command(after_help = "BUNDLE is a folder, a zip, a registry index, or hf://OWNER/REPO[@REVISION][/FOLDER].

Examples:
  d3pack verify dist/d3-mini
  d3pack verify dist/d3-mini --check full --checkpoint checkpoints/d3-mini
  d3pack verify hf://acme/d3-coreml/d3-mini --key public.pem")]
pub struct Verify {
    #[command(flatten)]
    shared: VerifyFlags,
    /// Fail unless this key signed the bundle
    #[arg(long, value_name = "PUBLIC.pem")]
    key: Option<PathBuf>,
    /// Also write the findings and figures as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

impl Verify {
    pub fn run(mut self, terminal: &Terminal) -> Result<()> {
        let given = self.shared.bundle.clone();
        let options = self.shared.options(terminal)?;
        let key = self.key.as_deref().map(PublicKey::read).transpose()?;
        let Some(place) = locate(&given)? else {
            return self.check_index(&given, &options, key.as_ref(), terminal);
        };
        require_possible(&place, &options)?;
        Destinations::default()
            .reading(self.shared.inputs().chain(&self.key))
            .page(self.report.as_ref())
            .check()?;
        self.check(&place, &options, key.as_ref(), terminal)
    }

    fn check(
        &mut self,
        place: &Place,
        options: &Options,
        key: Option<&PublicKey>,
        terminal: &Terminal,
    ) -> Result<()> {
        self.shared.bundle = place.to_string().into();
        let (report, entry) = verify_at(place, options, key, terminal)?;
        self.report
            .iter()
            .try_for_each(|page| destination::write(page, &html::render(entry.as_ref(), &report)))?;
        self.shared.conclude(&report, terminal)
    }

    /// Checks every copy that the index knows, each against the index's digest, and fails at the end if any did.
    fn check_index(
        &mut self,
        path: &Path,
        options: &Options,
        key: Option<&PublicKey>,
        terminal: &Terminal,
    ) -> Result<()> {
        let index = Index::read(path)?;
        if self.report.is_some() {
            return Err(Error::input("`--report` is for one bundle, but an index was given")
                .with_hint("verify that bundle alone"));
        }
        let mut checked = 0;
        let mut failures = Vec::new();
        let is_asked =
            |digest: &String| options.expect_digest.as_ref().is_none_or(|expected| expected == digest);
        for item in index.bundles.iter().filter(|item| is_asked(&item.entry.bundle_digest)) {
            let name = label(&item.entry);
            // A checkout has the index without the folders, and then the published copies are the bundle.
            let (folder, gone) = match item.folder(path) {
                Some(folder) if !folder.exists() && !item.published.is_empty() => (None, Some(folder)),
                folder => (folder, None),
            };
            gone.iter().for_each(|folder| {
                terminal.status("Skipped", &format!("{name}: `{}` is not there", folder.display()))
            });
            let published = item.published.iter().map(|publication| Place::Hub(publication.location()));
            let places: Vec<_> = folder.map(Place::Folder).into_iter().chain(published).collect();
            if places.is_empty() {
                terminal.warn(&format!("skipped {name}: the index does not say where it is"));
            }
            let options =
                Options { expect_digest: Some(item.entry.bundle_digest.clone()), ..options.clone() };
            // The folder's digest is the published one's, so a deep check of it stands for every copy.
            let has_folder = matches!(places.first(), Some(Place::Folder(_)));
            for place in places {
                terminal.status("Verifying", &format!("{name} at {place}"));
                let possible = if has_folder { Ok(()) } else { require_possible(&place, &options) };
                failures.extend(possible.and_then(|()| self.check(&place, &options, key, terminal)).err());
                checked += 1;
            }
        }
        // A bundle that is wrong matters more than one that could not be reached.
        let Some(worst) = failures.iter().min_by_key(|error| error.kind().exit_status()) else {
            let message =
                format!("`{}` gives the place of no such bundle, so nothing was checked", path.display());
            let hint =
                "add one with `convert --registry` or `publish --registry`, and check any `--expect-digest`";
            return if checked == 0 { Err(Error::check(message).with_hint(hint)) } else { Ok(()) };
        };
        let message = format!(
            "{} of {checked} checked did not pass\n\n{}",
            failures.len(),
            text::join(&failures, "\n\n")
        );
        let error = match worst.kind() {
            ErrorKind::Environment => Error::environment(message),
            ErrorKind::Input => Error::input(message),
            _ => Error::check(message),
        };
        Err(error.with_hint(worst.hint().unwrap_or("verify each of them alone")))
    }
}

/// None for an index.
fn locate(given: &Path) -> Result<Option<Place>> {
    if let Some(location) = HubLocation::parse(&given.to_string_lossy())? {
        return Ok(Some(Place::Hub(location)));
    }
    if !given.is_file() {
        return Ok(Some(Place::Folder(given.into())));
    }
    if given.extension().is_none_or(|extension| extension != "json") {
        return Ok(Some(Place::Zip(given.into())));
    }
    let is_entry =
        given.ends_with(layout::ENTRY) && !Index::is_index(&files::read(given, files::MAX_JSON_BYTES)?);
    Ok(is_entry.then(|| Place::Folder(given.with_file_name("."))))
}

/// Refuses checks that cannot run here, which would otherwise seem to have passed.
fn require_possible(place: &Place, options: &Options) -> Result<()> {
    let runs_a_model =
        options.level == CheckLevel::Full || options.checkpoint.is_some() || options.tolerance.is_some();
    if matches!(place, Place::Hub(_)) && runs_a_model {
        return Err(Error::input(
            "`--check full`, `--checkpoint` and `--tolerance` need the weights, which stay on the Hub",
        )
        .with_hint(format!(
            "run `d3pack pull {}`, and verify the folder",
            text::shell_word(&place.to_string())
        )));
    }
    Ok(())
}

/// The report, with the bundle's entry if that can be read.
type Verdict = (Report, Option<Entry>);

/// Checks a bundle, and with a `key` its signature first. A bad bundle gives a failed report, not an error.
fn verify_at(
    place: &Place,
    options: &Options,
    key: Option<&PublicKey>,
    progress: &dyn Progress,
) -> Result<Verdict> {
    match place {
        Place::Folder(folder) => signed(&Folder::open(folder)?, options, key, progress, || {
            Ok((verify(folder, options, progress)?, Entry::read(folder).ok().map(|(entry, _)| entry)))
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

/// The signature vouches for the entry, and `rest` compares the files with the entry.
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
        Err(error) if error.kind() == ErrorKind::Check => {
            let (mut report, entry) = verify_listing(contents, options, progress)?;
            let finding = Cause::Signature.finding(layout::SIGNATURE, error);
            report.step("signature", "there is no sound entry to hold it to", vec![finding], progress);
            return Ok((report, entry));
        }
        Err(error) => return Err(error),
    };
    let signature = signature_report(key, contents, &inventory, progress)?;
    let (mut report, entry) = if signature.passed {
        rest()?
    } else {
        let (mut report, entry) = verify_listing(contents, options, progress)?;
        skip_rest(&mut report, "the signature must hold before a package is opened", progress);
        (report, entry)
    };
    report.trusted.retain(|what| what != UNPINNED);
    report.passed &= signature.passed;
    report.steps.splice(0..0, signature.steps);
    report.findings.splice(0..0, signature.findings);
    Ok((report, entry))
}

fn skip_rest(report: &mut Report, why: &str, progress: &dyn Progress) {
    report.skip("packages", why, progress);
    report.skip("answers", why, progress);
}

fn verify_archive(archive: &Archive, options: &Options, progress: &dyn Progress) -> Result<Verdict> {
    let (mut report, entry) = verify_listing(archive, options, progress)?;
    if !report.passed {
        skip_rest(&mut report, "the files must be sound before they are unpacked", progress);
    } else if options.level == CheckLevel::None {
        skip_rest(&mut report, "a zip is only read in place at `--check none`", progress);
    } else {
        let temporary = std::env::temp_dir();
        let scratch = Staging::scratch(&temporary)?;
        let extracted = archive.extract(&Inventory::read(archive)?, &scratch.path(), progress);
        extracted.map_err(|error| match error.kind() {
            ErrorKind::Environment => {
                error.with_hint("set TMPDIR to a folder with room, or use `--check none`")
            }
            _ => error,
        })?;
        progress.status(
            "Unpacked",
            &format!("a temporary copy in {}, to check the packages and run them", temporary.display()),
        );
        report = verify(&scratch.path(), options, progress)?;
    }
    Ok((report, entry))
}

fn verify_published(published: &Published, options: &Options, progress: &dyn Progress) -> Result<Verdict> {
    let (mut report, entry) = verify_listing(published, options, progress)?;
    let downloaded = published.downloaded();
    let trusted = published
        .files
        .iter()
        .filter(|(path, file)| file.sha256.is_some() && !downloaded.contains_key(*path));
    let trusted = text::count(trusted.count(), "large file");
    report.trusted.push(format!("the Hub's SHA-256 of {trusted}; `d3pack pull` hashes them"));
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
