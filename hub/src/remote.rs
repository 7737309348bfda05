//! Questions to the Hub about one repository, with fallbacks for mirrors.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use d3pack_base::{Error, Result};
use reqwest::{Method, Url};
use serde::Deserialize;

use crate::entry::{Entry, HubHash};
use crate::http::{ENDPOINT_HINT, Http, Reply, header, stated_length};
use crate::listing::Listing;
use crate::names::is_git_hash;
use crate::refusal;
use crate::retry::{Attempt, Failure};
use crate::wait::Waiter;

/// A repository holds about 100,000 files at most, which is 100 pages.
const MAX_PAGES: usize = 2000;
/// Files that nearly every repository has. Their headers name the commit on a mirror without the API.
const COMMON_FILES: [&str; 3] = ["config.json", ".gitattributes", "README.md"];

#[derive(Clone)]
pub(crate) struct Remote {
    pub http: Arc<Http>,
    pub repo: String,
}

pub(crate) enum Lookup {
    Found(Entry),
    /// `certain` when the Hub said so. A mirror's bare 404 may mean only that the mirror lacks it.
    Absent {
        certain: bool,
    },
}

impl Remote {
    pub fn file_url(&self, revision: &str, path: &str) -> Url {
        self.http.url(self.repo.split('/').chain(["resolve", revision]).chain(path.split('/')))
    }

    pub fn refusal(&self, reply: &Reply, revision: &str) -> Failure {
        refusal::explain(&self.http, reply, &self.repo, revision)
    }

