//! The routes that take in large files by Git LFS, whole or in parts.

use d3pack_base::hash::{FileDigest, sha256_hex};
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::reply::{Reply, Routed, bad, json_reply, quoted};
use crate::request::SIGNATURE;
use crate::writes::{Write, digest, list, text};

/// An upload longer than this goes in parts of this length.
const PART_BYTES: u64 = 5 << 20;

impl Write<'_> {
    pub fn offer_uploads(&mut self, repo: &str, question: &Value) -> Routed {
        let part_bytes = self.state.faults.take(&self.request.target, |fault| match fault {
            Fault::PartSize(bytes) => Some(*bytes),
            _ => None,
        });
        let verify = format!("{}/{repo}.git/info/lfs/objects/verify", self.shared.hub_url);
        let mut objects = Vec::new();
        for object in list(question, "objects")? {
            let digest = digest(object)?;
            let mut answer = object.clone();
            if self.repo(repo)?.object(&digest).is_none() {
                let upload = self.offer(repo, &digest, part_bytes.unwrap_or(PART_BYTES));
                answer["actions"] = json!({"upload": upload, "verify": {"href": verify}});
            }
            objects.push(answer);
        }
        Ok(json_reply(&json!({"objects": objects})))
    }

    fn offer(&self, repo: &str, digest: &FileDigest, part_bytes: u64) -> Value {
        let url = format!("{}/lfs/{repo}/{}", self.shared.storage_url, digest.sha256);
        if digest.bytes <= part_bytes {
            return json!({"href": format!("{url}?{SIGNATURE}")});
        }
        let mut header = json!({"chunk_size": part_bytes.to_string()});
        for number in 1..=digest.bytes.div_ceil(part_bytes) {
            header[number.to_string()] = format!("{url}/part/{number}?{SIGNATURE}").into();
        }
        let href = format!("{}/api/complete_multipart/{repo}?{SIGNATURE}", self.shared.hub_url);
        json!({"href": href, "header": header})
    }

    pub fn store_part(&mut self, sha256: &str, number: &str, part: Vec<u8>) -> Routed {
        let number = number.parse().map_err(|_| bad("Invalid part number"))?;
        let reply = Reply::text(200, "").with("ETag", quoted(&sha256_hex(&part)));
        self.state.parts.entry(sha256.into()).or_default().insert(number, part);
        Ok(reply)
    }

    pub fn join_parts(&mut self, repo: &str, receipts: &Value) -> Routed {
        let sha256 = text(receipts, "oid")?;
        let parts = self.state.parts.remove(sha256).ok_or_else(|| Reply::text(404, ""))?;
        self.store_object(repo, sha256, &Vec::from_iter(parts.into_values()).concat())
    }

    pub fn verify(&mut self, repo: &str, object: &Value) -> Routed {
        let stored = self.repo(repo)?.object(&digest(object)?);
        stored.map(|_| json_reply(&json!({}))).ok_or_else(|| Reply { status: 404, ..bad("No such object") })
    }
}
