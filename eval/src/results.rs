//! Results, appended to a file as they come so that no later run asks again: one of the user's, or d3pack's cache.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use d3pack_base::checked::Snapshot;
use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, IoContext, Result, files, text};
use d3pack_runtime::lab::Sketch;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// It changes with any source that an answer depends on; see `build.rs`.
pub(crate) const BUILD: &str = env!("D3PACK_BUILD");

/// The first line, without which a file is somebody else's and is left alone.
const HEADER: &[u8] = b"{\"d3pack_eval_results\":1}\n";

/// Which of the two models.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Side {
    Source,
    Bundle,
}

/// One model's reply to one case.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// The hash of the model, its settings and the case.
    pub key: String,
    pub model: Side,
    /// The line or the row where the case stood when it ran.
    pub line: usize,
    pub seconds: f64,
    /// One for each question, in request order.
    pub answers: Vec<Reply>,
}

/// What became of one question.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Reply {
    Answered {
        probabilities: Vec<f64>,
        /// Only for a probe.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        layers: Sketch,
    },
    Failed {
        error: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hint: Option<String>,
    },
}

#[derive(Default)]
enum Store {
    #[default]
    Memory,
    /// Locked, and never changed without saying so.
    Users(File, PathBuf),
    /// Shared between processes. Each line has a checksum, and any trouble only costs time.
    Cache { file: File, model_files: Snapshot },
}

/// The default keeps them only in memory.
#[derive(Default)]
pub struct Results {
    store: Store,
    records: HashMap<String, Record>,
}

impl Results {
    /// Those of one model in d3pack's cache; with `fresh`, none yet. `model_files` is from before they were hashed for
    /// `model`, and nothing is kept once they change.
    pub fn in_cache(model: &Value, model_files: Snapshot, fresh: bool) -> Self {
        let open = || {
            let folder = files::cache_dir().ok()?.join("eval");
            let name = sha256_hex(json!([BUILD, model]).to_string().as_bytes());
            fs::create_dir_all(&folder).ok()?;
            let path = folder.join(format!("{}.jsonl", text::short_hash(&name)));
            let mut file = File::options().read(true).append(true).create(true).open(path).ok()?;
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).ok()?;
            if bytes.last().is_some_and(|&last| last != b'\n') {
                file.write_all(b"\n").ok()?;
            }
            Some((file, bytes))
        };
        let Some((file, bytes)) = open() else { return Self::default() };
        let read = |line| {
            let (checksum, record): (String, &RawValue) = serde_json::from_slice(line).ok()?;
            let is_whole = sha256_hex(record.get().as_bytes()) == checksum;
            let record: Record = serde_json::from_str(record.get()).ok().filter(|_| is_whole)?;
            Some((record.key.clone(), record))
        };
        let records = bytes.split(|&byte| byte == b'\n').filter(|_| !fresh).filter_map(read).collect();
        Self { store: Store::Cache { file, model_files }, records }
    }

    /// Opens or creates the user's file. A last line that was cut off is dropped.
    pub fn open(path: &Path, fresh: bool) -> Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path).writing(path)?;
        // A file system without locks is no reason to refuse.
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(Error::environment(format!("another evaluation is writing `{}`", path.display()))
                .with_hint("wait for it, or name another file with `--results`"));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).reading(path)?;
        if !(bytes.starts_with(HEADER) || HEADER.starts_with(&bytes)) {
            return Err(Error::input(format!(
                "`{}` is not a results file, and was left as it is",
                path.display()
            ))
            .with_hint("give `--results` a new file, or one that `d3pack eval` wrote"));
        }
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').filter(|_| !fresh).map_or(0, |end| end + 1);
        let mut records = HashMap::new();
        for (index, line) in bytes[..whole].split_inclusive(|&byte| byte == b'\n').enumerate().skip(1) {
            let record: Record = serde_json::from_slice(line).map_err(|_| {
                Error::input(format!("line {} of `{}` is damaged", index + 1, path.display()))
                    .with_hint("delete that line, or start again with `--fresh`")
            })?;
            records.insert(record.key.clone(), record);
        }
        file.set_len(whole as u64).writing(path)?;
        if whole == 0 {
            file.write_all(HEADER).writing(path)?;
        }
        Ok(Self { store: Store::Users(file, path.into()), records })
    }

    pub fn get(&self, key: &str) -> Option<&Record> {
        self.records.get(key)
    }

    pub fn append(&mut self, record: Record) -> Result<()> {
        let line = serde_json::to_string(&record).expect("a record has only string keys");
        match &mut self.store {
            Store::Users(file, path) => file.write_all(format!("{line}\n").as_bytes()).writing(path)?,
            Store::Cache { file, model_files } if model_files.is_current() => {
                let _ = file.write_all(format!("[\"{}\",{line}]\n", sha256_hex(line.as_bytes())).as_bytes());
            }
            _ => {}
        }
        self.records.insert(record.key.clone(), record);
        Ok(())
    }
}
