//! The requests in `fixtures/models` and the answers recorded from Transformers.
//! These helpers serve tests, so they panic when a fixture is missing.

use std::fs;
use std::path::{Path, PathBuf};

use d3pack_base::{hash, text};
use serde::Deserialize;
use serde_json::{Map, Value};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate lies in the workspace")
}

/// `fixtures/models`, to which the media paths in [`Requests::Media`] are relative.
pub fn fixtures_dir() -> PathBuf {
    repository().join("fixtures/models")
}

/// `demo`, which holds `checkpoint/` and the demo's requests.
pub fn demo_dir() -> PathBuf {
    repository().join("demo")
}

/// A safetensors file of F32 `patches`, `pos_embeds`, `cos` and `sin` for an unpadded grid of 4 by 6
/// patches, and the `tokens` that `uneven`'s tower makes of them.
pub fn vision_fixture() -> PathBuf {
    fixtures_dir().join("uneven.vision.safetensors")
}

/// A file of requests, one a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requests {
    /// `text.jsonl`, recorded for every named recipe.
    Text,
    /// `media.jsonl`, recorded for `uneven` and `causal`.
    Media,
}

impl Requests {
    /// Where the file is.
    pub fn path(self) -> PathBuf {
        fixtures_dir().join(match self {
            Self::Text => "text.jsonl",
            Self::Media => "media.jsonl",
        })
    }

    /// Each request's JSON text.
    pub fn lines(self) -> Vec<String> {
        read_lines(&self.path())
    }

    /// For each request, its questions' answers from the recipe called `recipe`, in request order.
    pub fn expected(self, recipe: &str) -> Vec<Vec<Expected>> {
        let file = match self {
            Self::Text => format!("{recipe}.expected.jsonl"),
            Self::Media => format!("{recipe}.media.expected.jsonl"),
        };
        let parse = |line: &String| -> serde_json::Result<Vec<Expected>> {
            let answers: Map<String, Value> = serde_json::from_str(line)?;
            let named = |(question, answer)| Ok(Expected { question, ..serde_json::from_value(answer)? });
            answers.into_iter().map(named).collect()
        };
        let lines = read_lines(&fixtures_dir().join(&file));
        lines.iter().map(|line| parse(line).unwrap_or_else(|cause| panic!("{file}: {cause}"))).collect()
    }
}

/// What Transformers gave for one question, in fp32.
#[derive(Clone, Debug, Deserialize)]
pub struct Expected {
    /// The question's id.
    #[serde(skip)]
    pub question: String,
    /// The prompt's length, with media expanded.
    pub tokens: usize,
    /// The prompt's ids. Long prompts have only their digest.
    pub ids: Option<Vec<u32>>,
    /// SHA-256 of the ids in decimal, joined by commas.
    pub ids_sha256: String,
    /// In option order.
    pub probabilities: Vec<f64>,
}

impl Expected {
    /// Whether `ids` is the recorded prompt.
    pub fn has_ids(&self, ids: &[u32]) -> bool {
        hash::sha256_hex(text::join(ids, ",").as_bytes()) == self.ids_sha256
    }

    /// The largest difference from the recorded probabilities; infinite for a NaN or another count.
    pub fn distance(&self, probabilities: &[f64]) -> f64 {
        if probabilities.len() != self.probabilities.len() || probabilities.iter().any(|p| p.is_nan()) {
            return f64::INFINITY;
        }
        self.probabilities.iter().zip(probabilities).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
    }
}

pub(crate) fn read_lines(path: &Path) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
    text.lines().map(String::from).collect()
}

/// An answer's probabilities in option order.
pub fn probabilities(answer: &serde_json::Value) -> Vec<f64> {
    match answer["noul"].as_f64() {
        Some(yes) => vec![1.0 - yes, yes],
        None => answer["probabilities"]
            .as_object()
            .unwrap_or_else(|| panic!("{answer}"))
            .values()
            .map(|p| p.as_f64().unwrap())
            .collect(),
    }
}
