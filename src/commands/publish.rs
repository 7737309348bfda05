//! `d3pack publish`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Fault, IoContext, Progress, Result, files, text};
use d3pack_bundle::Folder;
use d3pack_graphs::python::{Installation, upload_packages};
use d3pack_hub::{Base, Commit, CommitPlan, Hub, LocalFile, Publisher, Python, Settings};
use d3pack_packager::destination::Destinations;
use d3pack_packager::inventory::Inventory;
use d3pack_packager::staging::Staging;
use d3pack_packager::{card, signature};
use d3pack_registry::format::{CheckLevel, Entry, Index, Publication};
use d3pack_registry::{HubLocation, layout};
use d3pack_terminal::check_flags::DeviceFlags;
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_verify::parity::Reference;
use d3pack_verify::report::Tolerance;
use d3pack_verify::{check_history, verify};
use serde_json::{Value, json};

use crate::place::repository::{Listed, Repository};
use crate::place::visibility::users_own;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  d3pack publish dist/d3-mini --repo acme/d3-coreml --dry-run
  d3pack publish dist/d3-lite dist/d3-mini --repo acme/d3-coreml --registry index.json")]
pub struct Publish {
    /// The bundles' folders
    #[arg(required = true, value_name = "BUNDLE")]
    bundles: Vec<PathBuf>,
    /// The repository, which is created if need be
    #[arg(long, value_name = "OWNER/NAME")]
    repo: String,
    /// The bundle's folder there, or with several bundles their parent; `.` is the root [default: its name]
    #[arg(long)]
    folder: Option<String>,
    /// The branch, which is started from main if need be
    #[arg(long, default_value = "main")]
    branch: String,
    /// Create the repository as private, and refuse one that is public [default: if a bundle holds anything of your own,
    /// such as a local checkpoint, a private source, an adapter or your calibration]
    #[arg(long)]
    private: bool,
    /// Let anyone download the bundles, whatever they hold. A repository that is private stays so
    #[arg(long, conflicts_with = "private")]
    public: bool,
    /// Record the commit in this index
    #[arg(long, value_name = "INDEX.json")]
    registry: Option<PathBuf>,
    /// Check the bundles and print the plan, but change nothing; it also works offline
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    device: DeviceFlags,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Publish {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let released = publish(&self, terminal)?;
        for bundle in &released.bundles {
            if let Some(caveat) = bundle.tolerance.and_then(Tolerance::caveat) {
                terminal
                    .warn(&format!("{} was converted with a limit on drift of {caveat}", bundle.entry.name));
            }
        }
        if self.json {
            terminal::print_json_line(&as_json(&released))
        } else {
            terminal::print(&describe(&released))
        }
    }
}

/// A release that was made, or only planned.
#[derive(Clone, Debug)]
struct Released {
    /// None for a dry run.
    commit: Option<String>,
    plan: CommitPlan,
    /// Whether the plan is against what the Hub holds. An offline dry run's is not.
    is_online: bool,
    bytes_sent: u64,
    bundles: Vec<ReleasedBundle>,
}

/// One bundle of a release.
#[derive(Clone, Debug)]
struct ReleasedBundle {
    entry: Entry,
    /// At the commit, or for a dry run the branch.
    location: HubLocation,
    is_signed: bool,
    /// Those of its record, which are all that its full check could ask.
    questions: usize,
    /// Whether Core ML itself has run it.
    ran_on_device: bool,
    /// What its drift was compared with. None for a record of format 1 that has no tolerance.
    tolerance: Option<Tolerance>,
}

/// Publishes the bundles as one commit, once each is sound and has passed a `full` check.
fn publish(release: &Publish, progress: &dyn Progress) -> Result<Released> {
    let opened = release.open_bundles()?;
    Destinations::default().reading(&release.bundles).index(release.registry.as_ref()).check()?;
    let settings = Settings::from_env()?;
    let mut publisher =
        Publisher::new(settings.clone(), &release.repo, &release.branch, find_python, progress)?;
    if !release.dry_run {
        publisher.require_token()?;
    }
    let (repository, is_online) = match Repository::read(&mut publisher, &release.repo, &release.branch) {
        Err(error) if release.dry_run && error.fault() == Some(&Fault::Unreachable) => {
            progress.caution(&format!(
                "the plan is for a new repository, and the card is not validated ({error})"
            ));
            (Repository::absent(&release.repo, &release.branch), false)
        }
        read => (read?, true),
    };
    let anonymous = Hub::new(Settings { token: None, ..settings })?;
    let private = release.must_be_private(&opened, &repository, is_online.then_some(&anonymous), progress)?;
    // The repository is read before the checks, which may outlast a token.
    let scratch = Staging::scratch(&std::env::temp_dir())?;
    let (commit, root_card) = assemble(&opened, &repository, &scratch.path())?;
    let commit = Commit { private, ..commit };
    // This refuses paths that no repository could take, before any time goes into checks.
    let from_nothing = commit.plan(&Base::default())?;
    let check = |bundle| require_full_check(release, bundle, &commit, progress);
    let mut bundles = opened.into_iter().map(check).collect::<Result<Vec<_>>>()?;
    if let Some(card) = root_card.filter(|_| is_online) {
        publisher.validate_card(&card)?;
    }
    if release.dry_run {
        let plan = if is_online { publisher.plan(&commit)? } else { from_nothing };
        return Ok(Released { commit: None, plan, is_online, bytes_sent: 0, bundles });
    }
    let committed = publisher.commit(&commit)?;
    bundles.iter_mut().for_each(|bundle| bundle.location.revision.clone_from(&committed.commit));
    if let Some(index) = &release.registry {
        record(index, &bundles)
            .map_err(|error| error.at(format_args!("commit {} was made", committed.commit)))?;
    }
    Ok(Released {
        commit: Some(committed.commit),
        plan: committed.plan,
        is_online,
        bytes_sent: committed.bytes_sent,
        bundles,
    })
}

