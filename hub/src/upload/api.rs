//! The Hub's API for writers: finding or making a branch, and learning how files are to be sent.

use base64::prelude::{BASE64_STANDARD, Engine};
use d3pack_base::{Error, Result, text};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::local::Local;
use super::plan::{Base, Changes, Transfer};
use super::send::{Answer, JSON, Outgoing};
use super::{Commit, DEFAULT_BRANCH, RERUN_HINT};
use crate::http::{ENDPOINT_HINT, origin};
use crate::listing::Listing;
use crate::refusal;
use crate::remote::Remote;
use crate::retry::{Attempt, Failure};
use crate::wait::Waiter;

/// The most files that the Hub takes in one question.
pub(super) const BATCH_FILES: usize = 256;

pub(super) struct Api<'a> {
    pub remote: &'a Remote,
    pub waiter: &'a Waiter<'a>,
}

pub(super) enum Head {
    NoRepo,
    NoBranch,
    At { commit: String, private: bool },
}

impl Api<'_> {
    pub fn retry<T>(&self, attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
        self.waiter.progress.keep_going()?;
        self.remote.http.retries.run(self.waiter, attempt)
    }

    pub fn head(&self, branch: &str) -> Result<Head> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
            #[serde(default)]
            private: bool,
        }
        let http = &self.remote.http;
        let url = self.remote.api_url("revision", branch);
        self.retry(|| {
            let mut reply = http.send(&Method::GET, &url, None)?;
            match (reply.status(), reply.header("x-error-code")) {
                (200, _) => {
                    let Info { sha, private } = parse(&http.read_body(&mut reply)?)?;
                    Ok(Head::At { commit: self.remote.checked_commit(sha)?, private })
                }
                (_, Some("RepoNotFound")) => Ok(Head::NoRepo),
                (401, None) if !http.has_token() => Ok(Head::NoRepo),
                (_, Some("RevisionNotFound")) => Ok(Head::NoBranch),
                _ => Err(self.remote.refusal(&reply, branch)),
            }
        })
    }

    /// The files of `commit`, from the Hub and never from the cache.
    pub fn listing(&self, commit: &str) -> Result<Listing> {
        self.remote.list(commit, self.waiter)?.ok_or_else(|| {
            Error::environment(format!("the server does not list the files of `{}`", self.remote.repo))
                .with_hint(
                    "publish to the Hub itself (HF_ENDPOINT), with a token that may read the repository",
                )
        })
    }

    /// What `commit` would build on.
    pub fn base(&self, commit: &Commit) -> Result<Base> {
        let mut head = self.head(&commit.branch)?;
        let branch_exists = matches!(head, Head::At { .. });
        if matches!(head, Head::NoBranch) && commit.branch != DEFAULT_BRANCH {
            head = self.head(DEFAULT_BRANCH)?;
        }
        let (parent, private) = match head {
            Head::At { commit, private } => (Some(commit), private),
            Head::NoRepo => (None, commit.private),
            Head::NoBranch => {
                return Err(Error::input(format!("`{}` has no `{DEFAULT_BRANCH}` to build on", commit.repo))
                    .with_hint("give a branch that exists"));
            }
        };
        if let Some(expected) = commit.parent.as_ref().filter(|&expected| Some(expected) != parent.as_ref()) {
            return Err(moved(commit, expected, "nothing was committed"));
        }
        let listing = parent.as_ref().map_or_else(|| Ok(Listing::new()), |parent| self.listing(parent))?;
        Ok(Base { parent, branch_exists, private, listing })
    }

    /// Creates whatever `base` lacks, and returns the branch's head with what it holds.
    pub fn establish(&self, commit: &Commit, mut base: Base) -> Result<(String, Base)> {
        let repo = &commit.repo;
        if base.parent.is_none() {
            let (owner, name) = repo.split_once('/').unwrap_or_default();
            let mut settings = json!({"organization": owner, "name": name, "type": "model"});
            if commit.private {
                settings["visibility"] = "private".into();
            }
            self.create(&self.remote.http.url(["api", "repos", "create"]), &settings)?;
            base = self.base(commit)?;
        }
        if commit.private && !base.private {
            return Err(Error::environment(format!("`{repo}` came out public, so nothing was uploaded"))
                .with_hint("make it private in its settings, and run this again"));
        }
        if let Some(start) = base.parent.as_ref().filter(|_| !base.branch_exists) {
            self.create(&self.remote.api_url("branch", &commit.branch), &json!({"startingPoint": start}))?;
            base = self.base(commit)?;
        }
        match base.parent.clone().filter(|_| base.branch_exists) {
            Some(parent) => Ok((parent, base)),
            None => {
                Err(Error::input(format!("`{}` of `{repo}` can be neither seen nor created", commit.branch))
                    .with_hint("check the names, and that your token may read and write the repository"))
            }
        }
    }

    /// A conflict means that it exists, perhaps through an earlier try whose reply was lost.
    fn create(&self, url: &Url, settings: &Value) -> Result<()> {
        self.retry(|| match self.send_json(&Outgoing::post(url, JSON), settings)? {
            answer if answer.reply.status() == 409 => Ok(()),
            answer => self.accepted(answer, false).map(drop),
        })
    }

    /// Only a verdict counts. A server that gives none will judge the commit itself.
    pub fn validate_card(&self, card: &str) -> Result<()> {
        let http = &self.remote.http;
        let question = json!({"content": card, "repoType": "model"});
        let url = http.url(["api", "validate-yaml"]);
        let answer = self.retry(|| self.send_json(&Outgoing::post(&url, JSON), &question))?;
        let verdict: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let Some(errors) = verdict["errors"].as_array().filter(|_| answer.reply.status() == 400) else {
            return Ok(());
        };
        let errors = errors.iter().map(|error| http.quote(error["message"].as_str().unwrap_or_default()));
        Err(Error::input(format!(
            "the Hub refuses the card, so nothing was uploaded: {}",
            text::join(errors, "; ")
        ))
        .with_hint("give the repository a README.md of your own, and publish into a folder"))
    }

    /// Asks how each new or changed file is to be sent. This changes nothing on the Hub.
    pub fn preupload<'a>(&self, branch: &str, changes: &Changes<'a>) -> Result<Transfer<'a>> {
        #[derive(Deserialize)]
        struct Modes {
            files: Vec<Mode>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Mode {
            path: String,
            upload_mode: String,
            #[serde(default)]
            should_ignore: bool,
        }
        let url = self.remote.api_url("preupload", branch);
        let mut transfer = Transfer::default();
        let mut ignored = Vec::new();
        for batch in changes.to_send().collect::<Vec<_>>().chunks(BATCH_FILES) {
            let mut files = Vec::new();
            for file in batch {
                let sample = BASE64_STANDARD.encode(Local::open(file)?.sample()?);
                files.push(json!({"path": file.path, "size": file.digest.bytes, "sample": sample}));
            }
            let modes: Modes = parse(&self.post(&Outgoing::post(&url, JSON), &json!({"files": files}))?)?;
            for &file in batch {
                let mode = modes.files.iter().find(|mode| mode.path == file.path);
                match mode.map(|mode| (mode.should_ignore, mode.upload_mode.as_str())) {
                    Some((true, _)) => ignored.push(file.path.as_str()),
                    Some((_, "lfs")) if file.digest.bytes > 0 => transfer.large.push(file),
                    Some((_, "lfs" | "regular")) => transfer.inline.push(file),
                    _ => return Err(malformed(&format!("it does not say how to send `{}`", file.path))),
                }
            }
        }
        if !ignored.is_empty() {
            let repo = &self.remote.repo;
            let ignored = some_of(&ignored);
            return Err(Error::input(format!("`{repo}` would ignore {ignored}, so nothing was uploaded"))
                .with_hint("remove the matching pattern from the repository's `.gitignore`"));
        }
        Ok(transfer)
    }

    /// Sends JSON, with retries, and returns the body of a successful reply.
    pub fn post(&self, request: &Outgoing, value: &Value) -> Result<Vec<u8>> {
        self.retry(|| Ok(self.accepted(self.send_json(request, value)?, request.signed)?.body))
    }

    fn send_json(&self, request: &Outgoing, value: &Value) -> Attempt<Answer> {
        let body = value.to_string();
        request.send(&self.remote.http, body.len() as u64, &mut |offset, block| {
            block.copy_from_slice(&body.as_bytes()[offset as usize..][..block.len()]);
            Ok(())
        })
    }

    /// `answer` if it is a success, else why not. A `signed` request did not carry the token.
    pub fn accepted(&self, answer: Answer, signed: bool) -> Attempt<Answer> {
        let http = &self.remote.http;
        let repo = &self.remote.repo;
        let reply = &answer.reply;
        if reply.response.status().is_success() {
            return Ok(answer);
        }
        let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let facts = refusal::facts(http, reply, body["error"].as_str().or(body["message"].as_str()));
        let url = reply.response.url();
        let environment = |what: &str| Error::environment(format!("{} {what} ({facts})", origin(url)));
        let error = match (reply.status(), self.remote.refusal(reply, "")) {
            (429, failure) => return Err(failure),
            (_, Failure::Passing(error, wait)) => {
                return Err(Failure::Passing(error.with_hint(RERUN_HINT), wait));
            }
            _ if signed || !http.is_hub(url) => environment("refused the upload").with_hint(RERUN_HINT),
            // The Hub takes one write to a repository at a time.
            (409, _) => return Err(Failure::Passing(environment("is busy").with_hint(RERUN_HINT), None)),
            (401 | 403, _) => Error::input(format!("writing to `{repo}` was refused ({facts})")).with_hint(
                "set HF_TOKEN to a token that may write there, and check the owner's storage quota",
            ),
            (400 | 402 | 413 | 422, _) => Error::input(format!("`{repo}` did not take the upload ({facts})"))
                .with_hint("correct what the Hub names, and run it again"),
            _ => environment("gave an unexpected reply")
                .with_hint("check that the branch is not a tag, and that HF_ENDPOINT takes uploads"),
        };
        Err(error.into())
    }
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    // The parser's own message may quote a signed URL.
    serde_json::from_slice(body).map_err(|_| malformed("it is not the JSON expected"))
}

pub(super) fn malformed(why: &str) -> Error {
    Error::environment(format!("the server's reply cannot be used: {why}")).with_hint(ENDPOINT_HINT)
}

/// The error for a branch that is no longer at `parent`.
pub(super) fn moved(commit: &Commit, parent: &str, outcome: &str) -> Error {
    let Commit { repo, branch, .. } = commit;
    Error::environment(format!("another push has moved `{branch}` of `{repo}` from {parent}; {outcome}"))
        .with_hint("look at what was pushed, then run it again; finished uploads are not sent twice")
}

/// The first few of `paths`, for a message.
pub(super) fn some_of(paths: &[&str]) -> String {
    let (shown, rest) = paths.split_at(paths.len().min(5));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    format!("`{}`{more}", shown.join("`, `"))
}
