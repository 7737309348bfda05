//! The tokenizer that upstream really runs.
//!
//! Transformers' Qwen classes keep only the vocabulary and merges of `tokenizer.json`. Each uses its own split
//! pattern, and adds the tokens that the other files declare.

use std::fmt::Display;
use std::path::PathBuf;

use d3pack_base::{Error, Result, files};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::added_tokens::{AddedToken, AddedTokens};
use crate::tokenizer_class::{self, Class, split_step};
use crate::{Description, Tokenizer, names, parse_tokenizer};

const IGNORE_MERGES: &str = "ignore_merges";

/// A tokenizer, and a `tokenizer.json` from which any stock loader builds the same one.
pub struct EffectiveTokenizer {
    pub json: Vec<u8>,
    pub tokenizer: Tokenizer,
}

/// What Transformers makes of a folder's tokenizer files, apart from the vocabulary and the merges.
#[derive(Clone, Debug)]
pub(crate) struct TokenizerSettings {
    file: PathBuf,
    class: Class,
    pub added: AddedTokens,
    /// Whether `tokenizer.json` sets `ignore_merges` under a class that does not read it.
    drops_ignore_merges: bool,
}

#[derive(Deserialize)]
struct Given<Model> {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    model: Model,
}

#[derive(Deserialize)]
struct ModelSettings {
    ignore_merges: Option<bool>,
}

#[derive(Serialize)]
struct Written<'a> {
    #[serde(flatten)]
    pipeline: Value,
    model: &'a RawValue,
}

impl TokenizerSettings {
    /// From the files that `path` finds. `has` says which of [`names::CONDITIONAL`] there are.
    pub fn read(path: impl Fn(&str) -> PathBuf, has: impl Fn(&str) -> bool) -> Result<Self> {
        let class = tokenizer_class::selected(&path)?;
        let file = path(names::TOKENIZER);
        let given: Given<ModelSettings> = files::read_json(&file)?;
        let added = AddedTokens::read(&given.added_tokens, class, path, has)?;
        let drops_ignore_merges =
            given.model.ignore_merges == Some(true) && !matches!(class, Class::Generic(_));
        Ok(Self { file, class, added, drops_ignore_merges })
    }

    /// What sets it apart from a tokenizer of the published kind, whose files all say the same.
    pub fn peculiarity(&self) -> Option<String> {
        if self.class.split_pattern() != Class::Qwen2.split_pattern() {
            return Some("its `tokenizer_class` selects how text is split".into());
        }
        if self.drops_ignore_merges {
            return Some(format!("its `tokenizer_class` does not read `{IGNORE_MERGES}`"));
        }
        self.added.overruled.as_ref().map(|token| format!("its files declare {token:?} in different ways"))
    }
}

impl EffectiveTokenizer {
    /// Whether the two give the same ids, however their files were saved.
    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        let pipeline = |own: &Tokenizer| json!([own.get_added_vocabulary(), own.get_pre_tokenizer()]);
        let own = &self.tokenizer;
        let other = &other.tokenizer;
        own.get_model() == other.get_model() && pipeline(own) == pipeline(other)
    }

    pub(crate) fn build(settings: &TokenizerSettings, description: &Description) -> Result<Self> {
        let Given::<Box<RawValue>> { mut model, .. } = files::read_json(&settings.file)?;
        if settings.drops_ignore_merges {
            model = without_ignore_merges(&model).map_err(unusable)?;
        }
        let added = &settings.added.tokens;
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let pipeline = json!({
            "version": "1.0",
            "truncation": null,
            "padding": null,
            "added_tokens": added,
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split_step(settings.class.split_pattern()), bytes]},
            "post_processor": bytes,
            "decoder": bytes,
        });
        let json = files::json_bytes(&Written { pipeline, model: &model });
        let tokenizer = parse_tokenizer(&json, names::TOKENIZER)?;
        check(&tokenizer, added, description)?;
        Ok(Self { json, tokenizer })
    }
}

fn without_ignore_merges(model: &RawValue) -> serde_json::Result<Box<RawValue>> {
    let mut fields: IndexMap<String, &RawValue> = serde_json::from_str(model.get())?;
    fields.insert(IGNORE_MERGES.into(), RawValue::FALSE);
    serde_json::value::to_raw_value(&fields)
}

fn check(tokenizer: &Tokenizer, added: &[AddedToken], description: &Description) -> Result<()> {
    tokenizer.get_model().check_merges().map_err(unusable)?;
    // Loaders number added tokens by themselves, so a gap in the stated ids would shift the later ones.
    let is_shifted = |token: &&AddedToken| tokenizer.token_to_id(&token.content) != Some(token.id);
    if let Some(AddedToken { id, content, .. }) = added.iter().find(is_shifted) {
        return Err(unusable(format!("the added token {content:?} cannot be given its stated id {id}")));
    }
    let config = &description.config;
    let rows = config.vocab_size;
    if let Some(AddedToken { id, .. }) = added.last().filter(|token| token.id as usize >= rows) {
        return Err(unusable(format!("it has the id {id}, but the model has {rows} embeddings")));
    }
    let markers = [
        ("<|image_pad|>", config.image_token_id),
        ("<|video_pad|>", config.d3pack.video_token_id),
        ("<|vision_start|>", config.vision_start_token_id),
        ("<|vision_end|>", config.vision_end_token_id),
    ];
    let codes = config.codes.iter().map(String::as_str).zip(description.code_token_ids.iter().copied());
    for (text, id) in codes.chain(markers) {
        let encoding = tokenizer.encode_fast(text, false).map_err(unusable)?;
        let ids = encoding.get_ids();
        if ids != [id] {
            return Err(unusable(format!("it reads {text:?} as {ids:?}, but the configs say [{id}]")));
        }
    }
    Ok(())
}

fn unusable(why: impl Display) -> Error {
    Error::input(format!("`{}` does not fit this model: {why}", names::TOKENIZER))
        .with_hint("use the tokenizer files that were published with the checkpoint")
}