fn find_python(progress: &dyn Progress) -> Result<Python> {
    Ok(Python { program: Installation::current().program.clone(), packages: upload_packages(progress)? })
}

/// The commit of the bundles, and the card that it gives the root, if any. What d3pack adds is written in `scratch`.
fn assemble(opened: &[Opened], repository: &Repository, scratch: &Path) -> Result<(Commit, Option<String>)> {
    let title = |Opened { inventory, .. }: &Opened| {
        format!("{} ({})", inventory.folder_name(), text::short_hash(&inventory.entry.bundle_digest))
    };
    let summary = format!("Publish {}", text::join(opened.iter().map(title), ", "));
    let mut commit = Commit { summary, parent: repository.commit(), ..Commit::default() };
    let mut listed = BTreeMap::new();
    let mut generated = Vec::new();
    let mut root_card = None;
    for Opened { path, contents, inventory, location } in opened {
        commit.replaced.extend(repository.claim(&location.folder)?);
        for (name, digest) in signature::with_signature(contents, inventory)? {
            commit.files.insert(location.path_of(&name), LocalFile { path: path.join(name), digest });
        }
        let card = String::from_utf8_lossy(&inventory.read_file(contents, layout::CARD)?).into_owned();
        let licence = card::licence(&card);
        root_card = root_card.or(location.folder.is_empty().then_some(card));
        generated.push(repository.attributes(location)?);
        listed.insert(location.folder.clone(), Listed { entry: inventory.entry.clone(), licence });
    }
    let list = repository.card(listed)?;
    generated.extend(list.clone().map(|list| (layout::CARD.into(), list)));
    for (number, (name, content)) in generated.into_iter().enumerate() {
        let path = scratch.join(number.to_string());
        std::fs::write(&path, &content).writing(&path)?;
        commit.files.insert(name, LocalFile { path, digest: FileDigest::of_bytes(content.as_bytes()) });
    }
    Ok((commit, root_card.or(list)))
}

struct Opened<'a> {
    path: &'a Path,
    contents: Folder,
    inventory: Inventory,
    location: HubLocation,
}

impl Publish {
    /// Says why if so, and then refuses a public repository. `anonymous` has no token, and is None when offline.
    fn must_be_private(
        &self,
        opened: &[Opened],
        repository: &Repository,
        anonymous: Option<&Hub>,
        progress: &dyn Progress,
    ) -> Result<bool> {
        let Some(reason) = self.reason_for_privacy(opened, anonymous) else { return Ok(false) };
        if repository.is_public {
            let other_way = if self.private { "leave out `--private`" } else { "pass `--public`" };
            return Err(Error::input(format!(
                "`{}` is public, and {reason}, so nothing was uploaded",
                self.repo
            ))
            .with_hint(format!(
                "name a new or a private repository; or, to let anyone download it, {other_way}"
            )));
        }
        progress.status("Private", &reason);
        Ok(true)
    }

    fn reason_for_privacy(&self, opened: &[Opened], anonymous: Option<&Hub>) -> Option<String> {
        if self.private || self.public {
            return self.private.then(|| "`--private` was given".into());
        }
        opened.iter().find_map(|Opened { path, inventory, .. }| {
            users_own(&inventory.entry, anonymous).map(|what| format!("`{}` {what}", path.display()))
        })
    }

