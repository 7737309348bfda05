//! The routes that change a repository, or prepare to.

use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use d3pack_base::hash::{FileDigest, sha256_hex};
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::reply::{Reply, Routed, bad, json_reply, refusal};
use crate::repo::{Repo, StoredFile, Tree, needs_lfs};
use crate::request::Request;
use crate::state::{Shared, State, locked};

const FIRST_ATTRIBUTES: &[u8] = b"*.bin filter=lfs diff=lfs merge=lfs -text\n";

/// A `POST` or a `PUT` being answered.
pub(crate) struct Write<'a> {
    pub request: &'a Request,
    pub logged: &'a Mutex<Request>,
    pub state: &'a mut State,
    pub shared: &'a Shared,
}

pub(crate) fn text<'a>(value: &'a Value, key: &str) -> Routed<&'a str> {
    value[key].as_str().ok_or_else(|| bad(&format!("`{key}` must be a string")))
}

pub(crate) fn list<'a>(value: &'a Value, key: &str) -> Routed<&'a Vec<Value>> {
    value[key].as_array().ok_or_else(|| bad(&format!("`{key}` must be a list")))
}

fn size(value: &Value) -> Routed<u64> {
    value["size"].as_u64().ok_or_else(|| bad("`size` must be a number"))
}

/// The large file that `pointer` names.
pub(crate) fn digest(pointer: &Value) -> Routed<FileDigest> {
    Ok(FileDigest { sha256: text(pointer, "oid")?.into(), bytes: size(pointer)? })
}

fn decoded(value: &Value, key: &str) -> Routed<Vec<u8>> {
    BASE64_STANDARD.decode(text(value, key)?).map_err(|_| bad(&format!("`{key}` must be base64")))
}

impl Write<'_> {
    pub fn repo(&mut self, repo: &str) -> Routed<&mut Repo> {
        self.state.repos.get_mut(repo).ok_or_else(|| refusal(404, "RepoNotFound", "Repository not found"))
    }

    /// Takes in a large file, which must be the one that the client says.
    pub fn store_object(&mut self, repo: &str, sha256: &str, content: &[u8]) -> Routed {
        if sha256_hex(content) != sha256 {
            return Err(bad("The content does not match its oid"));
        }
        let stored = (self.shared.keep(content), content.len() as u64);
        self.repo(repo)?.objects.insert(sha256.into(), stored);
        Ok(Reply::text(200, ""))
    }

    fn head(&mut self, repo: &str, branch: &str) -> Routed<String> {
        let head = self.repo(repo)?.refs.get(branch).cloned();
        head.ok_or_else(|| refusal(404, "RevisionNotFound", "Invalid rev id"))
    }

    pub fn create_repo(&mut self, settings: &Value) -> Routed {
        let name = format!("{}/{}", text(settings, "organization")?, text(settings, "name")?);
        let reply = json_reply(&json!({"url": format!("{}/{name}", self.shared.hub_url), "name": name}));
        if self.state.repos.contains_key(&name) {
            return Err(Reply { status: 409, ..reply });
        }
        let private = settings["visibility"] == "private";
        let mut repo = Repo { private, ..Repo::default() };
        let first = sha256_hex(name.as_bytes())[..40].to_owned();
        let attributes = StoredFile::small(self.shared.keep(FIRST_ATTRIBUTES), FIRST_ATTRIBUTES, &first);
        repo.commits.insert(first.clone(), Tree::from([(".gitattributes".into(), attributes)]));
        repo.refs.insert("main".into(), first);
        self.state.repos.insert(name, repo);
        Ok(reply)
    }

    pub fn create_branch(&mut self, repo: &str, branch: &str, settings: &Value) -> Routed {
        let repo = self.repo(repo)?;
        if repo.refs.contains_key(branch) {
            return Err(Reply { status: 409, ..bad("Reference already exists") });
        }
        let start = repo.resolve(settings["startingPoint"].as_str().unwrap_or("main"));
        let start = start.ok_or_else(|| refusal(404, "RevisionNotFound", "Invalid rev id"))?.0.clone();
        repo.refs.insert(branch.into(), start);
        Ok(json_reply(&json!({})))
    }

    pub fn preupload(&mut self, repo: &str, branch: &str, question: &Value) -> Routed {
        self.head(repo, branch)?;
        let mut files = Vec::new();
        for file in list(question, "files")? {
            let path = text(file, "path")?;
            let ignored = self.state.faults.take(&self.request.target, |fault| {
                matches!(fault, Fault::Ignore { path: ignored } if ignored == path).then_some(())
            });
            let mode =
                if needs_lfs(path, size(file)?, &decoded(file, "sample")?) { "lfs" } else { "regular" };
            files.push(json!({"path": path, "uploadMode": mode, "shouldIgnore": ignored.is_some()}));
        }
        Ok(json_reply(&json!({"files": files})))
    }

    pub fn commit(&mut self, name: &str, branch: &str, body: &[u8]) -> Routed {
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
                locked(self.logged).delivered.push(FileDigest::of_bytes(&content));
                if needs_lfs(text(value, "path")?, content.len() as u64, &content) {
                    return Err(bad("This file must be sent through LFS"));
                }
                Ok(Some(StoredFile::small(self.shared.keep(&content), &content, head)))
            }
            "lfsFile" if value["algo"] == "sha256" => {
                let digest = digest(value)?;
                let source = self.repo(repo)?.object(&digest).ok_or_else(|| bad("No such LFS object"))?;
                Ok(Some(StoredFile::large(source, digest, head)))
            }
            "deletedFile" => Ok(None),
            _ => Err(bad("Unknown record")),
        }
    }
}
