//! The file that results are appended to as they come, so that a stopped run can go on.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use d3pack_base::{Error, IoContext, Result};
use d3pack_runtime::lab::Sketch;
use serde::{Deserialize, Serialize};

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

/// The open file, locked, and what it holds. The default has no file, and keeps them only in memory.
#[derive(Default)]
pub struct Results {
    file: Option<(File, PathBuf)>,
    records: HashMap<String, Record>,
}

impl Results {
    /// Opens or creates the file. A last line that was cut off is dropped.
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
        Ok(Self { file: Some((file, path.into())), records })
    }

    pub fn get(&self, key: &str) -> Option<&Record> {
        self.records.get(key)
    }

    pub fn append(&mut self, record: Record) -> Result<()> {
        if let Some((file, path)) = &mut self.file {
            file.write_all(format!("{}\n", serde_json::json!(record)).as_bytes()).writing(path)?;
        }
        self.records.insert(record.key.clone(), record);
        Ok(())
    }
}
