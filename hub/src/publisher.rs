//! Publishing files as one commit. The official client does all the writing.
//!
//! The rest is here because `huggingface_hub` 2.8.0 uploads each path and not each content, leaves out ignored files
//! without a word, never repeats a failed commit, and does not look at the listing afterwards.

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, ErrorKind, Fault, Progress, Result, Silent, files};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::base::{Base, DEFAULT_BRANCH};
use crate::client::{Client, Python};
use crate::commit::{Commit, CommitPlan, some_of};
use crate::meter::Meter;
use crate::names;
use crate::remote::Remote;
use crate::retry::Retries;
use crate::setback::Setback;
use crate::settings::Settings;
use crate::snapshot::Hub;
use crate::wait::Waiter;

/// The Hub's answer to a commit whose parent is no longer the head.
const PRECONDITION_FAILED: u16 = 412;

/// Writes to one branch of a repository.
pub struct Publisher<'a> {
    repo: &'a str,
    branch: &'a str,
    settings: Settings,
    hub: Hub,
    find_python: fn(&dyn Progress) -> Result<Python>,
    /// Started when first needed.
    client: Option<Client>,
    progress: &'a dyn Progress,
}

/// A commit that is on the Hub and whose listing was checked.
#[derive(Clone, Debug)]
pub struct Committed {
    /// The full hash of the commit that holds the files. It is the parent if nothing had to change.
    pub commit: String,
    /// What was done, from the state that the Hub was in before.
    pub plan: CommitPlan,
    /// The content that the client took, not counting retries. Xet may have sent less of it.
    pub bytes_sent: u64,
}

impl<'a> Publisher<'a> {
    /// Checks the names. The repository is created, and the branch started from `main`, only by [`Self::commit`].
    pub fn new(
        settings: Settings,
        repo: &'a str,
        branch: &'a str,
        find_python: fn(&dyn Progress) -> Result<Python>,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        names::check_repo(repo)?;
        names::check_revision(branch)?;
        if names::is_git_hash(&branch.to_ascii_lowercase()) {
            return Err(Error::input(format!("`{branch}` is a commit, which cannot be added to"))
                .with_hint("give a branch, such as `main`"));
        }
        let settings = Settings { withholds_token: false, ..settings };
        let hub = Hub::new(settings.clone())?;
        Ok(Self { repo, branch, settings, hub, find_python, client: None, progress })
    }

    /// A reader with the token that the client has now, which it may just have renewed or got from CI.
    pub fn hub(&mut self) -> Result<&Hub> {
        if !self.settings.is_token_fixed {
            let token = self.call("get_token", json!({}))?;
            if token != self.settings.token {
                self.settings.token = token;
                self.hub = Hub::new(self.settings.clone())?;
            }
        }
        Ok(&self.hub)
    }

    /// Fails if neither the user nor the client has a token.
    pub fn require_token(&mut self) -> Result<()> {
        self.hub()?;
        if self.remote()?.http.has_token() {
            return Ok(());
        }
        Err(Error::input(format!("publishing to `{}` needs a token", self.repo)).with_hint(
            "set HF_TOKEN to a token that may write to it, run `hf auth login`, or in CI set HF_OIDC_RESOURCE",
        ))
    }

    /// What a commit would build on now.
    pub fn base(&mut self) -> Result<Base> {
        self.hub()?;
        self.remote()?.base(self.branch, &Waiter::new(self.progress))
    }

    /// Has the Hub judge the front matter of the root's card, which it would otherwise do after the uploads.
    pub fn validate_card(&mut self, card: &str) -> Result<()> {
        let errors: Vec<String> = self.call("validate_card", json!({"card": card}))?;
        if errors.is_empty() {
            return Ok(());
        }
        let errors = self.remote()?.http.quote(&errors.join("; "));
        Err(Error::input(format!("the Hub refuses the card, so nothing was uploaded: {errors}"))
            .with_hint("give the repository a README.md of your own, and publish into a folder"))
    }

    /// Works out what [`Self::commit`] would do, changing nothing on the Hub.
    pub fn plan(&mut self, commit: &Commit) -> Result<CommitPlan> {
        let base = self.unmoved_base(commit)?;
        self.plan_on(commit, &base)
    }

