//! What each URL answers to a reader.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;

use flate2::Compression;
use flate2::read::GzEncoder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::fault::{Fault, Faults};
use crate::reply::{Body, Reply, Routed, Slice, json_reply, quoted, refusal};
use crate::repo::{Repo, StoredFile, Tree};
use crate::request::{Origin, Request, SIGNATURE};
use crate::state::Shared;
use crate::xet;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// A `GET` or a `HEAD` being answered.
pub(crate) struct Exchange<'a> {
    pub request: &'a Request,
    pub repos: &'a BTreeMap<String, Repo>,
    pub faults: &'a mut Faults,
    pub shared: &'a Shared,
    /// Whether the request may see private repositories.
    pub trusted: bool,
}

/// A repository at one commit.
struct Revision<'a> {
    repo: &'a str,
    commit: &'a str,
    tree: &'a Tree,
    private: bool,
}

impl<'a> Exchange<'a> {
    pub fn route(&mut self) -> Routed {
        let request = self.request;
        let (parts, query) = request.split_target();
        let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
        match (request.origin, parts.as_slice()) {
            (Origin::Hub, ["api", "models", owner, name]) => Ok(info(&self.find(owner, name, "main")?)),
            (Origin::Hub, ["api", "models", owner, name, "revision", revision]) => {
                Ok(info(&self.find(owner, name, revision)?))
            }
            (Origin::Hub, ["api", "models", owner, name, "tree", revision]) => {
                Ok(self.list(&self.find(owner, name, revision)?, query))
            }
            (Origin::Hub, ["api", "models", owner, name, "xet-write-token", revision]) if self.trusted => {
                Ok(xet::grant(self.shared, self.find(owner, name, revision)?.repo))
            }
            (Origin::Hub, ["api", "resolve-cache", "models", owner, name, commit, path @ ..]) => {
                let at = self.find(owner, name, commit)?;
                let path = path.join("/");
                self.pass_gate()?;
                let file = at.file(&path)?;
                Ok(self.content(&path, file).with("X-Repo-Commit", at.commit).with("ETag", quoted(&file.oid)))
            }
            (Origin::Hub, [owner, name, "resolve", revision, path @ ..]) => {
                self.redirect(&self.find(owner, name, revision)?, &path.join("/"))
            }
            (Origin::Storage, [owner, name, commit, path @ ..]) if query == SIGNATURE => {
                let at = self.find(owner, name, commit)?;
                let path = path.join("/");
                // Storage has its own idea of an ETag, which looks like a SHA-256 and is not the content's.
                Ok(self.content(&path, at.file(&path)?).with("ETag", quoted(&"e".repeat(64))))
            }
            // Xet asks whether a chunk is known already.
            (Origin::Storage, ["xet", ..]) => Err(Reply::text(404, "")),
            (Origin::Storage, _) => Err(Reply::text(403, "")),
            (Origin::Hub, _) => Err(Reply::text(404, "")),
        }
    }

