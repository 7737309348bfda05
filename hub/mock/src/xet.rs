//! The routes that take in large files by Xet: blocks of chunks (xorbs), then a shard that lists each file's chunks.
//!
//! Chunks must come uncompressed, as they do with `HF_XET_XORB_COMPRESSION_POLICY=none`.

use d3pack_base::hash::FileDigest;
use serde_json::json;

use crate::reply::{Reply, Routed, bad, json_reply};
use crate::state::{Shared, locked};
use crate::writes::Write;

/// What Xet storage is shown in place of the user's token.
pub const XET_TOKEN: &str = "mock-xet-token";

/// A shard is a list of these: a hash, and four numbers.
type Record = [u8; 48];

/// Where to upload to `repo`.
pub(crate) fn grant(shared: &Shared, repo: &str) -> Reply {
    let url = format!("{}/xet/{repo}", shared.storage_url);
    json_reply(&json!({"casUrl": url, "accessToken": XET_TOKEN, "exp": u32::MAX}))
}

fn hash(record: &Record) -> String {
    record[..32].as_chunks().0.iter().map(|word| format!("{:016x}", u64::from_le_bytes(*word))).collect()
}

fn number(record: &Record, index: usize) -> usize {
    u32::from_le_bytes(record[32..].as_chunks().0[index]) as usize
}

impl Write<'_> {
    pub fn store_xorb(&mut self, hash: &str, mut body: &[u8]) -> Routed {
        let mut chunks = Vec::new();
        // A chunk's header has a version, its length, its compression and its length without that.
        while let Some((&[0, low, middle, high, 0, ..], rest)) = body.split_first_chunk::<8>() {
            let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
            let (chunk, rest) = rest.split_at_checked(length).ok_or_else(|| bad("A chunk is cut off"))?;
            chunks.push(chunk.to_vec());
            body = rest;
        }
        self.state.xorbs.insert(hash.into(), chunks);
        Ok(json_reply(&json!({"was_inserted": true})))
    }

    pub fn store_shard(&mut self, repo: &str, body: &[u8]) -> Routed {
        let mut records = body.as_chunks().0.iter().skip(1);
        while let Some(file) = records.next().filter(|record| record[..32] != [0xFF; 32]) {
            let runs = number(file, 1);
            let mut content = Vec::new();
            for run in records.by_ref().take(runs) {
                let xorb = self.state.xorbs.get(&hash(run));
                let chunks = xorb.and_then(|chunks| chunks.get(number(run, 2)..number(run, 3)));
                content.extend(chunks.ok_or_else(|| bad("No such chunks, or compressed ones"))?.concat());
            }
            // Each run has a proof, and the file's SHA-256 comes after those.
            let sha256 = hash(records.nth(runs).ok_or_else(|| bad("The shard is cut off"))?);
            self.store_object(repo, &sha256, &content)?;
            locked(self.logged).delivered.push(FileDigest::of_bytes(&content));
        }
        Ok(json_reply(&json!({"result": 1})))
    }
}
