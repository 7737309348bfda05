//! `coreml_config.json`: what a host needs to feed the graphs and read their output.

use std::collections::BTreeMap;

use d3pack_base::files;
use serde::{Deserialize, Serialize};

use crate::decision::Decision;
use crate::format::Layout;
use crate::layout;
use crate::tuned::TunedQuestion;

/// The rows of the readout, and so the most options that a question can have.
pub const CODES: usize = 255;

/// The keys that `D3Manager` reads, with d3pack's own under `d3pack` and `layout`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Config", transform = either_buckets_key))]
pub struct BundleConfig {
    pub model_name: String,
    pub codes: Vec<String>,
    pub temperature: f64,
    pub pad_token_id: u32,
    pub image_token_id: u32,
    pub vision_start_token_id: u32,
    pub vision_end_token_id: u32,
    pub hidden_size: usize,
    pub vocab_size: usize,
    /// Ascending. Empty only when a checkpoint is run directly.
    #[serde(alias = "d3run_text_buckets")]
    pub text_buckets: Vec<usize>,
    /// Ascending. Empty when there is no vision graph.
    pub vision_buckets: Vec<usize>,
    pub rope: Rope,
    /// Absent for a text-only model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vision: Option<Vision>,
    pub image: Image,
    pub d3pack: Extension,
    #[serde(default, skip_serializing_if = "Layout::is_default")]
    pub layout: Layout,
}

/// The text model's interleaved M-RoPE.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Rope {
    pub rotary_dim: usize,
    pub theta: f64,
    pub mrope_section: [usize; 3],
}

/// The vision tower's shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Vision {
    pub patch_size: usize,
    pub merge_size: usize,
    pub temporal_patch_size: usize,
    pub hidden_size: usize,
    pub num_heads: usize,
    pub num_position_embeddings: usize,
    pub rope_theta: f64,
    pub depth: usize,
    pub intermediate_size: usize,
}

impl Vision {
    /// The values in one patch.
    pub fn patch_values(&self) -> usize {
        3 * self.temporal_patch_size * self.patch_size * self.patch_size
    }

    /// The width of one attention head.
    pub fn head_dim(&self) -> usize {
        self.hidden_size / self.num_heads
    }

    /// The patches that make one token.
    pub fn patches_per_token(&self) -> usize {
        self.merge_size * self.merge_size
    }
}

/// How images are sized and normalised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Image {
    pub min_pixels: usize,
    pub max_pixels: usize,
    pub mean: [f64; 3],
    pub std: [f64; 3],
    pub rescale: f64,
}

impl Default for Image {
    /// Upstream's runtime uses these, whatever `preprocessor_config.json` says about sizes.
    fn default() -> Self {
        Self {
            min_pixels: 65_536,
            max_pixels: 1_638_400,
            mean: [0.5; 3],
            std: [0.5; 3],
            rescale: 1.0 / 255.0,
        }
    }
}

/// What `d3run` needs beyond `D3Manager`'s keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Extension {
    pub attention_mode: AttentionMode,
    pub video_token_id: u32,
    #[serde(flatten)]
    pub decision: Decision,
    pub text: Text,
    /// How many layers each part of the text model has. Empty when it is not split.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub text_parts: Vec<usize>,
    /// The rank of each weight's adapter, where that is not merged into it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmerged: BTreeMap<String, usize>,
    /// Present only in a tuned bundle, and empty if tuning left every question alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuned: Option<Vec<TunedQuestion>>,
}

/// Which keys a query of a full-attention layer sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum AttentionMode {
    Causal,
    NoncausalFullAttention,
    /// The state sees all of itself, and a question sees the state and all of itself.
    PrefixBidir,
    /// The same, but the state is causal.
    PrefixCausal,
}

impl AttentionMode {
    /// Whether the state never sees a question, so that one read of it serves them all.
    pub fn shares_state(self) -> bool {
        matches!(self, Self::PrefixBidir | Self::PrefixCausal)
    }
}

/// How a layer mixes tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LayerType {
    LinearAttention,
    FullAttention,
}

