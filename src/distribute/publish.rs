//! `d3pack publish`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, IoContext, Progress, Result, files, text};
use d3pack_hub::{Commit, CommitFile, CommitPlan, Hub, Settings};
use d3pack_packager::inventory::Inventory;
use d3pack_packager::parity::{REPORT_FILE, Tolerance};
use d3pack_packager::staging::Staging;
use d3pack_packager::verify::{self, Folder, Report};
use d3pack_packager::{card, signature};
use d3pack_registry::entry::CheckLevel;
use d3pack_registry::{Entry, HubLocation, Index, Publication, layout};

use super::repository::{Listed, Repository};

/// What to publish, and where.
#[derive(Clone, Debug)]
pub struct Release {
    pub bundles: Vec<PathBuf>,
    pub repo: String,
    /// One bundle's folder, or several bundles' parent; `.` is the root. By default each is named after its bundle.
    pub folder: Option<String>,
    pub branch: String,
    /// Whether a repository that has to be created is private.
    pub private: bool,
    /// The index to record the commit in.
    pub registry: Option<PathBuf>,
    /// Check and plan, but change nothing.
    pub dry_run: bool,
    /// Leave Core ML out of the checks.
    pub skip_device: bool,
}

/// A release that was made, or only planned.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Released {
    /// None for a dry run.
    pub commit: Option<String>,
    pub plan: CommitPlan,
    pub bytes_sent: u64,
    pub bundles: Vec<ReleasedBundle>,
}

/// One bundle of a release.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReleasedBundle {
    pub entry: Entry,
    /// At the commit, or for a dry run the branch.
    pub location: HubLocation,
    pub is_signed: bool,
    /// Whether Core ML itself has run it.
    pub ran_on_device: bool,
    /// What its drift was held to. None for a bundle of release 1.
    pub tolerance: Option<Tolerance>,
}

/// Publishes the bundles as one commit, once each is sound and has passed a `full` check.
pub fn publish(release: &Release, progress: &dyn Progress) -> Result<Released> {
    let opened = release.open_bundles()?;
    release.registry.iter().try_for_each(|index| Index::check_updatable(index))?;
    let settings = Settings::from_env()?;
    if settings.token.is_none() && !settings.offline && !release.dry_run {
        return Err(Error::input(format!("publishing to `{}` needs a token", release.repo))
            .with_hint("set HF_TOKEN to a token that may write to it"));
    }
    let hub = Hub::new(settings)?;
    let titles = opened.iter().map(|bundle| {
        format!(
            "{} ({})",
            bundle.inventory.folder_name(),
            text::short_hash(&bundle.inventory.entry.bundle_digest)
        )
    });
    let mut commit = Commit::new(&release.repo, format!("Publish {}", text::join(titles, ", ")), Vec::new());
    (commit.branch, commit.private) = (release.branch.clone(), release.private);
    let repository = Repository::read(&hub, &commit)?;
    commit.parent = repository.commit();
    for bundle in &opened {
        commit.keep.extend(repository.claim(&bundle.location.folder)?);
        commit.replace.push(bundle.location.folder.clone());
    }

    let (mut bundles, mut listed) = (Vec::new(), BTreeMap::new());
    for Opened { path, contents, inventory, location } in opened {
        let (ran_on_device, tolerance) = require_full_check(release, path, &contents, &inventory, progress)?;
        let files = signature::with_signature(&contents, &inventory)?;
        let is_signed = files.contains_key(layout::SIGNATURE);
        let file = |(name, digest): (String, _)| CommitFile {
            path: location.path_of(&name),
            local: path.join(name),
            digest,
        };
        commit.files.extend(files.into_iter().map(file));
        let licence = card::licence(&String::from_utf8_lossy(&inventory.read_file(&contents, layout::CARD)?));
        listed.insert(location.folder.clone(), Listed { entry: inventory.entry.clone(), licence });
        bundles.push(ReleasedBundle {
            entry: inventory.entry,
            location,
            is_signed,
            ran_on_device,
            tolerance,
        });
    }
    let scratch = Staging::scratch(&std::env::temp_dir())?;
    if let Some(card) = repository.card(listed)? {
        let local = scratch.path().join(layout::CARD);
        std::fs::write(&local, &card).writing(&local)?;
        commit.files.push(CommitFile {
            path: layout::CARD.into(),
            local,
            digest: FileDigest::of_bytes(card.as_bytes()),
        });
    }

    let plan = hub.plan_commit(&commit)?;
    // A repository that did not exist had no parent to guard it, and nobody has looked at what it holds.
    if plan.parent != commit.parent {
        return Err(Error::environment(format!(
            "another push has created `{}`; nothing was committed",
            release.repo
        ))
        .with_hint("look at what was pushed, then run it again"));
    }
    if release.private && !plan.private {
        return Err(Error::input(format!(
            "`{}` exists and is public, so nothing was uploaded",
            release.repo
        ))
        .with_hint("make it private in its settings, or leave out `--private`"));
    }
    if release.dry_run {
        return Ok(Released { commit: None, plan, bytes_sent: 0, bundles });
    }
    let committed = hub.commit(&commit, progress)?;
    bundles.iter_mut().for_each(|bundle| bundle.location.revision.clone_from(&committed.commit));
    if let Some(index) = &release.registry {
        record(index, &bundles)
            .map_err(|error| error.at(format_args!("commit {} was made", committed.commit)))?;
    }
    Ok(Released {
        commit: Some(committed.commit),
        plan: committed.plan,
        bytes_sent: committed.bytes_sent,
        bundles,
    })
}

struct Opened<'a> {
    path: &'a Path,
    contents: Folder,
    inventory: Inventory,
    location: HubLocation,
}

impl Release {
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
                let (first, second) = (other.path.display(), path.display());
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

/// Verifies the files, and runs the full check unless the conversion did. It tells whether Core ML has run the
/// bundle, and what its drift was held to.
fn require_full_check(
    release: &Release,
    path: &Path,
    contents: &Folder,
    inventory: &Inventory,
    progress: &dyn Progress,
) -> Result<(bool, Option<Tolerance>)> {
    let entry = &inventory.entry;
    let level = match entry.check.level {
        CheckLevel::Full => CheckLevel::None,
        _ if !entry.check.passed => CheckLevel::None,
        CheckLevel::Quick => CheckLevel::Full,
        CheckLevel::None => {
            return Err(Error::check(format!(
                "`{}` was converted with `--check none`, so it has no recorded answers for a full check",
                path.display()
            ))
            .with_hint("convert it again with `--check full`"));
        }
    };
    let what = if level == CheckLevel::Full {
        "its full check runs now"
    } else {
        "its full check ran when it was converted"
    };
    if entry.check.passed {
        progress.status("Verifying", &format!("{}: {what}", path.display()));
    }
    let report =
        verify::verify(path, &d3pack_host::verify::local_options(level, release.skip_device)?, progress)?;
    report.outcome(format!("nothing was published, as `{}`", path.display()))?;
    let recorded: Report = files::parse_json(&inventory.read_file(contents, REPORT_FILE)?, REPORT_FILE)?;
    Ok((report.passed_on_device() || recorded.passed_on_device(), report.tolerance))
}

fn record(index: &Path, bundles: &[ReleasedBundle]) -> Result<()> {
    Index::update(index, |index| {
        for bundle in bundles {
            let HubLocation { repo, revision, folder } = bundle.location.clone();
            index.record_publication(&bundle.entry, Publication { repo, revision, folder });
        }
    })
}
