//! Results, appended to a file as they come so that no later run asks again: one of the user's, or d3pack's cache.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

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
        /// The whole answer to a Box or a Track, which has no probabilities.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        boxes: Option<Box<Value>>,
        /// The final hidden state, only for tuning.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        state: Vec<f32>,
        /// Only from a tuned bundle.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tuned: Option<bool>,
    },
    Failed {
        error: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hint: Option<String>,
        /// Whether the model refused the whole request, and not this question alone.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_of_request: bool,
    },
}

impl Reply {
    pub fn of_probabilities(probabilities: Vec<f64>) -> Self {
        Self::Answered {
            probabilities,
            layers: Sketch::default(),
            boxes: None,
            state: Vec::new(),
            tuned: None,
        }
    }
}

/// What an index needs of a record.
#[derive(Deserialize)]
struct Key {
    key: String,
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
    /// Where earlier runs' lines lie in the file. Only those that are wanted are ever read.
    earlier: HashMap<String, Range<u64>>,
    new: HashMap<String, Arc<Record>>,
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
            let mut earlier = HashMap::new();
            let whole = each_line(&file, |line, place| {
                let parsed = (!fresh).then(|| serde_json::from_slice::<(&str, Key)>(line).ok());
                earlier.extend(parsed.flatten().map(|(_, Key { key })| (key, place)));
            });
            if whole.ok()? < file.metadata().ok()?.len() {
                file.write_all(b"\n").ok()?;
            }
            Some((file, earlier))
        };
        let Some((file, earlier)) = open() else { return Self::default() };
        Self { store: Store::Cache { file, model_files }, earlier, new: HashMap::new() }
    }

    /// Whether they outlast this process.
    pub fn are_kept(&self) -> bool {
        !matches!(self.store, Store::Memory)
    }

    /// Opens or creates the user's file. A last line that was cut off is dropped.
    pub fn open(path: &Path, fresh: bool) -> Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path).writing(path)?;
        // A file system without locks is no reason to refuse.
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(Error::environment(format!("another evaluation is writing `{}`", path.display()))
                .with_hint("wait for it, or name another file with `--results`"));
        }
        let mut start = Vec::new();
        (&file).take(HEADER.len() as u64).read_to_end(&mut start).reading(path)?;
        if !HEADER.starts_with(&start) {
            return Err(Error::input(format!(
                "`{}` is not a results file, and was left as it is",
                path.display()
            ))
            .with_hint("give `--results` a new file, or one that `d3pack eval` wrote"));
        }
        let mut earlier = HashMap::new();
        let mut lines = 1;
        let mut damaged = None;
        let read = |line: &[u8], place| {
            lines += 1;
            match serde_json::from_slice::<Record>(line) {
                Ok(record) => drop(earlier.insert(record.key, place)),
                Err(_) => damaged = damaged.or(Some(lines)),
            }
        };
        let whole = if fresh || start != HEADER { 0 } else { each_line(&file, read).reading(path)? };
        if let Some(line) = damaged {
            return Err(Error::input(format!("line {line} of `{}` is damaged", path.display()))
                .with_hint("delete that line, or start again with `--fresh`"));
        }
        file.set_len(whole).writing(path)?;
        if whole == 0 {
            file.write_all(HEADER).writing(path)?;
        }
        Ok(Self { store: Store::Users(file, path.into()), earlier, new: HashMap::new() })
    }

    pub fn get(&self, key: &str) -> Option<Arc<Record>> {
        self.new.get(key).cloned().or_else(|| self.read(self.earlier.get(key)?).map(Arc::new))
    }

    fn read(&self, place: &Range<u64>) -> Option<Record> {
        let (Store::Users(file, _) | Store::Cache { file, .. }) = &self.store else { return None };
        let mut line = vec![0; (place.end - place.start) as usize];
        file.read_exact_at(&mut line, place.start).ok()?;
        if let Store::Users(..) = self.store {
            return serde_json::from_slice(&line).ok();
        }
        let (checksum, record): (&str, &RawValue) = serde_json::from_slice(&line).ok()?;
        serde_json::from_str(record.get()).ok().filter(|_| sha256_hex(record.get().as_bytes()) == checksum)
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
        self.new.insert(record.key.clone(), record.into());
        Ok(())
    }
}

/// Gives `take` each whole line from the file's position on, with its place, and returns where the last ends.
fn each_line(mut file: &File, mut take: impl FnMut(&[u8], Range<u64>)) -> io::Result<u64> {
    let mut end = file.stream_position()?;
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        let start = end;
        end += line.len() as u64;
        take(&line, start..end);
        line.clear();
    }
    Ok(end)
}
