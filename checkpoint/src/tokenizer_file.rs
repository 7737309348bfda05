//! Loading a `tokenizer.json`, kept clear of the inputs on which the `tokenizers` crate panics.

use std::collections::HashMap;

use d3pack_base::{Error, Result, files};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{PostProcessorWrapper, PreTokenizerWrapper, Tokenizer, TokenizerImpl};

/// The readers for any kind of normaliser or decoder unwrap their errors, and those for one kind do not.
type Qwen = TokenizerImpl<BPE, NFC, PreTokenizerWrapper, PostProcessorWrapper, ByteLevel>;

#[derive(Deserialize)]
struct File {
    model: Model,
}

/// What the crate slices a buffer by, unchecked, as it joins each merge.
#[derive(Deserialize)]
struct Model {
    vocab: HashMap<String, IgnoredAny>,
    merges: Vec<Merge>,
    continuing_subword_prefix: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge must be a pair of tokens")]
enum Merge {
    Pair(String, String),
    Line(String),
}

/// The byte-level BPE tokenizer in the file called `name`.
pub fn parse_tokenizer(bytes: &[u8], name: &str) -> Result<Tokenizer> {
    if let Some(fault) = files::parse_json::<File>(bytes, name)?.model.fault() {
        return Err(Error::input(format!("`{name}` cannot be used: {fault}"))
            .with_hint("restore the file from its origin"));
    }
    files::parse_json::<Qwen>(bytes, name).map(Tokenizer::from)
}

impl Model {
    fn fault(self) -> Option<String> {
        if self.continuing_subword_prefix.is_some_and(|prefix| !prefix.is_empty()) {
            return Some("it has a `continuing_subword_prefix`, which Qwen's tokenizer does not".into());
        }
        let longest = self.vocab.keys().map(String::len).max().unwrap_or_default();
        let mut joined = self.merges.into_iter().filter_map(|merge| match merge {
            Merge::Pair(first, second) => Some(first + &second),
            Merge::Line(line) => (!line.starts_with("#version")).then(|| line.replacen(' ', "", 1)),
        });
        let overlong = joined.find(|token| token.len() > longest)?;
        Some(format!("a merge gives {overlong:?}, which is not in the vocabulary"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn file() -> Value {
        json!({
            "normalizer": {"type": "NFC"},
            "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false},
            "model": {
                "type": "BPE", "continuing_subword_prefix": "",
                "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]],
            },
        })
    }

    fn changed(pointer: &str, value: Value) -> Result<Tokenizer> {
        let mut file = file();
        *file.pointer_mut(pointer).unwrap() = value;
        parse_tokenizer(file.to_string().as_bytes(), "tokenizer.json")
    }

    #[test]
    fn merges_are_read_in_both_spellings() {
        for merges in [json!([["a", "b"]]), json!(["#version: 0.2", "a b"])] {
            let tokenizer = changed("/model/merges", merges).unwrap();
            assert_eq!(tokenizer.encode("aba", false).unwrap().get_ids(), [2, 0]);
        }
    }

    #[test]
    fn what_the_crate_panics_on_is_refused() {
        for (pointer, value, cause) in [
            ("/model/merges", json!([["ab", "ab"]]), r#""abab""#),
            ("/model/merges", json!(["ab a"]), r#""aba""#),
            ("/model/continuing_subword_prefix", json!("##"), "continuing_subword_prefix"),
            ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": 1}), "Precompiled"),
        ] {
            let refusal = changed(pointer, value).unwrap_err();
            assert!(refusal.to_string().contains(cause) && refusal.hint().is_some(), "{refusal}");
        }
        for broken in [r#""trim_offsets" false"#, r#""trim_offsets":1e999"#] {
            let text = file().to_string().replace(r#""trim_offsets":false"#, broken);
            assert!(parse_tokenizer(text.as_bytes(), "tokenizer.json").is_err());
        }
    }
}
