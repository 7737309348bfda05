//! What a seeded checkpoint is made from.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::random;
use crate::values::Adjustment;

pub(crate) const TOKENIZER: &str = include_str!("../../demo/checkpoint/tokenizer.json");
pub(crate) const TOKENIZER_CONFIG: &str = include_str!("../../demo/checkpoint/tokenizer_config.json");
const DECISION_CONFIG: &str = include_str!("../../demo/checkpoint/decision_config.json");
const BASE_CONFIG: &str = include_str!("../../fixtures/models/base-config.json");

/// In the order of [`Recipe::names`].
const RECIPE_FILES: [&str; 10] = [
    include_str!("../../fixtures/models/uneven.json"),
    include_str!("../../fixtures/models/causal.json"),
    include_str!("../../fixtures/models/outliers.json"),
    include_str!("../../fixtures/models/fast-decay.json"),
    include_str!("../../fixtures/models/equal-keys.json"),
    include_str!("../../fixtures/models/tiny-outputs.json"),
    include_str!("../../fixtures/models/turbo.json"),
    include_str!("../../fixtures/models/ultra.json"),
    include_str!("../../fixtures/models/prefix-causal.json"),
    include_str!("../../fixtures/models/sharp-boxes.json"),
];

/// How the backbone is stored. All three hold the same values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    /// As published.
    Bf16,
    F16,
    F32,
}

/// A tensor about to be written.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// Its name in the file. The readout's is `weight`.
    pub name: String,
    pub shape: Vec<usize>,
    /// Row-major. They are cut or padded with zeros to fit `shape`, and rounded to the file's type.
    pub values: Vec<f32>,
}

/// A d3 checkpoint with seeded weights and the demo's tokenizer. Set any field, then write it.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// With a tensor's name, decides its values.
    pub seed: u64,
    /// The backbone's storage type. The readout is always F32.
    pub dtype: Dtype,
    /// Whether tensor names start with `model.`, as stock Qwen's do.
    pub model_prefix: bool,
    /// The most tensor bytes in a shard, unless one tensor alone is larger.
    pub shard_bytes: u64,
    /// Numbered shards and an index, or else one `model.safetensors` of any size.
    pub index: bool,
    /// Whether the `visual.*` tensors are written. The config keeps its `vision_config` either way.
    pub vision: bool,
    /// The content of `config.json`, which decides the shapes.
    pub config: Value,
    /// The content of `decision_config.json`.
    pub decision_config: Value,
    /// More backbone tensors, written under their names as given.
    pub extra: Vec<Tensor>,
    pub(crate) adjustments: Vec<Adjustment>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RecipeFile {
    #[serde(rename = "about")]
    _about: String,
    seed: u64,
    vision: bool,
    config: Option<Value>,
    decision_config: Option<Value>,
    #[serde(default)]
    adjustments: Vec<Adjustment>,
}

impl Recipe {
    /// The recipes with recorded answers. The first two have a vision tower; the rest strain fp16.
    pub const NAMES: [&str; 6] = ["uneven", "causal", "outliers", "fast-decay", "equal-keys", "tiny-outputs"];

    /// The recipes whose questions share one read of the state. All have a vision tower.
    pub const SHARED_STATE: [&str; 3] = ["turbo", "ultra", "prefix-causal"];

