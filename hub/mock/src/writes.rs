//! The routes that change a repository, or prepare to.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use d3pack_base::files::is_contained;
use d3pack_base::hash::{FileDigest, sha256_hex};
use serde_json::{Value, json};

use crate::receive::Upload;
use crate::repo::{self, Repo, StoredFile, Tree};
use crate::routes::{Routed, json_reply, refusal, split_target};
use crate::wire::Reply;
use crate::{Fault, Origin, Request, SIGNATURE, Shared, State, locked};

const MAX_BATCH_FILES: usize = 256;
const SAMPLE_BYTES: u64 = 512;
const FIRST_ATTRIBUTES: &str = "*.bin filter=lfs diff=lfs merge=lfs -text\n";

/// A `POST` or a `PUT` being answered.
pub(crate) struct Write<'a> {
    pub request: &'a Request,
    pub logged: &'a Mutex<Request>,
    pub state: &'a mut State,
    pub shared: &'a Shared,
}

pub(crate) fn bad(message: &str) -> Reply {
    Reply { status: 400, ..json_reply(&json!({"error": message})) }.with("X-Error-Message", message)
}

pub(crate) fn broken(cause: io::Error) -> Reply {
    Reply::text(500, cause.to_string())
}

pub(crate) fn text<'a>(value: &'a Value, key: &str) -> Routed<&'a str> {
    value[key].as_str().ok_or_else(|| bad(&format!("`{key}` must be a string")))
}

pub(crate) fn size(value: &Value) -> Routed<u64> {
    value["size"].as_u64().ok_or_else(|| bad("`size` must be a number"))
}

pub(crate) fn batch<'a>(value: &'a Value, key: &str) -> Routed<&'a Vec<Value>> {
    let items = value[key].as_array().filter(|items| items.len() <= MAX_BATCH_FILES);
    items.ok_or_else(|| bad(&format!("`{key}` must be a list of at most {MAX_BATCH_FILES}")))
}

fn decoded(value: &Value, key: &str) -> Routed<Vec<u8>> {
    BASE64_STANDARD.decode(text(value, key)?).map_err(|_| bad(&format!("`{key}` must be base64")))
}

