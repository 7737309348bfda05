//! The arguments of `d3pack verify`, beyond those of `d3run verify`.

use std::path::{Path, PathBuf};

use d3pack_base::{Error, ErrorKind, Progress, Result, files, text};
use d3pack_host::terminal::Terminal;
use d3pack_packager::signature::PublicKey;
use d3pack_packager::verify::Options;
use d3pack_registry::{HubLocation, Index, layout};

use crate::distribute::{Place, verify};
use crate::study::html;

#[derive(clap::Args)]
#[command(after_help = "BUNDLE is a folder, a zip, a registry index, or hf://OWNER/REPO[@REVISION][/FOLDER].

Examples:
  d3pack verify dist/d3-mini
  d3pack verify dist/d3-mini --check full --checkpoint checkpoints/d3-mini
  d3pack verify hf://acme/d3-coreml/d3-mini --key public.pem")]
// The flattened arguments have the same name, and clap names a group after each struct.
#[group(skip)]
pub struct Verify {
    #[command(flatten)]
    shared: d3pack_host::verify::Verify,
    /// Fail unless this key signed the bundle
    #[arg(long, value_name = "PUBLIC.pem")]
    key: Option<PathBuf>,
    /// Also write the findings and figures as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

impl Verify {
    pub fn run(mut self, terminal: &Terminal) -> Result<()> {
        let (given, options) = (self.shared.bundle.clone(), self.shared.options()?);
        let key = self.key.as_deref().map(PublicKey::read).transpose()?;
        let Some(place) = locate(&given)? else {
            return self.check_index(&given, &options, key.as_ref(), terminal);
        };
        place.require_possible(&options)?;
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
        self.report.iter().try_for_each(|page| html::check_destination(page, &self.shared.bundle))?;
        let (report, entry) = verify(place, options, key, terminal)?;
        self.report.iter().try_for_each(|page| html::write(page, entry.as_ref(), &report))?;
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
        let (mut checked, mut failures) = (0, Vec::new());
        let is_asked =
            |digest: &String| options.expect_digest.as_ref().is_none_or(|expected| expected == digest);
        for item in index.bundles.iter().filter(|item| is_asked(&item.entry.bundle_digest)) {
            let name = format!("{} ({})", item.entry.name, text::short_hash(&item.entry.bundle_digest));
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
                let possible = if has_folder { Ok(()) } else { place.require_possible(&options) };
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
