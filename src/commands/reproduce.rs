//! `d3pack reproduce`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use d3pack_base::{Error, ErrorKind, Progress, Result, text};
use d3pack_bundle::{Contents, Folder};
use d3pack_checkpoint::Adapter;
use d3pack_converter::calibration::{BUILTIN, Calibrated, Requests};
use d3pack_converter::recipe;
use d3pack_graphs::GraphBuilder;
use d3pack_packager::staging::Staging;
use d3pack_packager::{BundleWriter, disk};
use d3pack_registry::format::{CheckLevel, Entry, FileRecord, Role, Tuning, bundle_digest};
use d3pack_registry::layout;
use d3pack_terminal::check_flags::{parse_digest, require_file_for};
use d3pack_terminal::flags::SheetFlags;
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_verify::{Options, verify_listing};
use serde::Serialize;
use serde_json::json;

use crate::conversion::rebuilt::Rebuilt;
use crate::conversion::{adapted, model_files, restoration};
use crate::place::Place;
use crate::place::subject::{Subject, label, subjects};
use crate::source::recorded::Recorded;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Reproduce {
    /// A bundle, its registry.json, an index, or hf://OWNER/REPO[@REVISION][/FOLDER]
    target: PathBuf,
    /// Only the index's bundles with this name or digest
    #[arg(long, value_name = "NAME_OR_DIGEST")]
    only: Option<String>,
    /// A local copy of the source; with several bundles, repeat it for those that were converted from a folder
    #[arg(long, value_name = "DIR")]
    checkpoint: Vec<PathBuf>,
    /// The adapter that it was converted with; with several bundles, repeat it for each of theirs
    #[arg(long, value_name = "DIR")]
    adapter: Vec<PathBuf>,
    /// The requests that it was calibrated on, unless they were the built-in ones; with several bundles, repeat it
    #[arg(long, value_name = "FILE|builtin")]
    calibrate: Vec<PathBuf>,
    #[command(flatten)]
    questions: SheetFlags,
    /// Stream the source's weights, and put none on disk
    #[arg(long)]
    no_cache: bool,
    /// Rebuild only the bundle with this digest, and fail if there is none
    #[arg(long, value_name = "SHA256")]
    expect_digest: Option<String>,
    /// Keep the rebuilt bundle in this new folder, if its model files are those of the entry
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print one line of JSON for each bundle
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "Examples:
  d3pack reproduce dist/d3-mini
  d3pack reproduce index.json --only d3-lite
  d3pack reproduce registry.json --expect-digest SHA256 --out dist/d3-mini
  d3pack reproduce hf://acme/d3-coreml@main/d3-mini --no-cache";

/// How a rebuild compares with a bundle.
#[derive(Clone, Debug, Serialize)]
struct Reproduction {
    name: String,
    reproduced: bool,
    /// As the entry states it.
    bundle_digest: String,
    rebuilt_digest: String,
    /// How many were rebuilt.
    model_files: usize,
    /// What no source gives. Null if everything was rebuilt.
    taken_as_given: Option<&'static str>,
    /// The folders and places on the Hub whose files were compared with the entry.
    places: Vec<String>,
    differences: Vec<Difference>,
    /// Where the rebuilt bundle was kept, if it was.
    out: Option<String>,
}

/// One file that is not as it should be.
#[derive(Clone, Debug, Serialize)]
struct Difference {
    file: String,
    /// Where a copy departs from the entry. Null when the entry departs from the rebuild.
    place: Option<String>,
    message: String,
    /// The first differing tensor, op or key, where the bundle's bytes are at hand.
    first_difference: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.iter().try_for_each(|place| write!(f, "{place}/"))?;
        write!(f, "{}\n    {}", self.file, self.message)?;
        self.first_difference.iter().try_for_each(|first| write!(f, "\n    first difference: {first}"))
    }
}