impl Write<'_> {
    pub fn route(&mut self, body: Option<Upload>) -> Routed {
        let request = self.request;
        let (parts, query) = split_target(&request.target);
        let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
        let body = body.ok_or_else(|| Reply::text(411, ""))?;
        if (request.origin, request.method.as_str()) == (Origin::Storage, "PUT") {
            return match parts.as_slice() {
                // A signed URL admits no second credential.
                _ if query != SIGNATURE || request.authorization.is_some() => Err(Reply::text(403, "")),
                ["lfs", owner, name, sha256] => self.store_object(&format!("{owner}/{name}"), sha256, body),
                ["lfs", _, _, _, upload, "part", number] => self.store_part(upload, number, body),
                _ => Err(Reply::text(404, "")),
            };
        }
        if (request.origin, request.method.as_str()) != (Origin::Hub, "POST") {
            return Err(Reply::text(405, ""));
        }
        let content = fs::read(&body.path).map_err(broken)?;
        let json = || match request.content_type.as_deref() {
            Some("application/json" | "application/vnd.git-lfs+json") => {
                serde_json::from_slice::<Value>(&content).map_err(|_| bad("The body is not JSON"))
            }
            _ => Err(Reply::text(415, "")),
        };
        if let (["api", "complete_multipart", upload], SIGNATURE) = (parts.as_slice(), query) {
            return self.join_parts(upload, &json()?);
        }
        if !self.state.admits(request) {
            let status = if request.authorization.is_some() { 403 } else { 401 };
            return Err(Reply { status, ..bad("A token with write access is required") });
        }
        match parts.as_slice() {
            ["api", "validate-yaml"] => Ok(json_reply(&json!({"errors": [], "warnings": []}))),
            ["api", "repos", "create"] => self.create_repo(&json()?),
            ["api", "models", owner, name, action, branch] => {
                let repo = format!("{owner}/{name}");
                match *action {
                    "branch" => self.create_branch(&repo, branch, &json()?),
                    "preupload" => self.preupload(&repo, branch, &json()?),
                    "commit" if request.content_type.as_deref() == Some("application/x-ndjson") => {
                        self.commit(&repo, branch, &content)
                    }
                    _ => Err(Reply::text(404, "")),
                }
            }
            [owner, name, "info", "lfs", "objects", action] => {
                match (name.strip_suffix(".git").map(|name| format!("{owner}/{name}")), *action) {
                    (Some(repo), "batch") => self.offer_uploads(&repo, &json()?),
                    (Some(repo), "verify") => self.verify(&repo, &json()?),
                    _ => Err(Reply::text(404, "")),
                }
            }
            _ => Err(Reply::text(404, "")),
        }
    }

    pub fn repo(&mut self, repo: &str) -> Routed<&mut Repo> {
        self.state.repos.get_mut(repo).ok_or_else(|| refusal(404, "RepoNotFound", "Repository not found"))
    }

    fn head(&mut self, repo: &str, branch: &str) -> Routed<String> {
        let head = self.repo(repo)?.refs.get(branch).cloned();
        head.ok_or_else(|| refusal(404, "RevisionNotFound", "Invalid rev id"))
    }

    fn create_repo(&mut self, settings: &Value) -> Routed {
        let name = format!("{}/{}", text(settings, "organization")?, text(settings, "name")?);
        let reply = json_reply(&json!({"url": format!("{}/{name}", self.shared.hub_url), "name": name}));
        if self.state.repos.contains_key(&name) {
            return Err(Reply { status: 409, ..reply });
        }
        let private = settings["visibility"] == "private" || settings["private"] == true;
        let mut repo = Repo { private, ..Repo::default() };
        let first = sha256_hex(name.as_bytes())[..40].to_owned();
        let attributes = store_inline(&self.shared.store, FIRST_ATTRIBUTES.as_bytes(), &first)?;
        repo.commits.insert(first.clone(), Tree::from([(".gitattributes".into(), attributes)]));
        repo.refs.insert("main".into(), first);
        self.state.repos.insert(name, repo);
        Ok(reply)
    }

    fn create_branch(&mut self, repo: &str, branch: &str, settings: &Value) -> Routed {
        let repo = self.repo(repo)?;
        if repo.refs.contains_key(branch) {
            return Err(Reply { status: 409, ..bad("Reference already exists") });
        }
        let start = repo.resolve(settings["startingPoint"].as_str().unwrap_or("main"));
        let start = start.ok_or_else(|| refusal(404, "RevisionNotFound", "Invalid rev id"))?.0.clone();
        repo.refs.insert(branch.into(), start);
        Ok(json_reply(&json!({})))
    }

    fn preupload(&mut self, repo: &str, branch: &str, question: &Value) -> Routed {
        let head = self.head(repo, branch)?;
        let mut files = Vec::new();
        for file in batch(question, "files")? {
            let path = text(file, "path")?;
            let bytes = size(file)?;
            let sample = decoded(file, "sample")?;
            if sample.len() as u64 != bytes.min(SAMPLE_BYTES) {
                return Err(bad("`sample` must be the first 512 bytes"));
            }
            let ignored = self.state.faults.take(&self.request.target, |fault| {
                matches!(fault, Fault::Ignore { path: ignored } if ignored == path).then_some(())
            });
            let mode = if repo::needs_lfs(path, bytes, &sample) { "lfs" } else { "regular" };
            let mut answer = json!({"path": path, "uploadMode": mode, "shouldIgnore": ignored.is_some()});
            if let Some(stored) = self.repo(repo)?.commits.get(&head).and_then(|tree| tree.get(path)) {
                answer["oid"] = json!(stored.lfs.as_ref().map_or(&stored.oid, |lfs| &lfs.sha256));
            }
            files.push(answer);
        }
        Ok(json_reply(&json!({"files": files, "commitOid": head})))
    }

    fn commit(&mut self, name: &str, branch: &str, body: &[u8]) -> Routed {
        let records: Vec<Value> = (body.trim_ascii_end().split(|&byte| byte == b'\n'))
            .map(|line| serde_json::from_slice(line).map_err(|_| bad("A line is not JSON")))
            .collect::<Routed<_>>()?;
        let (header, records) = (records.split_first())
            .filter(|(first, _)| first["key"] == "header" && first["value"]["summary"].is_string())
            .ok_or_else(|| bad("The first line must be a header with a summary"))?;
        let head = self.head(name, branch)?;
        if header["value"]["parentCommit"].as_str().is_some_and(|parent| !head.starts_with(parent)) {
            return Err(Reply { status: 412, ..bad("The branch has moved since that commit") });
        }
        let mut tree = self.repo(name)?.commits.get(&head).cloned().unwrap_or_default();
        for record in records {
            let path = text(&record["value"], "path")?;
            if !is_contained(path) {
                return Err(bad("Invalid path"));
            }
            let dropped = self.state.faults.take(&self.request.target, |fault| {
                matches!(fault, Fault::DropFromCommit { path: dropped } if dropped == path).then_some(())
            });
            if dropped.is_some() {
                continue;
            }
            match self.content_of(name, record, &head)? {
                Some(file) => drop(tree.insert(path.into(), file)),
                None => drop(tree.remove(path).ok_or_else(|| refusal(404, "EntryNotFound", "No such file"))?),
            }
        }
        let hash = sha256_hex(&[head.as_bytes(), body].concat())[..head.len()].to_owned();
        let repo = self.repo(name)?;
        repo.commits.insert(hash.clone(), tree);
        repo.refs.insert(branch.into(), hash.clone());
        let url = format!("{}/{name}/commit/{hash}", self.shared.hub_url);
        Ok(json_reply(&json!({"success": true, "commitOid": hash, "commitUrl": url})))
    }

    /// The file that a commit's record puts in place, or None if it deletes one.
    fn content_of(&mut self, repo: &str, record: &Value, head: &str) -> Routed<Option<StoredFile>> {
        let value = &record["value"];
        match text(record, "key")? {
            "file" if value["encoding"] == "base64" => {
                let content = decoded(value, "content")?;
                locked(self.logged).inline.push(FileDigest::of_bytes(&content));
                let sample = &content[..content.len().min(SAMPLE_BYTES as usize)];
                if !content.is_empty() && repo::needs_lfs(text(value, "path")?, content.len() as u64, sample)
                {
                    return Err(bad("This file must be sent through LFS"));
                }
                store_inline(&self.shared.store, &content, head).map(Some)
            }
            "lfsFile" if value["algo"] == "sha256" => {
                let digest = FileDigest { sha256: text(value, "oid")?.into(), bytes: size(value)? };
                let source = self.repo(repo)?.object(&digest).ok_or_else(|| bad("No such LFS object"))?;
                Ok(Some(StoredFile::large(source, digest, head)))
            }
            "deletedFile" => Ok(None),
            _ => Err(bad("Unknown record")),
        }
    }
}

fn store_inline(store: &Path, content: &[u8], commit: &str) -> Routed<StoredFile> {
    let source = store.join(sha256_hex(content));
    if !source.exists() {
        fs::write(&source, content).map_err(broken)?;
    }
    Ok(StoredFile::small(source, content, commit))
}
