//! The routes that take in large files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use d3pack_base::hash::{FileDigest, HashingWriter, is_hex};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::receive::Upload;
use crate::routes::{Routed, json_reply, quoted};
use crate::wire::Reply;
use crate::writes::{Write, bad, batch, broken, size, text};
use crate::{Fault, PART_BYTES, SIGNATURE};

/// A multipart upload that has begun.
pub(crate) struct Multipart {
    repo: String,
    sha256: String,
    parts: BTreeMap<u64, Upload>,
}

fn digest(object: &Value) -> Routed<FileDigest> {
    let sha256 =
        Some(text(object, "oid")?).filter(|oid| is_hex(oid, 64)).ok_or_else(|| bad("Invalid oid"))?;
    Ok(FileDigest { sha256: sha256.into(), bytes: size(object)? })
}

fn etag(part: &Upload) -> String {
    quoted(&part.digest.sha256[..32])
}

impl Write<'_> {
    pub fn offer_uploads(&mut self, repo: &str, question: &Value) -> Routed {
        if question["operation"] != "upload" || question["hash_algo"] != "sha256" {
            return Err(bad("Only uploads by sha256 are served"));
        }
        let part_bytes = self.state.faults.take(&self.request.target, |fault| match fault {
            Fault::PartSize(bytes) => Some(*bytes.max(&1)),
            _ => None,
        });
        let in_parts = question["transfers"].as_array().is_some_and(|all| all.contains(&json!("multipart")));
        let part_bytes = if in_parts { part_bytes.unwrap_or(PART_BYTES) } else { u64::MAX };
        let mut objects = Vec::new();
        for object in batch(question, "objects")? {
            let digest = digest(object)?;
            let mut answer = json!({"oid": digest.sha256, "size": digest.bytes});
            if self.repo(repo)?.object(&digest).is_none() {
                let verify = format!("{}/{repo}.git/info/lfs/objects/verify", self.shared.hub_url);
                answer["actions"] =
                    json!({"upload": self.offer(repo, digest, part_bytes), "verify": {"href": verify}});
            }
            objects.push(answer);
        }
        Ok(json_reply(&json!({"objects": objects})))
    }

    fn offer(&mut self, repo: &str, digest: FileDigest, part_bytes: u64) -> Value {
        let url = format!("{}/lfs/{repo}/{}", self.shared.storage_url, digest.sha256);
        if digest.bytes <= part_bytes {
            return json!({"href": format!("{url}?{SIGNATURE}")});
        }
        let upload = self.state.multiparts.len();
        let mut header = json!({"chunk_size": part_bytes.to_string()});
        for number in 1..=digest.bytes.div_ceil(part_bytes) {
            header[number.to_string()] = format!("{url}/{upload}/part/{number}?{SIGNATURE}").into();
        }
        let begun = Multipart { repo: repo.into(), sha256: digest.sha256, parts: BTreeMap::new() };
        self.state.multiparts.push(Some(begun));
        let href = format!("{}/api/complete_multipart/{upload}?{SIGNATURE}", self.shared.hub_url);
        json!({"href": href, "header": header})
    }

    pub fn store_object(&mut self, repo: &str, sha256: &str, body: Upload) -> Routed {
        if body.digest.sha256 != sha256 {
            return Err(bad("The content does not match its oid"));
        }
        let path = self.shared.store.join(sha256);
        let reply = Reply::text(200, "").with("ETag", etag(&body));
        body.path.persist(&path).map_err(|failure| broken(failure.error))?;
        self.repo(repo)?.objects.insert(sha256.into(), (path, body.digest.bytes));
        Ok(reply)
    }

    fn multipart(&mut self, upload: &str) -> Option<&mut Option<Multipart>> {
        self.state.multiparts.get_mut(upload.parse::<usize>().ok()?)
    }

    pub fn store_part(&mut self, upload: &str, number: &str, body: Upload) -> Routed {
        let found = self.multipart(upload).and_then(Option::as_mut).zip(number.parse().ok());
        let (upload, number) = found.ok_or_else(|| Reply::text(404, ""))?;
        let reply = Reply::text(200, "").with("ETag", etag(&body));
        upload.parts.insert(number, body);
        Ok(reply)
    }

    /// Ends a multipart upload, whether or not its parts are sound.
    pub fn join_parts(&mut self, upload: &str, receipts: &Value) -> Routed {
        let upload = self.multipart(upload).and_then(Option::take).ok_or_else(|| Reply::text(404, ""))?;
        let issued: Value = upload
            .parts
            .iter()
            .map(|(number, part)| json!({"partNumber": number, "etag": etag(part)}))
            .collect();
        if receipts["oid"] != upload.sha256.as_str() || receipts["parts"] != issued {
            return Err(bad("The parts are not those that were uploaded"));
        }
        let mut whole = HashingWriter::new(NamedTempFile::new_in(&self.shared.store).map_err(broken)?);
        for part in upload.parts.into_values() {
            File::open(&part.path).and_then(|mut file| io::copy(&mut file, &mut whole)).map_err(broken)?;
        }
        let (file, digest) = whole.finish();
        self.store_object(&upload.repo, &upload.sha256, Upload { path: file.into_temp_path(), digest })
    }

    pub fn verify(&mut self, repo: &str, object: &Value) -> Routed {
        let stored = self.repo(repo)?.object(&digest(object)?);
        stored.map(|_| json_reply(&json!({}))).ok_or_else(|| Reply { status: 404, ..bad("No such object") })
    }
}