    fn open_bundles(&self) -> Result<Vec<Opened<'_>>> {
        let given = self.folder.as_deref().map(|folder| folder.trim_start_matches("./").trim_matches('/'));
        let given = given.map(|folder| if folder == "." { "" } else { folder });
        if let Some(folder) = given.filter(|folder| !folder.is_empty() && !files::is_contained(folder)) {
            return Err(Error::input(format!(
                "`--folder` is {folder:?}, which is not a path inside the repository"
            ))
            .with_hint("give one such as `v2/d3-mini`, or `.` for the root"));
        }
        let mut opened: Vec<Opened> = Vec::new();
        for path in &self.bundles {
            let contents = Folder::open(path)?;
            let inventory = Inventory::read(&contents)?;
            let folder = given.unwrap_or_default().into();
            let mut location = HubLocation { repo: self.repo.clone(), revision: self.branch.clone(), folder };
            if given.is_none() || self.bundles.len() > 1 {
                location.folder = location.path_of(&inventory.folder_name());
            }
            if let Some(other) = opened.iter().find(|other| other.location == location) {
                let first = other.path.display();
                let second = path.display();
                return Err(Error::input(format!(
                    "`{first}` and `{second}` would both go in `{}`",
                    location.folder
                ))
                .with_hint("publish them one at a time, each with its own `--folder`"));
            }
            opened.push(Opened { path, contents, inventory, location });
        }
        Ok(opened)
    }
}

/// Verifies the files, and runs the full check unless this machine has.
fn require_full_check(
    release: &Publish,
    Opened { path, inventory, location, .. }: Opened,
    commit: &Commit,
    progress: &dyn Progress,
) -> Result<ReleasedBundle> {
    let entry = inventory.entry;
    if entry.check.passed && entry.check.level == CheckLevel::None {
        return Err(Error::check(format!(
            "`{}` was converted with `--check none`, so it has no recorded answers for a full check",
            path.display()
        ))
        .with_hint("convert it again with `--check full`"));
    }
    let earlier = check_history::full_check(&entry);
    let level = if entry.check.passed && earlier.is_none() { CheckLevel::Full } else { CheckLevel::None };
    if entry.check.passed {
        let when = if earlier.is_none() { "runs now" } else { "has passed on this machine" };
        progress.status("Verifying", &format!("{}: its full check {when}", path.display()));
    }
    let report = verify(path, &release.device.options(level)?, progress)?;
    report.outcome(format!("nothing was published, as `{}`", path.display()))?;
    check_history::record(&entry, &report);
    Ok(ReleasedBundle {
        entry,
        is_signed: commit.files.contains_key(&location.path_of(layout::SIGNATURE)),
        location,
        questions: Reference::read(path)?.answers.len(),
        ran_on_device: report.passed_on_device() || earlier == Some(true),
        tolerance: report.tolerance,
    })
}

fn record(index: &Path, bundles: &[ReleasedBundle]) -> Result<()> {
    Index::update(index, |index| {
        for bundle in bundles {
            let HubLocation { repo, revision, folder } = bundle.location.clone();
            index.record_publication(&bundle.entry, Publication { repo, revision, folder });
        }
    })
}

fn as_json(released: &Released) -> Value {
    let bundle = |bundle: &ReleasedBundle| {
        json!({
            "name": bundle.entry.name,
            "bundle_digest": bundle.entry.bundle_digest,
            "location": bundle.location.to_string(),
            "signed": bundle.is_signed,
            "questions_checked": bundle.questions,
            "ran_on_core_ml": bundle.ran_on_device,
            "tolerance": bundle.tolerance,
        })
    };
    let plan = &released.plan;
    json!({
        "commit": released.commit,
        "parent": plan.parent,
        "private": plan.private,
        "offline": !released.is_online,
        "bundles": released.bundles.iter().map(bundle).collect::<Vec<_>>(),
        "added": plan.added,
        "changed": plan.changed,
        "deleted": plan.deleted,
        "bytes_to_send": plan.bytes_to_send,
        "bytes_sent": released.bytes_sent,
    })
}

fn describe(released: &Released) -> String {
    let plan = &released.plan;
    let visibility = if plan.private { "private" } else { "public" };
    let repository =
        format!("{} {visibility} repository", if plan.parent.is_some() { "the" } else { "a new" });
    let mut lines = vec![
        match &released.commit {
            None => format!(
                "Would send about {} to {repository}; nothing was changed",
                text::size(plan.bytes_to_send)
            ),
            Some(commit) if plan.is_empty() => {
                format!("Already published at commit {commit}; nothing was sent")
            }
            Some(commit) => format!(
                "Published commit {commit}, sending {} to {repository}",
                text::size(released.bytes_sent)
            ),
        },
        format!(
            "  files     {} added, {} changed, {} deleted, {} unchanged",
            plan.added.len(),
            plan.changed.len(),
            plan.deleted.len(),
            plan.unchanged.len()
        ),
    ];
    lines.extend(plan.deleted.iter().map(|path| format!("  deleted   {path}")));
    for ReleasedBundle { entry, location, is_signed, questions, ran_on_device, tolerance } in
        &released.bundles
    {
        lines.push(format!(
            "\n  bundle    {location}\n  digest    {}\n  checks    passed `full` on {questions} recorded questions; Core ML itself has {}run it; {}signed",
            entry.bundle_digest,
            if *ran_on_device { "" } else { "not " },
            if *is_signed { "" } else { "not " },
        ));
        lines.extend(tolerance.and_then(Tolerance::caveat).map(|caveat| format!("  limit     {caveat}")));
    }
    lines.join("\n")
}