    /// Uploads what the Hub lacks, makes one commit if anything changed, and checks the published listing.
    pub fn commit(&mut self, commit: &Commit) -> Result<Committed> {
        let mut base = self.unmoved_base(commit)?;
        if base.parent.is_none() {
            base = self.create_repo(commit)?;
        }
        let Some(parent) = &base.parent else {
            return Err(Error::input(format!("`{}` can be neither seen nor created", self.repo))
                .with_hint("check the name, and that your token may read and write the repository"));
        };
        if commit.private && !base.private {
            return Err(Error::environment(format!(
                "`{}` came out public, so nothing was uploaded",
                self.repo
            ))
            .with_hint("make it private in its settings, and run this again"));
        }
        let plan = CommitPlan { parent: commit.parent.clone(), ..self.plan_on(commit, &base)? };
        if !base.branch_exists {
            self.call::<()>(
                "create_branch",
                json!({"repo": self.repo, "branch": self.branch, "start": parent}),
            )?;
        }
        if plan.is_empty() {
            return Ok(Committed { commit: parent.clone(), plan, bytes_sent: 0 });
        }
        self.progress.begin("Uploading", plan.bytes_to_send);
        let sent =
            self.upload(commit, &plan).and_then(|bytes| Ok((bytes, self.push(commit, &plan, parent)?)));
        self.progress.end();
        let (bytes_sent, hash) = sent?;
        self.check_published(commit, &hash)
            .map_err(|error| error.at(format_args!("commit {hash} was made")))?;
        Ok(Committed { commit: hash, plan, bytes_sent })
    }

    fn unmoved_base(&mut self, commit: &Commit) -> Result<Base> {
        let base = self.base()?;
        if base.parent == commit.parent {
            return Ok(base);
        }
        Err(self.overtaken(commit.parent.as_deref(), "nothing was committed"))
    }

    fn create_repo(&mut self, commit: &Commit) -> Result<Base> {
        self.call::<()>("create_repo", json!({"repo": self.repo, "private": commit.private}))?;
        let base = self.base()?;
        // The Hub starts a repository with one file. Nobody has looked at any others.
        if base.listing.entries().count() > 1 {
            return Err(self.overtaken(None, "nothing was committed"));
        }
        Ok(base)
    }

    fn plan_on(&mut self, commit: &Commit, base: &Base) -> Result<CommitPlan> {
        #[derive(Deserialize)]
        struct Classified {
            small: Vec<String>,
            ignored: Vec<String>,
        }
        let mut plan = commit.plan(base)?;
        let http = self.remote()?.http;
        // Only a writer may ask how files would be stored, and only of a repository that exists.
        if plan.is_empty() || base.parent.is_none() || !http.has_token() {
            return Ok(plan);
        }
        let branch = if base.branch_exists { self.branch } else { DEFAULT_BRANCH };
        let arguments =
            json!({"repo": self.repo, "branch": branch, "files": describe(commit, plan.to_send())?});
        let Classified { small, ignored } =
            self.call_with(http.retries.at_most_one(), "classify", arguments, &Meter::new(self.progress, 0))?;
        if !ignored.is_empty() {
            let ignored = some_of(&ignored);
            return Err(Error::input(format!(
                "`{}` would ignore {ignored}, so nothing was uploaded",
                self.repo
            ))
            .with_hint("remove the matching pattern from the repository's `.gitignore`"));
        }
        plan.route(commit, &base.listing, small);
        Ok(plan)
    }

    /// Stores the large files one at a time, so that a later run finds those that were finished. Gives the bytes sent.
    fn upload(&mut self, commit: &Commit, plan: &CommitPlan) -> Result<u64> {
        // The client repeats each request itself. One more go gets it fresh URLs.
        let retries = self.remote()?.http.retries.at_most_one();
        let mut sent = 0;
        for (path, described) in plan.uploads.iter().zip(describe(commit, &plan.uploads)?) {
            let file = &commit.files[path];
            let meter = Meter::new(self.progress, file.digest.bytes);
            let arguments = json!({"repo": self.repo, "branch": self.branch, "file": described});
            let sha256: String = (self.call_with(retries, "upload", arguments, &meter))
                .map_err(|error| error.at(format_args!("uploading `{path}`")))?;
            file.require(&sha256)?;
            sent += meter.furthest();
            meter.reach(file.digest.bytes)?;
        }
        for file in plan.small.iter().map(|path| &commit.files[path]) {
            file.require(&FileDigest::of_file(&file.path, &Silent)?.sha256)?;
            sent += file.digest.bytes;
        }
        Ok(sent)
    }