    /// The commit that a branch, a tag or a short hash names now.
    pub fn resolve(&self, revision: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
        }
        let answer = self.ask_api(&self.api_url("revision", revision), revision, &Waiter::silent())?;
        let commit = match answer.and_then(|(_, body)| serde_json::from_slice::<Info>(&body).ok()) {
            Some(info) => info.sha,
            None => self.resolve_by_headers(revision)?,
        };
        self.checked_commit(commit)
    }

    /// A commit hash that the server gave, which is about to become part of URLs and paths.
    pub fn checked_commit(&self, commit: String) -> Result<String> {
        if !is_git_hash(&commit) {
            let message = format!("the server gave `{}` as a commit hash", self.http.quote(&commit));
            return Err(Error::environment(message).with_hint(ENDPOINT_HINT));
        }
        Ok(commit)
    }

    fn resolve_by_headers(&self, revision: &str) -> Result<String> {
        let repo = &self.repo;
        for path in COMMON_FILES {
            let reply = self.http.retries.run(&Waiter::silent(), || {
                let reply = self.peek(&self.file_url(revision, path))?;
                let answered = reply.response.status().is_success() || is_unserved(&reply);
                if answered || reply.header("x-error-code") == Some("EntryNotFound") {
                    return Ok(reply);
                }
                Err(self.refusal(&reply, revision))
            })?;
            if let Some(commit) = header(&reply.hub_headers, "x-repo-commit") {
                return Ok(commit.into());
            }
            if reply.response.status().is_success() {
                return Err(Error::environment(format!(
                    "the server does not say which commit `{revision}` of `{repo}` is"
                ))
                .with_hint("give the full commit hash as the revision"));
            }
        }
        Err(Error::input(format!("{} does not serve `{repo}` at `{revision}`", self.http.url([]))).with_hint(
            "check the name, the revision and HF_ENDPOINT; a mirror may need the full commit hash",
        ))
    }

    /// Every file of `commit`, unless the server has no usable listing.
    pub fn list(&self, commit: &str, waiter: &Waiter) -> Result<Option<Listing>> {
        let mut url = self.api_url("tree", commit);
        url.set_query(Some("recursive=true"));
        let mut listing = Listing::default();
        let mut seen = HashSet::new();
        while seen.len() < MAX_PAGES && seen.insert(url.clone()) {
            let Some((reply, body)) = self.ask_api(&url, commit, waiter)? else { return Ok(None) };
            if !listing.add_page(&body)? {
                return Ok(None);
            }
            let links = reply.response.headers().get_all("link");
            let Some(next) = links.iter().find_map(|link| next_page(link.to_str().ok()?)) else {
                return Ok(Some(listing));
            };
            // Some mirrors pass on the Hub's own links. Following one would leave the chosen endpoint.
            match reply.response.url().join(next) {
                Ok(next) if self.http.is_hub(&next) => url = next,
                _ => return Ok(None),
            }
        }
        Err(Error::environment(format!("the server's listing of `{}` never ends", self.repo))
            .with_hint(ENDPOINT_HINT))
    }

    /// Asks about one file, for when there is no listing.
    pub fn look_up(&self, commit: &str, path: &str) -> Result<Lookup> {
        let url = self.file_url(commit, path);
        self.http.retries.run(&Waiter::silent(), || {
            let reply = self.peek(&url)?;
            let from_hub = self.http.is_hub(reply.response.url());
            match (reply.status(), reply.header("x-error-code")) {
                (200 | 206, _) => Ok(Lookup::Found(self.entry_from(&reply, &url, commit)?)),
                (404, code @ (None | Some("EntryNotFound"))) if from_hub => {
                    Ok(Lookup::Absent { certain: code.is_some() })
                }
                _ => Err(self.refusal(&reply, commit)),
            }
        })
    }

    fn entry_from(&self, reply: &Reply, url: &Url, commit: &str) -> Attempt<Entry> {
        let hub_header = |name| header(&reply.hub_headers, name);
        let served_commit = hub_header("x-repo-commit");
        if let Some(other) = served_commit.filter(|served| *served != commit) {
            let message = format!("the server answered for commit {}, not {commit}", self.http.quote(other));
            return Err(Error::environment(message).with_hint(ENDPOINT_HINT).into());
        }
        // Any web server sends an ETag. It is a git hash only beside the Hub's own headers.
        let etag = hub_header("x-linked-etag").or_else(|| served_commit.and(hub_header("etag")));
        let hash =
            etag.and_then(|etag| HubHash::from_name(etag.trim_start_matches("W/").trim_matches('"'), commit));
        let stated = stated_length(hub_header("x-linked-size"));
        let bytes = match stated.or_else(|| reply.extent()?.1) {
            Some(bytes) => bytes,
            None => self.measure(url, commit)?,
        };
        Ok(Entry { bytes, hash })
    }

    /// The length of a file whose `HEAD` has none: from its `GET`, by counting if need be.
    fn measure(&self, url: &Url, commit: &str) -> Attempt<u64> {
        let mut reply = self.http.send(&Method::GET, url, None)?;
        match (reply.status(), reply.extent()) {
            (200, Some((_, Some(bytes)))) => Ok(bytes),
            (200, _) => io::copy(&mut reply.content(), &mut io::sink())
                .map_err(|cause| self.http.network_fault(url, &cause)),
            _ => Err(self.refusal(&reply, commit)),
        }
    }

    /// A file's headers: by `HEAD`, or where that is refused by a `GET` of one byte.
    fn peek(&self, url: &Url) -> Attempt<Reply> {
        let reply = self.http.send(&Method::HEAD, url, None)?;
        if !is_unserved(&reply) || reply.status() == 404 {
            return Ok(reply);
        }
        match self.http.send(&Method::GET, url, Some("bytes=0-0"))? {
            // An empty file has no first byte, and a compressed one gives no length in part.
            reply if reply.status() == 416 || reply.extent().is_none() => {
                self.http.send(&Method::GET, url, None)
            }
            reply => Ok(reply),
        }
    }

    pub fn api_url(&self, question: &str, revision: &str) -> Url {
        self.http.url(["api", "models"].into_iter().chain(self.repo.split('/')).chain([question, revision]))
    }

    /// The reply and its body, unless the server lacks this part of the API.
    pub fn ask_api(&self, url: &Url, revision: &str, waiter: &Waiter) -> Result<Option<(Reply, Vec<u8>)>> {
        self.http.retries.run(waiter, || {
            let mut reply = self.http.send(&Method::GET, url, None)?;
            match reply.status() {
                200 => self.http.read_body(&mut reply).map(|body| Some((reply, body))),
                _ if is_unserved(&reply) => Ok(None),
                _ => Err(self.refusal(&reply, revision)),
            }
        })
    }
}

/// Whether this is how a mirror turns down a route that it lacks, rather than a verdict of the Hub's.
fn is_unserved(reply: &Reply) -> bool {
    matches!(reply.status(), 400 | 403 | 404 | 405 | 410 | 501) && reply.header("x-error-code").is_none()
}

/// The `next` URL of a `Link` header.
fn next_page(links: &str) -> Option<&str> {
    links.split('<').filter_map(|link| link.split_once('>')).find_map(|(url, parameters)| {
        let mut relations = parameters.split([';', ',']).filter_map(|part| part.trim().strip_prefix("rel="));
        relations.any(|names| names.trim_matches('"').split(' ').any(|name| name == "next")).then_some(url)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_link_is_found_among_others() {
        assert_eq!(next_page(r#"</a>; rel="prev", </b?c=1,2>; rel="next""#), Some("/b?c=1,2"));
        assert_eq!(next_page("</a>;rel=next"), Some("/a"));
        assert_eq!(next_page(r#"</next>; rel="last""#), None);
    }
}