    /// [`Self::NAMES`], then [`Self::SHARED_STATE`], then one that is recorded beside those for its boxes alone.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::NAMES.into_iter().chain(Self::SHARED_STATE).chain(["sharp-boxes"])
    }

    /// The recipe in `fixtures/models/NAME.json`. Panics unless `name` is one of [`Self::names`].
    pub fn named(name: &str) -> Self {
        let position = Self::names().position(|known| known == name);
        let position = position.unwrap_or_else(|| panic!("there is no recipe `{name}`"));
        let file: RecipeFile = serde_json::from_str(RECIPE_FILES[position]).expect("a valid recipe file");
        let base = Self::from_config(parse(BASE_CONFIG), file.decision_config.unwrap_or_default());
        Self { seed: file.seed, vision: file.vision, adjustments: file.adjustments, ..base }
            .with_config(file.config.unwrap_or_default())
    }

    /// `uneven` with an MLP whose width 4-bit blocks divide.
    pub fn in_blocks() -> Self {
        Self::named("uneven").with_config(json!({"text_config": {"intermediate_size": 144}}))
    }

    /// A small model whose widths, head counts, layer order and attention mode follow from `seed`.
    pub fn random(seed: u64) -> Self {
        let pick = |what: &str, choices: &[usize]| {
            choices[(random::key(seed, what) % choices.len() as u64) as usize]
        };
        let hidden = pick("hidden", &[32, 40, 56, 64, 72, 96]);
        let layer_types: Vec<_> = (0..pick("layers", &[1, 2, 3, 4, 5]))
            .map(|layer| ["linear_attention", "full_attention"][pick(&format!("layer {layer}"), &[0, 1])])
            .collect();
        let kv_heads = pick("kv heads", &[1, 2, 3]);
        let key_heads = pick("key heads", &[1, 2, 3]);
        let (head_dim, mrope_section) =
            [(32, [2, 1, 1]), (48, [2, 2, 2]), (64, [3, 3, 2])][pick("head size", &[0, 1, 2])];
        let vision_heads = pick("vision heads", &[1, 2, 3]);
        let decision = json!({
            "attention_mode": (["causal", "noncausal_full_attention"][pick("mode", &[0, 1])]),
            "temperature": pick("temperature", &[75, 100, 125]) as f64 / 100.0,
        });
        Self { seed, ..Self::from_config(parse(BASE_CONFIG), decision) }.with_config(json!({
            "text_config": {
                "hidden_size": hidden,
                "intermediate_size": pick("mlp", &[48, 72, 100, 160]),
                "num_hidden_layers": layer_types.len(),
                "layer_types": layer_types,
                "head_dim": head_dim,
                "num_key_value_heads": kv_heads,
                "num_attention_heads": kv_heads * pick("queries a key", &[1, 2, 3]),
                "linear_num_key_heads": key_heads,
                "linear_num_value_heads": key_heads * pick("values a key", &[1, 2, 3]),
                "linear_key_head_dim": pick("key size", &[8, 16, 24, 32]),
                "linear_value_head_dim": pick("value size", &[8, 16, 24, 32]),
                "rope_parameters": { "mrope_section": mrope_section },
            },
            "vision_config": {
                "depth": pick("depth", &[1, 2]),
                "num_heads": vision_heads,
                "hidden_size": vision_heads * pick("vision head size", &[8, 16, 24]),
                "intermediate_size": pick("vision mlp", &[40, 64, 84]),
                "out_hidden_size": hidden,
            },
        }))
    }

    /// The shapes of a real `config.json`, with the demo tokenizer's special ids and answer codes.
    /// `decision_overrides` is an object or null, and may be a member's whole `decision_config.json`.
    pub fn from_config(config: Value, decision_overrides: Value) -> Self {
        let decision_config = parse(DECISION_CONFIG);
        let codes = json!({ "codes": decision_config["codes"], "token_ids": decision_config["token_ids"] });
        let recipe = Self {
            seed: 1,
            dtype: Dtype::Bf16,
            model_prefix: false,
            shard_bytes: 5_000_000_000,
            index: true,
            vision: config.get("vision_config").is_some(),
            config,
            decision_config,
            extra: Vec::new(),
            adjustments: Vec::new(),
        };
        recipe.with_decision_config(decision_overrides).with_decision_config(codes).with_config(json!({
            "image_token_id": added_token_id("<|image_pad|>"),
            "video_token_id": added_token_id("<|video_pad|>"),
            "vision_start_token_id": added_token_id("<|vision_start|>"),
            "vision_end_token_id": added_token_id("<|vision_end|>"),
            "text_config": { "eos_token_id": added_token_id("<|endoftext|>") },
        }))
    }

    /// Merges `overrides` into `config.json`, object by object.
    #[must_use]
    pub fn with_config(mut self, overrides: Value) -> Self {
        merge(&mut self.config, overrides);
        self
    }

    /// Merges `overrides` into `decision_config.json`, object by object.
    #[must_use]
    pub fn with_decision_config(mut self, overrides: Value) -> Self {
        merge(&mut self.decision_config, overrides);
        self
    }
}

fn parse(embedded: &str) -> Value {
    serde_json::from_str(embedded).expect("embedded files are JSON")
}

fn added_token_id(content: &str) -> u32 {
    let config = parse(TOKENIZER_CONFIG);
    let mut tokens = config["added_tokens_decoder"].as_object().into_iter().flatten();
    let id = tokens.find(|(_, token)| token["content"] == content).and_then(|(id, _)| id.parse().ok());
    id.expect("the demo's tokenizer has Qwen's special tokens")
}

fn merge(target: &mut Value, overrides: Value) {
    let (Value::Object(target), Value::Object(overrides)) = (target, overrides) else { return };
    for (key, value) in overrides {
        match target.get_mut(&key) {
            Some(inner) if inner.is_object() && value.is_object() => merge(inner, value),
            _ => drop(target.insert(key, value)),
        }
    }
}
