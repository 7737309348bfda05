//! The tokenizer that upstream really runs.
//!
//! Transformers' Qwen classes keep only the vocabulary and merges of `tokenizer.json`. Each uses its own split
//! pattern, and adds the tokens that `tokenizer_config.json` lists.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::split_pattern::split_step;
use crate::{Description, Tokenizer, names, parse_tokenizer};
use d3pack_base::{Error, Result, files};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// A tokenizer, and a `tokenizer.json` from which any stock loader builds the same one.
pub struct EffectiveTokenizer {
    pub json: Vec<u8>,
    pub tokenizer: Tokenizer,
}

#[derive(Deserialize)]
struct Given {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    model: Box<RawValue>,
}

#[derive(Deserialize)]
struct GivenConfig {
    #[serde(default)]
    added_tokens_decoder: BTreeMap<u32, AddedToken>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct AddedToken {
    id: u32,
    content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: bool,
    special: bool,
}

#[derive(Serialize)]
struct Written<'a> {
    #[serde(flatten)]
    pipeline: Value,
    model: &'a RawValue,
}

impl EffectiveTokenizer {
    /// Whether the two give the same ids, however their files were saved.
    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        let pipeline = |own: &Tokenizer| json!([own.get_added_vocabulary(), own.get_pre_tokenizer()]);
        let (own, other) = (&self.tokenizer, &other.tokenizer);
        own.get_model() == other.get_model() && pipeline(own) == pipeline(other)
    }

    /// From the files that `path` finds.
    pub(crate) fn build(
        path: impl Fn(&str) -> PathBuf,
        pattern: &str,
        description: &Description,
    ) -> Result<Self> {
        let given: Given = files::read_json(&path(names::TOKENIZER))?;
        let listed: GivenConfig = files::read_json(&path(names::TOKENIZER_CONFIG))?;
        let mut added = given.added_tokens;
        for (id, token) in listed.added_tokens_decoder {
            if added.iter().all(|known| known.content != token.content) {
                added.push(AddedToken { id, ..token });
            }
        }
        added.sort_by_key(|token| token.id);
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let pipeline = json!({
            "version": "1.0",
            "truncation": null,
            "padding": null,
            "added_tokens": added,
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split_step(pattern), bytes]},
            "post_processor": bytes,
            "decoder": bytes,
        });
        let json = files::json_bytes(&Written { pipeline, model: &given.model });
        let tokenizer = parse_tokenizer(&json, names::TOKENIZER)?;
        check(&tokenizer, &added, description)?;
        Ok(Self { json, tokenizer })
    }
}

fn check(tokenizer: &Tokenizer, added: &[AddedToken], description: &Description) -> Result<()> {
    tokenizer.get_model().check_merges().map_err(|cause| unusable(cause.to_string()))?;
    // Loaders number added tokens by themselves, so a gap in the stated ids would shift the later ones.
    if let Some(token) = added.iter().find(|token| tokenizer.token_to_id(&token.content) != Some(token.id)) {
        return Err(unusable(format!(
            "the added token {:?} cannot be given its stated id {}",
            token.content, token.id
        )));
    }
    let config = &description.config;
    if let Some(token) = added.last().filter(|token| token.id as usize >= config.vocab_size) {
        return Err(unusable(format!(
            "it has the id {}, but the model has {} embeddings",
            token.id, config.vocab_size
        )));
    }
    let markers = [
        ("<|image_pad|>", config.image_token_id),
        ("<|video_pad|>", config.d3pack.video_token_id),
        ("<|vision_start|>", config.vision_start_token_id),
        ("<|vision_end|>", config.vision_end_token_id),
    ];
    let codes = config.codes.iter().map(String::as_str).zip(description.code_token_ids.iter().copied());
    for (text, id) in codes.chain(markers) {
        let encoding = tokenizer.encode_fast(text, false).map_err(|cause| unusable(cause.to_string()))?;
        if encoding.get_ids() != [id] {
            return Err(unusable(format!(
                "it reads {text:?} as {:?}, but the configs say [{id}]",
                encoding.get_ids()
            )));
        }
    }
    Ok(())
}

fn unusable(why: String) -> Error {
    Error::input(format!("`{}` does not fit this model: {why}", names::TOKENIZER))
        .with_hint("use the tokenizer files that were published with the checkpoint")
}
