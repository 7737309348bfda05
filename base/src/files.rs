//! Reading files that users supply, and finding d3pack's own cache.

use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Fault, IoContext, Result, text};

/// The largest JSON file read whole. Qwen's tokenizer, the largest real one, is 13 MB.
pub const MAX_JSON_BYTES: u64 = 256 << 20;

/// Opens a regular file. A pipe or a device in its place would block or never end.
pub fn open(path: &Path) -> Result<File> {
    if !fs::metadata(path).reading(path)?.is_file() {
        return Err(
            Error::input(format!("`{}` is not a regular file", path.display())).with_hint("check the path")
        );
    }
    File::open(path).reading(path)
}

/// Reads a whole file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut file = open(path)?;
    let length = file.metadata().reading(path)?.len();
    if length > limit {
        let length = text::size(length);
        let limit = text::size(limit);
        return Err(Error::input(format!("`{}` is {length}, over the limit of {limit}", path.display())));
    }
    let mut bytes = Vec::with_capacity(length as usize);
    file.read_to_end(&mut bytes).reading(path)?;
    Ok(bytes)
}

/// Reads and parses a JSON file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_json(&read(path, MAX_JSON_BYTES)?, &path.display().to_string())
}

/// Parses the JSON file called `name`, with or without a byte-order mark.
pub fn parse_json<'a, T: Deserialize<'a>>(bytes: &'a [u8], name: &str) -> Result<T> {
    serde_json::from_slice(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)).map_err(|cause| {
        impostor_error(bytes, name).unwrap_or_else(|| {
            Error::input(format!("`{name}` cannot be used: {cause}"))
                .with_hint("restore the file from its origin, or correct it")
        })
    })
}

/// JSON as d3pack writes it to files: two-space indent and a final newline.
pub fn json_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(value).expect("d3pack's formats have only string keys");
    bytes.push(b'\n');
    bytes
}

/// Names what failed downloads leave in place of a file, given the file's first bytes.
pub fn impostor(start: &[u8]) -> Option<&'static str> {
    let lower = start[..start.len().min(256)].trim_ascii_start().to_ascii_lowercase();
    if start.is_empty() {
        Some("an empty file")
    } else if lower.starts_with(b"version https://git-lfs") {
        Some("a Git LFS pointer")
    } else if lower.starts_with(b"<!doctype html") || lower.starts_with(b"<html") {
        Some("an HTML page")
    } else {
        None
    }
}

/// The error for a file called `name` that [`impostor`] recognises.
pub fn impostor_error(start: &[u8], name: &str) -> Option<Error> {
    impostor(start).map(|what| {
        Error::input(format!("`{name}` is {what}, not the real content"))
            .with_hint("in a git clone, run `git lfs pull`; otherwise download the file again")
            .because(Fault::DamagedFile { path: name.into() })
    })
}

/// Whether `path` is relative, uses `/`, and cannot leave the folder that it is joined to.
pub fn is_contained(path: &str) -> bool {
    !path.chars().any(|c| c == '\\' || c.is_control())
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// The absolute path with no links or `..`, of something that need not exist yet.
pub fn resolved(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).components() {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real
}

/// An environment variable's value, unless it is unset or empty.
pub fn env_path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// d3pack's own cache: `D3PACK_CACHE`, else `d3pack` in the XDG cache folder.
pub fn cache_dir() -> Result<PathBuf> {
    let user_cache = || env_path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    env_path("D3PACK_CACHE").or_else(|| Some(user_cache()?.join("d3pack"))).ok_or_else(|| {
        Error::environment("there is no home folder to keep a cache in")
            .with_hint("set D3PACK_CACHE to a folder")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_relative_paths_are_contained() {
        assert!(is_contained("a.mlpackage/Data/weight.bin"));
        for path in ["", "/etc/passwd", "../a", "a/../../b", "a//b", "./a", "a\\b", "a\nb", "a/"] {
            assert!(!is_contained(path), "{path:?}");
        }
    }

    #[test]
    fn failed_downloads_are_named() {
        let message = |bytes: &[u8]| parse_json::<u8>(bytes, "x.json").unwrap_err().to_string();
        assert!(message(b"").contains("an empty file"));
        assert!(message(b"version https://git-lfs.github.com/spec/v1\n").contains("a Git LFS pointer"));
        assert!(message(b"\n<!DOCTYPE html><html>").contains("an HTML page"));
        assert_eq!(parse_json::<u8>(b"\xEF\xBB\xBF7", "x.json"), Ok(7));
    }
}
