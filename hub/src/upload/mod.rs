//! Publishing files as one commit.

mod api;
mod lfs;
mod local;
mod plan;
mod push;
mod send;

use std::path::PathBuf;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Fault, Progress, Result, Silent};

use crate::Hub;
use crate::download::Meter;
use crate::listing::Listing;
use crate::remote::Remote;
use crate::wait::Waiter;
use api::Api;
use lfs::Uploader;
use plan::{Base, Changes, Transfer};

const DEFAULT_BRANCH: &str = "main";
const RERUN_HINT: &str = "check the network and run it again; finished uploads are not sent twice";

/// What a branch should hold after one commit.
#[derive(Clone, Debug)]
pub struct Commit {
    /// `OWNER/NAME`. It is created if it does not exist.
    pub repo: String,
    /// It is started from `main` if it does not exist.
    pub branch: String,
    /// Creates the repository as private, and refuses one that is public. An existing one stays as it is.
    pub private: bool,
    /// The commit's title.
    pub summary: String,
    /// The files to publish.
    pub files: Vec<CommitFile>,
    /// Folders in which any file that is not in `files` is deleted. `""` is the whole repository.
    pub replace: Vec<String>,
    /// Files and folders that are never deleted. The root's `.gitattributes` is always one.
    pub keep: Vec<String>,
    /// The full hash that the branch must still be at, for files that were worked out from it.
    pub parent: Option<String>,
}

/// One file of a [`Commit`].
#[derive(Clone, Debug)]
pub struct CommitFile {
    /// Its path in the repository.
    pub path: String,
    /// Where it is on disk.
    pub local: PathBuf,
    /// What it must hold.
    pub digest: FileDigest,
}

/// What a [`Commit`] changes. Each list holds repository paths, sorted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommitPlan {
    /// Without a token, a private repository counts as absent.
    pub repo_exists: bool,
    /// False when the branch has to be started.
    pub branch_exists: bool,
    /// Whether the repository is, or is to be, private.
    pub private: bool,
    /// The commit to build on, unless the repository has to be created.
    pub parent: Option<String>,
    /// Files that the parent lacks.
    pub added: Vec<String>,
    /// Files that the parent has with other content.
    pub changed: Vec<String>,
    /// Files that the parent has already.
    pub unchanged: Vec<String>,
    /// Files of the parent that go.
    pub deleted: Vec<String>,
    /// An estimate: the Hub may hold content from an interrupted run, and takes small files once per path.
    pub bytes_to_send: u64,
}

/// A commit that is on the Hub and whose listing was checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// The full hash of the commit that holds the files. It is the parent if nothing had to change.
    pub commit: String,
    /// That commit's page.
    pub url: String,
    /// What was done, from the state that the Hub was in before.
    pub plan: CommitPlan,
    /// The content that was uploaded, not counting retries.
    pub bytes_sent: u64,
}

impl Commit {
    /// Adds `files` to `main` and deletes nothing.
    pub fn new(repo: impl Into<String>, summary: impl Into<String>, files: Vec<CommitFile>) -> Self {
        Self {
            repo: repo.into(),
            branch: DEFAULT_BRANCH.into(),
            private: false,
            summary: summary.into(),
            files,
            replace: Vec::new(),
            keep: Vec::new(),
            parent: None,
        }
    }

    /// Its plan for a repository that does not exist yet, which needs no Hub.
    pub fn plan_from_nothing(&self) -> Result<CommitPlan> {
        plan::check(self)?;
        let base =
            Base { parent: None, branch_exists: false, private: self.private, listing: Listing::new() };
        let changes = Changes::between(self, &base.listing)?;
        Ok(changes.plan(&base, &Transfer { large: changes.to_send().collect(), inline: Vec::new() }))
    }
}

impl CommitPlan {
    /// Whether there is nothing to commit.
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.changed.is_empty() && self.deleted.is_empty()
    }
}

