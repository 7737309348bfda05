//! A bundle's files against its entry.

use std::collections::{BTreeMap, BTreeSet};

use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, ErrorKind, Progress, Result, files, text};
use d3pack_registry::format::{Entry, FileRecord, Role};
use d3pack_registry::layout;
use d3pack_registry::tensors::{WEIGHT_FILES, WEIGHTS_FOLDER};

use crate::{COMPILED, Cause, Contents, FILE_CHECK_HINT, Finding, compiled_graph, is_outside_entry};

/// The entry with its file's bytes, or why that file is damaged.
pub fn read_entry(contents: &dyn Contents) -> Result<Result<(Entry, Vec<u8>), Finding>> {
    if !contents.paths().contains(layout::ENTRY) {
        let message = format!("`{}` is not a bundle: it has no {}", contents.location(), layout::ENTRY);
        return Err(Error::input(message).with_hint("name a folder that `d3pack convert` wrote"));
    }
    let bytes = contents.read(layout::ENTRY, files::MAX_JSON_BYTES)?;
    Entry::require_known_format(&bytes, layout::ENTRY)?;
    Ok(Entry::parse(&bytes, layout::ENTRY)
        .map(|entry| (entry, bytes))
        .map_err(|error| Cause::Files.finding(layout::ENTRY, error)))
}

pub fn check(
    contents: &dyn Contents,
    entry: &Entry,
    entry_file: &[u8],
    progress: &dyn Progress,
) -> Result<Vec<Finding>> {
    let present = contents.paths();
    let compiled = compiled_weights(&present, entry);
    let listed = entry.files.iter().map(|(path, record)| (path.as_str(), Some(record)));
    let expected: BTreeMap<_, _> = listed.chain(compiled).collect();
    let (found, missing): (Vec<_>, Vec<_>) =
        expected.keys().copied().partition(|&path| present.contains(path));
    let mut findings: Vec<_> =
        missing.into_iter().map(|path| Cause::Files.finding(path, "missing")).collect();
    for (path, digest) in found.iter().zip(contents.digests(&found, progress)) {
        match (digest, expected[path]) {
            (Err(error), _) if error.kind() == ErrorKind::Environment => return Err(error),
            (Err(error), _) => findings.push(Cause::Files.finding(path, error)),
            (Ok(digest), Some(record)) if digest.sha256 == record.sha256 && digest.bytes == record.bytes => {}
            (Ok(digest), Some(record)) if entry.files.contains_key(*path) => findings.push(changed(contents, path, record, &digest)),
            _ => findings.push(
                Cause::Files.finding(path, "stale: compiled from other weights than its package's, and `D3Manager` would load it").then(format!("delete the {COMPILED} folder")),
            ),
        }
    }
    let extra = present.iter().filter(|path| !entry.files.contains_key(*path) && !is_outside_entry(path));
    findings.extend(extra.map(|path| {
        Cause::Files
            .finding(path, "extra: the entry does not list it")
            .then("move the extra files out of the bundle")
    }));
    if !present.contains(layout::CHECKSUMS) {
        findings.push(Cause::Files.finding(layout::CHECKSUMS, "missing"));
    } else {
        let found = contents.read(layout::CHECKSUMS, files::MAX_JSON_BYTES)?;
        let expected = entry.checksums(entry_file);
        if found != expected.as_bytes() {
            // The entry's own line endings may have changed too, and it is listed there.
            let restored =
                entry.checksums(String::from_utf8_lossy(entry_file).replace("\r\n", "\n").as_bytes());
            findings.push(
                line_endings(layout::CHECKSUMS, &found, &sha256_hex(restored.as_bytes())).unwrap_or_else(
                    || {
                        let message =
                            format!("it does not agree with {}, so one of them was changed", layout::ENTRY);
                        Cause::Files.finding(layout::CHECKSUMS, message)
                    },
                ),
            );
        }
    }
    findings.sort_by(|a, b| a.subject.cmp(&b.subject));
    Ok(findings)
}

/// The weight files of compiled folders, each with the record of its package's, which compiling leaves unchanged.
fn compiled_weights<'a>(
    present: &'a BTreeSet<String>,
    entry: &'a Entry,
) -> impl Iterator<Item = (&'a str, Option<&'a FileRecord>)> {
    present.iter().filter_map(|path| {
        let (folder, file) = path.split_once("/weights/").filter(|(_, file)| WEIGHT_FILES.contains(file))?;
        let packaged = format!("{}.mlpackage/{WEIGHTS_FOLDER}{file}", compiled_graph(folder)?);
        Some((path.as_str(), entry.files.get(&packaged)))
    })
}

/// The finding for a file that would have this hash but for Windows' line endings.
fn line_endings(path: &str, content: &[u8], sha256: &str) -> Option<Finding> {
    let restored = str::from_utf8(content).ok()?.replace("\r\n", "\n");
    (sha256_hex(restored.as_bytes()) == sha256).then(|| {
        Cause::Files
            .finding(path, "changed: its line endings are now CRLF, as git's `core.autocrlf` makes them")
            .then("clone with `git -c core.autocrlf=false clone`, or use `d3pack pull`")
    })
}

fn changed(contents: &dyn Contents, path: &str, record: &FileRecord, found: &FileDigest) -> Finding {
    const IMPOSTOR_BYTES: u64 = 1 << 20;
    let may_have_gained_returns = found.bytes > record.bytes && found.bytes <= record.bytes.saturating_mul(2);
    let content = may_have_gained_returns.then(|| contents.read(path, files::MAX_JSON_BYTES).ok()).flatten();
    if let Some(finding) = content.and_then(|content| line_endings(path, &content, &record.sha256)) {
        return finding;
    }
    let start = (found.bytes <= IMPOSTOR_BYTES).then(|| contents.read(path, IMPOSTOR_BYTES).ok()).flatten();
    let what = match start.as_deref().and_then(files::impostor) {
        Some(impostor) => impostor.into(),
        None if found.bytes < record.bytes => format!("{} bytes, so it may be cut off", found.bytes),
        None => format!("{} bytes with SHA-256 {}", found.bytes, text::short_hash(&found.sha256)),
    };
    Cause::Files.finding(
        path,
        format!(
            "changed: expected {} bytes with SHA-256 {}, found {what}",
            record.bytes,
            text::short_hash(&record.sha256)
        ),
    )
}

/// Fails unless the model files are those of the entry's digest. Attachments may differ, as an edited card does.
pub fn require_model_files(contents: &dyn Contents, entry: &Entry, progress: &dyn Progress) -> Result<()> {
    let mismatch = |name: &str| {
        Error::check(format!("`{name}` of `{}` is not what the bundle's entry says", contents.location()))
            .with_hint(FILE_CHECK_HINT)
    };
    let names: Vec<_> =
        entry.files.keys().map(String::as_str).filter(|name| Role::of(name) == Role::Model).collect();
    let present = contents.paths();
    if let Some(name) = names.iter().find(|name| !present.contains(**name)) {
        return Err(mismatch(name));
    }
    names.iter().zip(contents.digests(&names, progress)).try_for_each(|(name, found)| {
        if found?.sha256 == entry.files[*name].sha256 { Ok(()) } else { Err(mismatch(name)) }
    })
}