    fn find(&self, owner: &str, name: &str, revision: &str) -> Routed<Revision<'a>> {
        // The Hub does not tell strangers whether a private repository exists.
        let status = if self.request.authorization.is_some() { 404 } else { 401 };
        let (repo, content) = (self.repos.get_key_value(&format!("{owner}/{name}")))
            .filter(|(_, content)| self.trusted || !content.private)
            .ok_or_else(|| refusal(status, "RepoNotFound", "Repository not found"))?;
        let (commit, tree) =
            content.resolve(revision).ok_or_else(|| refusal(404, "RevisionNotFound", "Invalid rev id"))?;
        Ok(Revision { repo, commit, tree, private: content.private })
    }

    fn pass_gate(&mut self) -> Routed<()> {
        let wanted = self.faults.take(&self.request.target, |fault| match fault {
            Fault::Gated { token } => Some(format!("Bearer {token}")),
            _ => None,
        });
        if wanted.is_none() || wanted == self.request.authorization {
            return Ok(());
        }
        let status = if self.request.authorization.is_some() { 403 } else { 401 };
        Err(refusal(status, "GatedRepo", "Access to this model is restricted"))
    }

    fn list(&mut self, at: &Revision, query: &str) -> Reply {
        let parameter =
            |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let recursive = parameter("recursive").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let first: usize = parameter("cursor").and_then(|value| value.parse().ok()).unwrap_or(0);
        let page_size = self.faults.take(&self.request.target, |fault| match fault {
            Fault::PageSize(entries) => Some(*entries),
            _ => None,
        });
        let next = first.saturating_add(page_size.unwrap_or(1000));
        let masked = self.pass_gate().is_err();
        let hides_lengths = self.faults.strikes(&self.request.target, &Fault::ZeroLengths);

        let folders: BTreeSet<&str> =
            at.tree.keys().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end])).collect();
        let entries: Vec<Value> =
            (folders.into_iter())
                .map(|path| json!({"type": "directory", "oid": at.commit, "size": 0, "path": path}))
                .chain(at.tree.iter().map(|(path, file)| {
                    listed(path, file, masked, if hides_lengths { 0 } else { file.bytes })
                }))
                .filter(|entry| recursive || entry["path"].as_str().is_some_and(|path| !path.contains('/')))
                .collect();
        let reply = json_reply(&entries.iter().take(next).skip(first).cloned().collect());
        if next >= entries.len() {
            return reply;
        }
        let url = format!("{}/api/models/{}/tree/{}", self.shared.hub_url, at.repo, at.commit);
        reply.with("Link", format!("<{url}?recursive={recursive}&cursor={next}>; rel=\"next\""))
    }

    fn redirect(&mut self, at: &Revision, path: &str) -> Routed {
        self.pass_gate()?;
        let file = at.file(path)?;
        let place = format!("{}/{}/{}", at.repo, at.commit, utf8_percent_encode(path, ESCAPED_IN_PATHS));
        let reply = match &file.lfs {
            Some(lfs) => Reply::text(302, "Found")
                .with("Location", format!("{}/{place}?{SIGNATURE}", self.shared.storage_url))
                .with("X-Linked-Etag", quoted(&lfs.sha256))
                .with("X-Linked-Size", file.bytes),
            None => Reply::text(307, "Temporary Redirect")
                .with("Location", format!("/api/resolve-cache/models/{place}"))
                .with("X-Linked-Etag", quoted(&file.oid)),
        };
        Ok(reply.with("X-Repo-Commit", at.commit))
    }

    fn content(&mut self, path: &str, file: &StoredFile) -> Reply {
        let target = &self.request.target;
        if file.lfs.is_none() && self.faults.strikes(target, &Fault::Gzip) {
            let source = File::open(&file.source).expect("a stored file");
            let mut bytes = Vec::new();
            GzEncoder::new(source, Compression::fast()).read_to_end(&mut bytes).expect("a stored file");
            return Reply { status: 200, headers: Vec::new(), body: Body::Bytes(bytes) }
                .with("Content-Encoding", "gzip");
        }
        let range = self.request.range.as_deref().and_then(|range| parse_range(range, file.bytes));
        let range = range.filter(|_| !self.faults.strikes(target, &Fault::IgnoreRange));
        let (start, end) = range.unwrap_or((0, file.bytes));
        if range.is_some() && start >= end {
            return Reply::text(416, "").with("Content-Range", format!("bytes */{}", file.bytes));
        }
        let path = path.into();
        let source = file.source.clone();
        let length = end - start;
        let mut slice =
            Slice { path, source, start, length, stop_after: length, stall: false, flip_at: None };
        if self.request.method == "GET" {
            (slice.stop_after, slice.stall) =
                self.faults.interruption(target, length).unwrap_or((length, false));
            slice.flip_at = self.faults.strikes(target, &Fault::FlipByte).then_some(length / 2);
        }
        let reply = Reply { status: 200, headers: Vec::new(), body: Body::File(Box::new(slice)) };
        match range {
            Some(_) => Reply { status: 206, ..reply }
                .with("Content-Range", format!("bytes {start}-{}/{}", end - 1, file.bytes)),
            None => reply,
        }
    }
}

impl<'a> Revision<'a> {
    fn file(&self, path: &str) -> Routed<&'a StoredFile> {
        let absent = || refusal(404, "EntryNotFound", "Entry not found").with("X-Repo-Commit", self.commit);
        self.tree.get(path).ok_or_else(absent)
    }
}

/// `bytes=FIRST-` or `bytes=FIRST-LAST`, as a half-open range.
fn parse_range(header: &str, bytes: u64) -> Option<(u64, u64)> {
    let (first, last) = header.strip_prefix("bytes=")?.split_once('-')?;
    let end = if last.is_empty() { bytes } else { bytes.min(last.parse::<u64>().ok()?.saturating_add(1)) };
    Some((first.parse().ok()?, end))
}

fn info(at: &Revision) -> Reply {
    let siblings: Vec<Value> = at.tree.keys().map(|path| json!({"rfilename": path})).collect();
    json_reply(&json!({"id": at.repo, "sha": at.commit, "private": at.private, "siblings": siblings}))
}

fn listed(path: &str, file: &StoredFile, masked: bool, bytes: u64) -> Value {
    let mut entry = json!({"type": "file", "oid": file.oid, "size": bytes, "path": path});
    if let Some(lfs) = &file.lfs {
        let oid = if masked { "*".repeat(64) } else { lfs.sha256.clone() };
        entry["lfs"] = json!({"oid": oid, "size": file.bytes, "pointerSize": lfs.pointer_bytes});
    }
    entry
}
