//! Uploads large files, by Git LFS and the Hub's multipart extension of it.

use std::collections::BTreeMap;
use std::ops::Range;

use d3pack_base::{Error, ErrorKind, Result};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::CommitFile;
use super::api::{Api, BATCH_FILES, malformed, parse};
use super::local::Local;
use super::send::{JSON, LFS_JSON, Outgoing};
use crate::download::Meter;
use crate::http::redirect_target;

/// Where one part goes, and which bytes of the file it is.
type Part = (Url, Range<u64>);

pub(super) struct Uploader<'a> {
    pub api: &'a Api<'a>,
    pub branch: &'a str,
}

/// Content that the Hub lacks, and where it wants it.
pub(super) struct Missing<'a> {
    pub file: &'a CommitFile,
    upload: Action,
    verify: Option<Action>,
}

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    actions: Option<Actions>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Actions {
    upload: Option<Action>,
    verify: Option<Action>,
}

#[derive(Clone, Deserialize)]
struct Action {
    href: String,
    /// For a multipart upload: `chunk_size`, and each part's URL under its number.
    header: Option<BTreeMap<String, Value>>,
}

impl Uploader<'_> {
    /// Those of `files` whose content the Hub does not have.
    pub fn missing<'a>(&self, files: &[&'a CommitFile]) -> Result<Vec<Missing<'a>>> {
        let http = &self.api.remote.http;
        let repo = &self.api.remote.repo;
        let url = http.url(format!("{repo}.git/info/lfs/objects/batch").split('/'));
        let mut missing = Vec::new();
        for files in files.chunks(BATCH_FILES) {
            let question = json!({
                "operation": "upload",
                "transfers": ["basic", "multipart"],
                "hash_algo": "sha256",
                "ref": {"name": self.branch},
                "objects": files.iter().map(|file| pointer(file)).collect::<Vec<_>>(),
            });
            let batch: Batch = parse(&self.api.post(&Outgoing::post(&url, LFS_JSON), &question)?)?;
            for &file in files {
                let object = (batch.objects.iter().find(|object| object.oid == file.digest.sha256))
                    .ok_or_else(|| malformed(&format!("it does not say where to send `{}`", file.path)))?;
                if let Some(error) = &object.error {
                    let reason = http.quote(error["message"].as_str().unwrap_or("no reason given"));
                    return Err(Error::input(format!("`{repo}` will not take `{}`: {reason}", file.path))
                        .with_hint("check the Hub's limits on file size and storage"));
                }
                if let Some(Actions { upload: Some(upload), verify }) = &object.actions {
                    missing.push(Missing { file, upload: upload.clone(), verify: verify.clone() });
                }
            }
        }
        Ok(missing)
    }

    /// Sends one object, with a second go at fresh URLs if the first fails.
    ///
    /// That covers URLs that expired, bytes damaged on the way, and a finished upload whose reply was lost.
    pub fn upload(&self, object: Missing) -> Result<()> {
        let file = object.file;
        let meter = Meter::new(self.api.waiter.progress, file.digest.bytes);
        let sent = match self.send(&object, &meter) {
            Err(error) if error.kind() == ErrorKind::Environment => match self.missing(&[file]) {
                Ok(again) => again.first().map_or(Ok(()), |object| self.send(object, &meter)),
                Err(_) => Err(error),
            },
            sent => sent,
        };
        sent.and_then(|()| meter.reach(file.digest.bytes))
            .map_err(|error| error.at(format_args!("uploading `{}`", file.path)))
    }

    fn send(&self, object: &Missing, meter: &Meter) -> Result<()> {
        let file = object.file;
        let url = self.url(&object.upload.href)?;
        let mut local = Local::open(file)?;
        let mut hasher = Sha256::new();
        let mut put = |url, range| self.put(url, range, &mut local, &mut hasher, meter);
        if let Some(parts) = self.parts(&object.upload, file.digest.bytes)? {
            let mut receipts = Vec::new();
            for (url, range) in &parts {
                let etag = put(url, range.clone())?.ok_or_else(|| malformed("a part got no ETag"))?;
                receipts.push(json!({"partNumber": receipts.len() + 1, "etag": etag}));
            }
            let request = Outgoing { signed: true, ..Outgoing::post(&url, LFS_JSON) };
            self.api.post(&request, &json!({"oid": file.digest.sha256, "parts": receipts}))?;
        } else {
            put(&url, 0..file.digest.bytes)?;
        }
        if let Some(verify) = &object.verify {
            self.api.post(&Outgoing::post(&self.url(&verify.href)?, JSON), &pointer(file))?;
        }
        Ok(())
    }

    /// Sends `range` of the file, with retries, and returns its ETag. `hasher` has seen all before it.
    fn put(
        &self,
        url: &Url,
        range: Range<u64>,
        local: &mut Local,
        hasher: &mut Sha256,
        meter: &Meter,
    ) -> Result<Option<String>> {
        let request = Outgoing { method: Method::PUT, url, content_type: None, signed: true };
        let before = hasher.clone();
        let mut fill = |offset, block: &mut [u8]| {
            if offset == 0 {
                hasher.clone_from(&before);
            }
            meter.reach(range.start + offset)?;
            local.read_checked(range.start + offset, block, hasher)
        };
        let api = self.api;
        let length = range.end - range.start;
        let answer = api.retry(|| api.accepted(request.send(&api.remote.http, length, &mut fill)?, true))?;
        Ok(answer.reply.header("etag").filter(|etag| !etag.is_empty()).map(str::to_owned))
    }

    /// The parts in order, if the upload is multipart.
    fn parts(&self, upload: &Action, bytes: u64) -> Result<Option<Vec<Part>>> {
        let Some(header) = &upload.header else { return Ok(None) };
        let Some(size) = header.get("chunk_size") else { return Ok(None) };
        let urls: BTreeMap<u64, &str> =
            header.iter().filter_map(|(number, url)| Some((number.parse().ok()?, url.as_str()?))).collect();
        let size = (size.as_u64().or_else(|| size.as_str()?.parse().ok()))
            .filter(|&size| size > 0 && bytes.div_ceil(size) == urls.len() as u64)
            .ok_or_else(|| malformed("its parts do not add up to the file"))?;
        let part = |(url, index): (&str, u64)| {
            let start = index * size;
            Ok((self.url(url)?, start..start + size.min(bytes - start)))
        };
        urls.into_values().zip(0..).map(part).collect::<Result<_>>().map(Some)
    }

    /// A URL that the server gave, held to the same rules as a redirect.
    fn url(&self, href: &str) -> Result<Url> {
        redirect_target(&self.api.remote.http.url([]), Some(href))
    }
}

fn pointer(file: &CommitFile) -> Value {
    json!({"oid": file.digest.sha256, "size": file.digest.bytes})
}