impl Hub {
    /// Works out what [`Self::commit`] would do, changing nothing on the Hub.
    pub fn plan_commit(&self, commit: &Commit) -> Result<CommitPlan> {
        let remote = self.remote_for(commit)?;
        let api = Api { remote: &remote, waiter: &Waiter::new(&Silent) };
        let base = api.base(commit)?;
        let changes = Changes::between(commit, &base.listing)?;
        // Only a writer may ask how files would be stored, and only of a repository that exists.
        let transfer = match &base.parent {
            Some(_) if remote.http.has_token() => {
                api.preupload(if base.branch_exists { &commit.branch } else { DEFAULT_BRANCH }, &changes)?
            }
            _ => Transfer { large: changes.to_send().collect(), inline: Vec::new() },
        };
        Ok(changes.plan(&base, &transfer))
    }

    /// Has the Hub judge the front matter of the root's card, which it would otherwise do after the uploads.
    pub fn validate_card(&self, commit: &Commit, card: &str) -> Result<()> {
        Api { remote: &self.remote_for(commit)?, waiter: &Waiter::new(&Silent) }.validate_card(card)
    }

    /// Uploads what the Hub lacks, makes one commit if anything changed, and checks the published listing.
    ///
    /// Whatever is sent is held to its digest on the way. Content that the Hub already has under that digest
    /// is not read again, so a rerun resumes. The call begins and ends its own bar on `progress`.
    pub fn commit(&self, commit: &Commit, progress: &dyn Progress) -> Result<Committed> {
        let remote = self.remote_for(commit)?;
        if !remote.http.has_token() {
            return Err(Error::input(format!("publishing to `{}` needs a token", commit.repo))
                .with_hint("set HF_TOKEN to a token that may write to it"));
        }
        let api = Api { remote: &remote, waiter: &Waiter::new(progress) };
        let found = api.base(commit)?;
        let repo_exists = found.parent.is_some();
        let branch_exists = found.branch_exists;
        let (parent, base) = api.establish(commit, found)?;
        let changes = Changes::between(commit, &base.listing)?;
        let transfer = api.preupload(&commit.branch, &changes)?;
        let plan = CommitPlan { repo_exists, branch_exists, ..changes.plan(&base, &transfer) };
        let (hash, bytes_sent) = if plan.is_empty() {
            (parent, 0)
        } else {
            publish(&api, commit, &parent, &changes.deleted, &transfer)?
        };
        let url = remote.http.url(commit.repo.split('/').chain(["commit", &hash])).into();
        Ok(Committed { commit: hash, url, plan, bytes_sent })
    }

    fn remote_for(&self, commit: &Commit) -> Result<Remote> {
        plan::check(commit)?;
        self.remote(&commit.repo).ok_or_else(|| {
            Error::environment(format!("cannot publish to `{}`: offline mode is on", commit.repo))
                .with_hint("unset HF_HUB_OFFLINE")
                .because(Fault::Unreachable)
        })
    }
}

/// Returns the new commit and the bytes sent.
fn publish(
    api: &Api,
    commit: &Commit,
    parent: &str,
    deleted: &[String],
    transfer: &Transfer,
) -> Result<(String, u64)> {
    // Written first, so that a small file that has changed is found before the long part.
    let mut records = push::Records::write(&commit.summary, parent, deleted, transfer)?;
    let uploader = Uploader { api, branch: &commit.branch };
    let missing = uploader.missing(&transfer.objects())?;
    let inline_bytes = transfer.inline_bytes();
    let bytes = inline_bytes + missing.iter().map(|object| object.file.digest.bytes).sum::<u64>();

    let progress = api.waiter.progress;
    progress.begin("Uploading", bytes);
    let hash = (missing.into_iter().try_for_each(|object| uploader.upload(object)))
        .and_then(|()| records.push(api, commit, parent, &Meter::new(progress, inline_bytes)));
    progress.end();
    let hash = hash?;
    push::check_published(api, commit, &hash)
        .map_err(|error| error.at(format_args!("commit {hash} was made")))?;
    Ok((hash, bytes))
}
