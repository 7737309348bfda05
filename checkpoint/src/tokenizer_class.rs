//! The `tokenizer_class`, which decides how text is split, and how much of `tokenizer.json` counts.

use std::path::PathBuf;

use d3pack_base::{Error, Result, files};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::names;

/// Qwen2's pattern, which every published d3 model selects.
const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// Qwen3.5's own, which keeps combining marks with their letters.
const WITH_MARKS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Qwen2,
    Qwen3_5,
    /// It takes `tokenizer.json` as it is, with this pattern. The others keep only its vocabulary and merges.
    Generic(&'static str),
}

impl Class {
    pub fn split_pattern(self) -> &'static str {
        match self {
            Self::Qwen2 => QWEN2,
            Self::Qwen3_5 => WITH_MARKS,
            Self::Generic(pattern) => pattern,
        }
    }
}

#[derive(Deserialize)]
struct Settings {
    tokenizer_class: Option<String>,
    add_prefix_space: Option<bool>,
}

#[derive(Deserialize)]
struct Pipeline {
    normalizer: Option<Value>,
    pre_tokenizer: Option<Value>,
}

/// The class that Transformers uses with the files that `path` finds.
pub fn selected(path: impl Fn(&str) -> PathBuf) -> Result<Class> {
    let read = |file| files::read_json::<Settings>(&path(file));
    let own = read(names::TOKENIZER_CONFIG)?;
    let model = read(names::CONFIG)?;
    if own.add_prefix_space == Some(true) {
        return Err(unsupported("sets `add_prefix_space`".into()));
    }
    let class = own.tokenizer_class.or(model.tokenizer_class).unwrap_or_else(|| "Qwen3_5Tokenizer".into());
    match class.trim_end_matches("Fast") {
        "Qwen2Tokenizer" => Ok(Class::Qwen2),
        "Qwen3_5Tokenizer" => Ok(Class::Qwen3_5),
        "TokenizersBackend" | "PreTrainedTokenizer" | "PythonBackend" => {
            let pipeline: Pipeline = files::read_json(&path(names::TOKENIZER))?;
            let pattern = [QWEN2, WITH_MARKS].into_iter().find(|pattern| pipeline.only_splits_by(pattern));
            let unlike = format!("under which `{}` prepares text unlike Qwen", names::TOKENIZER);
            pattern
                .map(Class::Generic)
                .ok_or_else(|| unsupported(format!("has the `tokenizer_class` {class:?}, {unlike}")))
        }
        _ => Err(unsupported(format!("has the `tokenizer_class` {class:?}"))),
    }
}

impl Pipeline {
    fn only_splits_by(&self, pattern: &str) -> bool {
        let steps = self.pre_tokenizer.as_ref().and_then(|all| all["pretokenizers"].as_array());
        let Some([split, bytes]) = steps.map(Vec::as_slice) else { return false };
        self.normalizer == Some(json!({"type": "NFC"}))
            && *split == split_step(pattern)
            && bytes["type"] == "ByteLevel"
            && [&bytes["add_prefix_space"], &bytes["use_regex"]].iter().all(|value| **value == false)
    }
}

/// As `tokenizer.json` spells it.
pub fn split_step(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

fn unsupported(what: String) -> Error {
    Error::input(format!("`{}` {what}, which d3pack does not implement", names::TOKENIZER_CONFIG))
        .with_hint("use the tokenizer files that were published with the model")
}