impl Reproduce {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let has_file = self.calibrate.iter().any(|path| path.as_os_str() != BUILTIN);
        require_file_for(&self.questions, has_file, "`--calibrate FILE`")?;
        let subjects = self.subjects()?;
        let mut failures = Vec::new();
        for subject in &subjects {
            terminal.status("Reproducing", &label(&subject.entry));
            let outcome = self.reproduce(subject, subjects.len() == 1, terminal);
            terminal.end();
            self.print(subject, &outcome)?;
            failures.extend(outcome.and_then(verdict).err().map(|error| error.at(label(&subject.entry))));
        }
        // A bundle that is wrong matters more than one that could not be checked.
        failures.sort_by_key(|error| error.kind() != ErrorKind::Check);
        let Some((worst, others)) = failures.split_first() else { return Ok(()) };
        for error in others {
            terminal::exit_code(Err(error.clone()));
        }
        Err(worst.clone())
    }

    fn subjects(&self) -> Result<Vec<Subject>> {
        let expected = self.expect_digest.as_deref().map(parse_digest).transpose()?;
        let mut subjects = subjects(&self.target, self.only.as_deref())?;
        let known = text::join(subjects.iter().map(|subject| &subject.entry.bundle_digest), ", ");
        if let Some(expected) = expected {
            subjects.retain(|subject| subject.entry.bundle_digest == expected);
            if subjects.is_empty() {
                return Err(Error::check(format!(
                    "`{}` has the digest {known}, not the expected {expected}",
                    self.target.display()
                ))
                .with_hint("check the revision and the folder; nothing was rebuilt"));
            }
        }
        if let Some(out) = &self.out {
            if subjects.len() > 1 {
                return Err(Error::input(format!(
                    "`--out` is for one bundle, but there are {}",
                    subjects.len()
                ))
                .with_hint("choose one with `--only` or `--expect-digest`"));
            }
            if out.read_dir().is_ok_and(|mut files| files.next().is_some()) {
                return Err(Error::input(format!("`{}` is not empty", out.display()))
                    .with_hint("give `--out` a new folder"));
            }
            Staging::check_destination(out, true)?;
        }
        Ok(subjects)
    }

    /// Converts the recorded source again. An error means that no comparison could be made.
    fn reproduce(&self, subject: &Subject, is_alone: bool, progress: &dyn Progress) -> Result<Reproduction> {
        let entry = &subject.entry;
        require_same_graphs(entry)?;
        let recipe = recipe::checked(entry.recipe.clone())
            .map_err(|error| error.at("the entry's recipe").with_hint("restore the entry from its origin"))?;
        let requests = self.calibration(entry, is_alone)?;
        let adapters = if is_alone || entry.source.adapter.is_some() { &self.adapter[..] } else { &[] };
        let adapter = Adapter::recorded(&entry.source, adapters, progress)?;
        let places = subject.places.iter().map(Place::open).collect::<Result<Vec<_>>>()?;
        let options =
            Options { expect_digest: Some(entry.bundle_digest.clone()), ..Options::new(CheckLevel::None) };
        let listed = places.iter().map(|place| Ok(verify_listing(&**place, &options, progress)?.0.findings));
        let findings = listed.collect::<Result<Vec<_>>>()?;
        let beside =
            subject.beside.as_deref().map(|folder| Box::new(Folder::unlisted(folder)) as Box<dyn Contents>);
        let copies = Vec::from_iter(places.iter().chain(&beside).map(AsRef::as_ref));
        // No source gives these again, since the bundle keeps none of the rows that they were fitted to.
        let readouts = entry.files.get(layout::TUNED).filter(|_| entry.tuning.is_some());
        let kept_readouts =
            readouts.filter(|_| self.out.is_some()).map(|record| restoration::readouts(record, &copies));
        let kept_readouts = kept_readouts.transpose()?;
        let builder = GraphBuilder::prepare(progress)?;

        let mut source = self.find_source(entry, is_alone, progress)?;
        let mut config = source.checkpoint.config().clone();
        config.model_name.clone_from(&entry.name);
        config.d3pack.tuned = entry.tuning.as_ref().map(Tuning::questions);
        let plan = adapted::plan(&config, &recipe, adapter.as_ref())?;
        source.checkpoint = source.checkpoint.with_recorded_adapter(adapter, progress)?;
        let staging = self.out.as_ref().map(|out| Staging::create(out, out.exists())).transpose()?;
        staging.iter().try_for_each(|staging| disk::require(&[(&staging.path(), entry.distinct_bytes())]))?;
        let writer =
            staging.as_ref().map_or_else(BundleWriter::hashing_only, |own| BundleWriter::new(&own.path()));
        let rebuilt = Rebuilt::new(&plan, &writer);
        let calibrated = requests
            .as_ref()
            .map(|requests| Calibrated::new(&plan, &source.checkpoint, requests, progress))
            .transpose()?;
        model_files::write(
            &plan,
            &source.checkpoint,
            calibrated.as_ref(),
            &mut source.digests,
            &builder,
            &rebuilt,
            progress,
        )?;
        let identity = source.checkpoint.identify(&source.digests)?;
        let mut records = writer.records();
        records.extend(readouts.map(|record| (layout::TUNED.into(), record.clone())));

        if let Some(requests) = requests.filter(|_| bundle_digest(&records) != bundle_digest(&entry.files))
            && let Some(departure) = requests.first_departure(&source.checkpoint)?
        {
            return Err(Error::input(format!(
                "it gives other bytes, and its calibration requests would now be read differently than an earlier d3pack read them; {departure}"
            ))
            .with_hint("convert it again; or use the d3pack that converted it"));
        }

        // The verdict does not depend on an explanation, so a copy that cannot be read only gives none.
        let explain = |file: &str, place: &dyn Contents| rebuilt.first_difference(file, place).ok().flatten();
        let mut differences = Vec::new();
        let mut explained = BTreeMap::new();
        for (file, message) in against_entry(entry, &records, &identity) {
            let hashes = [&entry.files, &records].map(|files| files.get(&file).map(|record| &record.sha256));
            // Every bucket has the same weight file, which need be read only once.
            let first = explained
                .entry(hashes)
                .or_insert_with(|| copies.iter().find_map(|place| explain(&file, *place)));
            differences.push(Difference { place: None, message, first_difference: first.clone(), file });
        }
        let is_true_entry = differences.is_empty();
        for (place, findings) in places.iter().zip(findings) {
            differences.extend(findings.into_iter().map(|finding| Difference {
                place: Some(place.location()),
                first_difference: explain(&finding.subject, &**place),
                file: finding.subject,
                message: finding.message,
            }));
        }
        let kept = staging.zip(self.out.as_ref()).filter(|_| is_true_entry);
        let out = kept.as_ref().map(|(_, out)| out.display().to_string());
        if let Some((staging, out)) = kept {
            kept_readouts.iter().try_for_each(|content| writer.add_bytes(layout::TUNED, content))?;
            // A check reads the source many times over, which streaming cannot serve.
            let options = Options::new(if self.no_cache { CheckLevel::None } else { entry.check.level });
            restoration::complete(
                entry,
                (&staging, writer),
                &source.checkpoint,
                &copies,
                &options,
                progress,
            )?;
            staging.commit()?;
            progress.status("Wrote", &out.display().to_string());
        }
        Ok(Reproduction {
            out,
            name: entry.name.clone(),
            reproduced: differences.is_empty(),
            bundle_digest: entry.bundle_digest.clone(),
            rebuilt_digest: bundle_digest(&records),
            model_files: records.len() - readouts.iter().count(),
            taken_as_given: entry.tuning.as_ref().map(|_| "the tuned readouts and temperatures"),
            places: places.iter().map(|place| place.location()).collect(),
            differences,
        })
    }

    fn calibration(&self, entry: &Entry, is_alone: bool) -> Result<Option<Requests>> {
        match &entry.recipe.calibration {
            None if is_alone && !self.calibrate.is_empty() => {
                Err(Error::input("it was not calibrated").with_hint("leave out `--calibrate`"))
            }
            record => record
                .as_ref()
                .map(|record| Requests::recorded(record, &self.calibrate, self.questions.read()?.as_ref()))
                .transpose(),
        }
    }

    /// Among several bundles, `--checkpoint` serves only those whose source can come from nowhere else.
    fn find_source(&self, entry: &Entry, is_alone: bool, progress: &dyn Progress) -> Result<Recorded> {
        match (&self.checkpoint[..], entry.source.location()) {
            (folders @ [_, ..], _) if is_alone => Recorded::among(folders, entry, progress),
            (_, Some(_)) if self.no_cache && entry.recipe.calibration.is_some() => Err(Error::input(
                "it is calibrated, and that runs the source, whose weights must then be on disk",
            )
            .with_hint("leave out `--no-cache`")),
            (_, Some(location)) => Recorded::on_hub(&location, entry, self.no_cache, progress),
            (folders, None) => match (Recorded::demo(entry)?, folders) {
                (Some(demo), _) => Ok(demo),
                (None, [_, ..]) => Recorded::among(folders, entry, progress),
                (None, []) => {
                    let identity = text::short_hash(entry.source.base_sha256());
                    Err(Error::input(format!("the source was a local folder, with the identity {identity}"))
                        .with_hint("name that folder with `--checkpoint DIR`"))
                }
            },
        }
    }

    fn print(&self, Subject { entry, .. }: &Subject, outcome: &Result<Reproduction>) -> Result<()> {
        match outcome {
            Ok(found) if self.json => terminal::print_json_line(found),
            Err(error) if self.json => terminal::print_json_line(&json!({
                "name": entry.name,
                "reproduced": false,
                "bundle_digest": entry.bundle_digest,
                "error": error.to_string(),
            })),
            Ok(found) if found.reproduced => {
                let places = match &found.places[..] {
                    [] => "the entry; no copy of the bundle was checked".into(),
                    places => format!("the entry and {}", places.join(" and ")),
                };
                let given = found
                    .taken_as_given
                    .map(|what| format!("; {what} are taken as given"))
                    .unwrap_or_default();
                let files = text::count(found.model_files, "model file");
                terminal::print(&format!(
                    "{} reproduces as {}: {files} match {places}{given}",
                    found.name, found.bundle_digest
                ))
            }
            _ => Ok(()),
        }
    }
}