    /// Makes the commit, and gives its hash. Repeating it is safe, as the Hub refuses it once `parent` is not the head.
    fn push(&mut self, commit: &Commit, plan: &CommitPlan, parent: &str) -> Result<String> {
        let remote = self.remote()?;
        let arguments = json!({
            "repo": self.repo,
            "branch": self.branch,
            "parent": parent,
            "summary": commit.summary,
            "large": describe(commit, plan.to_send().filter(|path| !plan.small.contains(path)))?,
            "small": describe(commit, &plan.small)?,
            "gone": plan.deleted,
        });
        let meter = Meter::new(self.progress, 0);
        // A try that was not plainly turned down may have been carried out.
        let mut may_be_made = false;
        let outcome =
            remote.http.retries.run(&meter.waiter, || match self.try_call("commit", &arguments, &meter)? {
                Ok(hash) => Ok(Some(hash)),
                Err(setback) if setback.status() == Some(PRECONDITION_FAILED) => Ok(None),
                Err(setback) => {
                    may_be_made |= !matches!(setback.status(), Some(400..500));
                    Err(setback.explain(&remote))
                }
            });
        match outcome {
            Ok(Some(hash)) => remote.checked_commit(hash),
            Ok(None) if !may_be_made => Err(self.overtaken(Some(parent), "nothing was committed")),
            Err(error) if !may_be_made => Err(error),
            unsure => match (self.head_that_holds(commit, parent), unsure) {
                (Ok(Some(hash)), _) => Ok(hash),
                (Ok(None), Ok(_)) => Err(self.overtaken(Some(parent), "it does not hold these files")),
                (_, Err(error)) | (Err(error), _) => {
                    Err(error.at("it is not known whether the commit was made"))
                }
            },
        }
    }

    /// The branch's head, if it has moved on from `parent` to a commit that holds the files.
    fn head_that_holds(&mut self, commit: &Commit, parent: &str) -> Result<Option<String>> {
        let now = self.base()?;
        match commit.check_published(&now.listing) {
            Err(error) if error.kind() == ErrorKind::Check => Ok(None),
            checked => checked.map(|()| now.parent.filter(|head| head != parent)),
        }
    }

    fn check_published(&mut self, commit: &Commit, hash: &str) -> Result<()> {
        self.hub()?;
        commit.check_published(&self.remote()?.fresh_listing(hash, &Waiter::new(self.progress))?)
    }

    /// The error for a branch that is no longer at `parent`, or for a repository that was not there before.
    fn overtaken(&self, parent: Option<&str>, outcome: &str) -> Error {
        let Self { repo, branch, .. } = self;
        let change = match parent {
            Some(parent) => format!("moved `{branch}` of `{repo}` from {parent}"),
            None => format!("created `{repo}`"),
        };
        Error::environment(format!("another push has {change}; {outcome}"))
            .with_hint("look at what was pushed, then run it again; finished uploads are not sent twice")
    }

    fn remote(&self) -> Result<Remote> {
        self.hub.remote(self.repo).ok_or_else(|| {
            Error::environment(format!("cannot publish to `{}`: offline mode is on", self.repo))
                .with_hint("unset HF_HUB_OFFLINE")
                .because(Fault::Unreachable)
        })
    }

    /// For a request that the client does not repeat by itself.
    fn call<T: DeserializeOwned>(&mut self, name: &str, arguments: Value) -> Result<T> {
        self.call_with(self.remote()?.http.retries, name, arguments, &Meter::new(self.progress, 0))
    }

    fn call_with<T: DeserializeOwned>(
        &mut self,
        retries: Retries,
        name: &str,
        arguments: Value,
        meter: &Meter,
    ) -> Result<T> {
        let remote = self.remote()?;
        retries.run(&meter.waiter, || {
            self.try_call(name, &arguments, meter)?.map_err(|setback| setback.explain(&remote))
        })
    }

    fn try_call<T: DeserializeOwned>(
        &mut self,
        name: &str,
        arguments: &Value,
        meter: &Meter,
    ) -> Result<Result<T, Setback>> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => Client::start((self.find_python)(self.progress)?, &self.settings, &self.remote()?.http)?,
        };
        let outcome = client.call(name, arguments, meter)?;
        self.client = client.is_idle.then_some(client);
        Ok(outcome)
    }
}

/// These files of `commit`, as the script takes them.
fn describe<'a>(commit: &Commit, paths: impl IntoIterator<Item = &'a String>) -> Result<Vec<Value>> {
    let describe = |path: &String| {
        let file = &commit.files[path];
        // The client would take a leading `~` for the home folder.
        let local = files::resolved(&file.path).into_os_string().into_string().map_err(|_| {
            Error::input(format!("the path `{}` is not UTF-8", file.path.display()))
                .with_hint("move the bundle to a folder whose name is")
        })?;
        Ok(json!({"path": path, "local": local, "sha256": file.digest.sha256}))
    };
    paths.into_iter().map(describe).collect()
}