/// The text model's shape, under the names of Transformers' `text_config`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Text {
    pub layer_types: Vec<LayerType>,
    pub intermediate_size: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub head_dim: usize,
    pub linear_num_key_heads: usize,
    pub linear_num_value_heads: usize,
    pub linear_key_head_dim: usize,
    pub linear_value_head_dim: usize,
    pub linear_conv_kernel_dim: usize,
    pub rms_norm_eps: f64,
}

impl Text {
    /// The width of all of DeltaNet's query heads, and of its key heads.
    pub fn linear_key_width(&self) -> usize {
        self.linear_num_key_heads * self.linear_key_head_dim
    }

    /// The width of all of DeltaNet's value heads.
    pub fn linear_value_width(&self) -> usize {
        self.linear_num_value_heads * self.linear_value_head_dim
    }
}

impl BundleConfig {
    /// Whether FluidUse's `D3Manager` would answer rightly from this bundle. It knows no shared state, header,
    /// temperature table, parts, compact layout or tuned question.
    pub fn suits_d3manager(&self) -> bool {
        let own = &self.d3pack;
        self.layout.is_default()
            && !own.attention_mode.shares_state()
            && own.decision.is_plain()
            && own.text_parts.is_empty()
            && own.tuned.is_none()
    }

    /// None in a bundle that is not tuned.
    pub fn tuned_questions(&self) -> &[TunedQuestion] {
        self.d3pack.tuned.as_deref().unwrap_or_default()
    }

    /// The temperature of a choice, a noul or a score in a request of this many.
    pub fn temperature_for(&self, questions: usize) -> f64 {
        self.d3pack.decision.temperature_for(questions).unwrap_or(self.temperature)
    }

    /// The file's bytes. `D3Manager` ignores keys that it does not know, so a bundle that does not suit it hides
    /// one that it requires, and then fails to load.
    pub fn to_file(&self) -> Vec<u8> {
        let file = files::json_bytes(self);
        if self.suits_d3manager() {
            return file;
        }
        // No string holds a raw line break, so only the top-level key can match.
        let file = String::from_utf8_lossy(&file);
        file.replacen("\n  \"text_buckets\":", "\n  \"d3run_text_buckets\":", 1).into_bytes()
    }

    /// The raw tables that stay on the host, with their sizes in bytes.
    pub fn tables(&self) -> Vec<(&'static str, u64)> {
        let bytes = |rows: usize, columns: usize, width: u64| rows as u64 * columns as u64 * width;
        let positions = self.vision.iter().map(|vision| {
            (layout::POSITION_ROWS, bytes(vision.num_position_embeddings, vision.hidden_size, 4))
        });
        let embeddings = match self.layout {
            Layout::D3manager => bytes(self.vocab_size, self.hidden_size, 2),
            // Each row has an fp16 scale.
            Layout::Compact => bytes(self.vocab_size, self.hidden_size + 2, 1),
        };
        let text =
            [(self.layout.embeddings().0, embeddings), (layout::READOUT, bytes(CODES, self.hidden_size, 4))];
        let rows = self.tuned_questions().iter().map(|question| question.options.len()).sum();
        let tuned = (rows > 0).then(|| (layout::TUNED, bytes(rows, self.hidden_size + 1, 4)));
        text.into_iter().chain(positions).chain(tuned).collect()
    }
}

/// See [`BundleConfig::to_file`].
#[cfg(test)]
fn either_buckets_key(schema: &mut schemars::Schema) {
    let [plain, hidden] = ["text_buckets", "d3run_text_buckets"];
    let schema = schema.ensure_object();
    let mut buckets = schema["properties"][plain].clone();
    buckets["description"] = "`text_buckets`, in a bundle that `D3Manager` must not load.".into();
    schema["properties"][hidden] = buckets;
    schema["required"].as_array_mut().unwrap().retain(|key| key != plain);
    schema.insert("oneOf".into(), serde_json::json!([{"required": [plain]}, {"required": [hidden]}]));
}
