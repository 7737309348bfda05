//! What a commit to a branch would build on.

use d3pack_base::{Error, Result};
use reqwest::Method;
use serde::Deserialize;

use crate::http::ENDPOINT_HINT;
use crate::listing::Listing;
use crate::remote::Remote;
use crate::wait::Waiter;

pub(crate) const DEFAULT_BRANCH: &str = "main";

/// A branch's head, or that of `main` where the branch has yet to be started.
#[derive(Default)]
pub struct Base {
    /// None when the repository does not exist. Without a token, a private one counts as absent.
    pub parent: Option<String>,
    /// Whether the repository exists, and is private.
    pub private: bool,
    pub(crate) branch_exists: bool,
    pub(crate) listing: Listing,
}

enum Head {
    NoRepo,
    NoBranch,
    At(Info),
}

#[derive(Deserialize)]
struct Info {
    sha: String,
    #[serde(default)]
    private: bool,
}

impl Remote {
    pub fn base(&self, branch: &str, waiter: &Waiter) -> Result<Base> {
        match self.head(branch, waiter)? {
            Head::At(Info { sha, private }) => {
                let parent = self.checked_commit(sha)?;
                let listing = self.fresh_listing(&parent, waiter)?;
                Ok(Base { parent: Some(parent), private, branch_exists: true, listing })
            }
            Head::NoRepo => Ok(Base::default()),
            Head::NoBranch if branch != DEFAULT_BRANCH => {
                Ok(Base { branch_exists: false, ..self.base(DEFAULT_BRANCH, waiter)? })
            }
            Head::NoBranch => Err(Error::input(format!("`{}` has no `{branch}` to build on", self.repo))
                .with_hint("give a branch that exists")),
        }
    }

    /// The files of `commit`, from the Hub and never from the cache.
    pub fn fresh_listing(&self, commit: &str, waiter: &Waiter) -> Result<Listing> {
        self.list(commit, waiter)?.ok_or_else(|| {
            Error::environment(format!("the server does not list the files of `{}`", self.repo)).with_hint(
                "publish to the Hub itself (HF_ENDPOINT), with a token that may read the repository",
            )
        })
    }

    fn head(&self, branch: &str, waiter: &Waiter) -> Result<Head> {
        let url = self.api_url("revision", branch);
        self.http.retries.run(waiter, || {
            let mut reply = self.http.send(&Method::GET, &url, None)?;
            match (reply.status(), reply.header("x-error-code")) {
                (200, _) => {
                    serde_json::from_slice(&self.http.read_body(&mut reply)?).map(Head::At).map_err(|_| {
                        Error::environment("the server's reply is not the JSON expected")
                            .with_hint(ENDPOINT_HINT)
                            .into()
                    })
                }
                (_, Some("RepoNotFound")) => Ok(Head::NoRepo),
                (401, None) if !self.http.has_token() => Ok(Head::NoRepo),
                (_, Some("RevisionNotFound")) => Ok(Head::NoBranch),
                _ => Err(self.refusal(&reply, branch)),
            }
        })
    }
}
