//! The commit itself: writing it, sending it at most once, and checking the result.

use std::cell::Cell;
use std::env;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use d3pack_base::{Error, ErrorKind, IoContext, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Head, moved, parse, some_of};
use super::local::Local;
use super::plan::{ATTRIBUTES, Changes, Transfer};
use super::send::{JSON_LINES, Outgoing};
use super::{Commit, CommitFile};
use crate::download::Meter;

/// The request's body. Small files travel inside it, up to a gigabyte, so it is kept in a temporary file.
pub(super) struct Records {
    file: File,
    bytes: u64,
}

fn in_temporary_file<T>(result: io::Result<T>) -> Result<T> {
    result.writing(&env::temp_dir()).map_err(|error| error.with_hint("set TMPDIR to a folder with room"))
}

impl Records {
    pub fn write(summary: &str, parent: &str, deleted: &[String], transfer: &Transfer) -> Result<Self> {
        let mut out = BufWriter::new(in_temporary_file(tempfile::tempfile())?);
        let mut record = |key: &str, value: Value| {
            in_temporary_file(writeln!(out, "{}", json!({"key": key, "value": value})))
        };
        record("header", json!({"summary": summary, "description": "", "parentCommit": parent}))?;
        for path in deleted {
            record("deletedFile", json!({"path": path}))?;
        }
        for CommitFile { path, digest, .. } in &transfer.large {
            record(
                "lfsFile",
                json!({"path": path, "algo": "sha256", "oid": digest.sha256, "size": digest.bytes}),
            )?;
        }
        for file in &transfer.inline {
            write_inline(&mut out, file)?;
        }
        let bytes = in_temporary_file(out.stream_position())?;
        Ok(Self { file: in_temporary_file(out.into_inner().map_err(io::Error::from))?, bytes })
    }

    /// Sends the commit and returns its hash.
    ///
    /// Repeating the request is safe, since the Hub refuses it once the branch has left `parent`.
    pub fn push(&mut self, api: &Api, commit: &Commit, parent: &str, meter: &Meter) -> Result<String> {
        #[derive(Deserialize)]
        struct Made {
            #[serde(rename = "commitOid")]
            hash: String,
        }
        let url = api.remote.api_url("commit", &commit.branch);
        let bytes = self.bytes;
        // Tries that were sent whole and not plainly turned down. Any of them may have been carried out.
        let open_tries = Cell::new(0);
        let mut fill = |offset, block: &mut [u8]| {
            meter.reach_share(offset, bytes)?;
            in_temporary_file(
                self.file.seek(SeekFrom::Start(offset)).and_then(|_| self.file.read_exact(block)),
            )?;
            open_tries.update(|tries| tries + u32::from(offset + block.len() as u64 == bytes));
            Ok(())
        };
        let outcome = api.retry(|| {
            let before = open_tries.get();
            let answer = Outgoing::post(&url, JSON_LINES).send(&api.remote.http, bytes, &mut fill)?;
            if answer.reply.response.status().is_client_error() {
                open_tries.set(before);
            }
            if answer.reply.status() == 412 {
                return Ok(None);
            }
            let made: Made = parse(&api.accepted(answer, false)?.body)?;
            Ok(Some(api.remote.checked_commit(made.hash)?))
        });
        let hash = match outcome {
            Ok(Some(hash)) => hash,
            Ok(None) if open_tries.get() == 0 => return Err(moved(commit, parent, "nothing was committed")),
            Err(error) if open_tries.get() == 0 => return Err(error),
            unsure => match (landed(api, commit, parent), unsure) {
                (Ok(Some(hash)), _) => hash,
                (Ok(None), Ok(_)) => return Err(moved(commit, parent, "it does not hold these files")),
                (_, Err(error)) | (Err(error), _) => {
                    return Err(error.at("it is not known whether the commit was made"));
                }
            },
        };
        // The commit is made, so a request to stop comes too late to report.
        meter.reach_share(bytes, bytes).ok();
        Ok(hash)
    }
}

fn write_inline(out: &mut impl Write, file: &CommitFile) -> Result<()> {
    let path = json!(file.path);
    in_temporary_file(write!(
        out,
        r#"{{"key":"file","value":{{"path":{path},"encoding":"base64","content":""#
    ))?;
    let mut encoder = EncoderWriter::new(out, &BASE64_STANDARD);
    Local::open(file)?.read_all(|block| in_temporary_file(encoder.write_all(block)))?;
    in_temporary_file(encoder.finish().and_then(|out| out.write_all(b"\"}}\n")))
}

/// The branch's head, if it has moved on from `parent` to a commit that holds the files.
fn landed(api: &Api, commit: &Commit, parent: &str) -> Result<Option<String>> {
    match api.head(&commit.branch)? {
        Head::At { commit: head, .. } if head != parent => match check_published(api, commit, &head) {
            Err(error) if error.kind() == ErrorKind::Check => Ok(None),
            checked => checked.map(|()| Some(head)),
        },
        _ => Ok(None),
    }
}

/// Holds the Hub's listing of `hash` to the files.
pub(super) fn check_published(api: &Api, commit: &Commit, hash: &str) -> Result<()> {
    let changes = Changes::between(commit, &api.listing(hash)?)?;
    let findings = [
        ("lacks", changes.added.iter().map(|file| file.path.as_str()).collect::<Vec<_>>()),
        (
            "has other content for",
            changes
                .changed
                .iter()
                .map(|file| file.path.as_str())
                .filter(|path| *path != ATTRIBUTES)
                .collect(),
        ),
        ("still has", changes.deleted.iter().map(String::as_str).collect()),
    ];
    let findings: Vec<String> = (findings.iter().filter(|(_, paths)| !paths.is_empty()))
        .map(|(finding, paths)| format!("{finding} {}", some_of(paths)))
        .collect();
    if findings.is_empty() {
        return Ok(());
    }
    Err(Error::check(format!("the published listing {}", findings.join(", and ")))
        .with_hint("do not use that commit; run it again to send what differs"))
}