fn verdict(found: Reproduction) -> Result<()> {
    if found.reproduced {
        return Ok(());
    }
    let hint = if found.rebuilt_digest == found.bundle_digest {
        "the source gives the recorded digest, so restore the files above, or convert it again"
    } else {
        "this is not what its recorded source converts to; convert it again, and replace it"
    };
    let count = text::count(found.differences.len(), "difference");
    let list = text::join(&found.differences, "\n  ");
    Err(Error::check(format!("it does not reproduce ({count})\n\n  {list}")).with_hint(hint))
}

fn require_same_graphs(entry: &Entry) -> Result<()> {
    let recorded = entry.recipe.graph_version;
    let release = &entry.toolchain.d3pack;
    let own = recipe::graph_version(entry.recipe.layout);
    if recorded == own {
        return Ok(());
    }
    Err(Error::input(format!("the entry has graph version {recorded}, but this release writes {own}"))
        .with_hint(format!("reproduce it with d3pack {release}, which converted it")))
}

/// Each file that the entry records otherwise than it was rebuilt, and how.
fn against_entry(
    entry: &Entry,
    rebuilt: &BTreeMap<String, FileRecord>,
    identity: &str,
) -> Vec<(String, String)> {
    let describe = |record: Option<&FileRecord>| {
        record.map_or("no such file".into(), |record| {
            format!("{} bytes with SHA-256 {}", record.bytes, text::short_hash(&record.sha256))
        })
    };
    let listed =
        entry.files.iter().filter(|(path, record)| [record.role, Role::of(path)].contains(&Role::Model));
    let paths: BTreeSet<_> = listed.map(|(path, _)| path).chain(rebuilt.keys()).collect();
    let differing = paths.into_iter().filter(|&path| entry.files.get(path) != rebuilt.get(path));
    let mut faults: Vec<_> = differing
        .map(|path| {
            let [recorded, rebuilt] = [&entry.files, rebuilt].map(|files| describe(files.get(path)));
            (path.clone(), format!("the entry has {recorded}, but the rebuild has {rebuilt}"))
        })
        .collect();
    let digest = bundle_digest(&entry.files);
    let merged = entry.source.identity_with(identity.into());
    let base = entry.source.adapter.as_ref().map(|adapter| ("base_sha256", &adapter.base_sha256, identity));
    let claims = [
        ("bundle_digest", &entry.bundle_digest, &*digest),
        ("model_sha256", &entry.source.model_sha256, &merged),
    ];
    for (key, stated, found) in claims.into_iter().chain(base) {
        if stated != found {
            faults.push((layout::ENTRY.into(), format!("`{key}` is {stated}, but the files give {found}")));
        }
    }
    faults
}
