//! `coreml_config.json`: what a host needs to feed the graphs and read their output.

use std::path::Path;

use d3pack_base::{Error, Result, files};
use serde::{Deserialize, Serialize};

use crate::decision::Decision;
use crate::format::Layout;
use crate::layout::{self, Graph};

/// The rows of the readout, and so the most options that a question can have.
pub const CODES: usize = 255;

/// No real dimension comes near this, and products of three of them still fit in 64 bits.
pub const MAX_DIMENSION: usize = 1 << 20;

const RESTORE_HINT: &str = "convert or download the bundle again";

/// The keys that `D3Manager` reads, with d3pack's own under `d3pack` and `layout`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Config", transform = crate::schemas::either_buckets_key))]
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
    /// Reads and validates the config of the bundle in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = layout::required(folder, layout::CONFIG)?;
        let config: Self = files::read_json(&path)?;
        config.validate().map_err(|error| error.at(path.display()).with_hint(RESTORE_HINT))?;
        Ok(config)
    }

    /// Parses and validates the file's content.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let config: Self = files::parse_json(bytes, layout::CONFIG)?;
        config.validate().map_err(|error| error.with_hint(RESTORE_HINT))?;
        Ok(config)
    }

    /// Whether FluidUse's `D3Manager` would answer rightly from this bundle. It knows no shared state, header,
    /// temperature table, parts or compact layout.
    pub fn suits_d3manager(&self) -> bool {
        let own = &self.d3pack;
        self.layout.is_default()
            && !own.attention_mode.shares_state()
            && own.decision.is_plain()
            && own.text_parts.is_empty()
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

    /// Every graph of the bundle: text first, smallest first.
    pub fn graphs(&self) -> impl Iterator<Item = Graph> {
        let text = self.text_buckets.iter().flat_map(|&tokens| self.text_graphs(tokens));
        text.chain(self.vision_buckets.iter().copied().map(Graph::Vision))
    }

    /// The same, with a text model that is split counted as one graph.
    pub fn whole_graphs(&self) -> impl Iterator<Item = Graph> {
        let text = self.text_buckets.iter().copied().map(Graph::Text);
        text.chain(self.vision_buckets.iter().copied().map(Graph::Vision))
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
        text.into_iter().chain(positions).collect()
    }

    /// Refuses values that would make later arithmetic divide by zero, overflow or misread a tensor.
    pub fn validate(&self) -> Result<()> {
        let text = &self.d3pack.text;
        in_range(&[
            ("hidden_size", self.hidden_size),
            ("vocab_size", self.vocab_size),
            ("the number of layers", text.layer_types.len()),
            ("intermediate_size", text.intermediate_size),
            ("num_attention_heads", text.num_attention_heads),
            ("num_key_value_heads", text.num_key_value_heads),
            ("head_dim", text.head_dim),
            ("linear_num_key_heads", text.linear_num_key_heads),
            ("linear_num_value_heads", text.linear_num_value_heads),
            ("linear_key_head_dim", text.linear_key_head_dim),
            ("linear_value_head_dim", text.linear_value_head_dim),
            ("linear_conv_kernel_dim", text.linear_conv_kernel_dim),
            ("the rotary width", self.rope.rotary_dim),
        ])?;
        let positive = |value: f64| value.is_finite() && value > 0.0;
        let ascending = |sizes: &[usize]| {
            sizes.is_sorted_by(|a, b| a < b) && sizes.iter().all(|size| (1..=MAX_DIMENSION).contains(size))
        };
        let special = [self.pad_token_id, self.image_token_id, self.d3pack.video_token_id];
        let markers = [self.vision_start_token_id, self.vision_end_token_id];
        require(&[
            (self.codes.len() == CODES, "there must be 255 `codes`"),
            (positive(self.temperature), "`temperature` must be finite and above 0"),
            (positive(text.rms_norm_eps), "`rms_norm_eps` must be above 0"),
            (positive(self.rope.theta), "the rope theta must be above 0"),
            (
                ascending(&self.text_buckets) && ascending(&self.vision_buckets),
                "buckets must be positive and ascend",
            ),
            (
                special.iter().chain(&markers).all(|&id| (id as usize) < self.vocab_size),
                "a special token's id is beyond `vocab_size`",
            ),
            (
                text.num_attention_heads.is_multiple_of(text.num_key_value_heads),
                "`num_attention_heads` must be a multiple of `num_key_value_heads`",
            ),
            (
                text.linear_num_value_heads.is_multiple_of(text.linear_num_key_heads),
                "`linear_num_value_heads` must be a multiple of `linear_num_key_heads`",
            ),
            (
                self.rope.rotary_dim.is_multiple_of(2) && self.rope.rotary_dim <= text.head_dim,
                "the rotary width must be even and at most `head_dim`",
            ),
            (
                self.rope.mrope_section.iter().all(|&size| size <= MAX_DIMENSION),
                "`mrope_section` is too large",
            ),
            (
                (1..=self.image.max_pixels).contains(&self.image.min_pixels)
                    && self.image.max_pixels <= 1 << 26,
                "the image's pixel bounds are out of order or too large",
            ),
            (self.image.std.into_iter().all(positive), "`image.std` must be above 0"),
            (self.vision.is_some() || self.vision_buckets.is_empty(), "`vision_buckets` needs `vision`"),
            (
                self.is_chunked() || !self.layout.packs_prompts(),
                "the compact layout needs buckets in multiples of 64, and a `linear_conv_kernel_dim` of at most 64",
            ),
        ])?;
        self.d3pack.decision.validate()?;
        require(&self.text_graph_rules())?;
        self.vision.as_ref().map_or(Ok(()), |vision| validate_vision(vision, &self.vision_buckets))
    }
}

fn validate_vision(vision: &Vision, buckets: &[usize]) -> Result<()> {
    in_range(&[
        ("the vision hidden_size", vision.hidden_size),
        ("the vision intermediate_size", vision.intermediate_size),
        ("the vision depth", vision.depth),
        ("the vision num_heads", vision.num_heads),
        ("num_position_embeddings", vision.num_position_embeddings),
    ])?;
    let positions = vision.num_position_embeddings;
    require(&[
        (
            (vision.patch_size, vision.temporal_patch_size, vision.merge_size) == (16, 2, 2),
            "patches must be 16 pixels by 2 frames, merged 2 by 2",
        ),
        (
            vision.hidden_size.is_multiple_of(4 * vision.num_heads),
            "the vision head size must be a whole multiple of 4",
        ),
        (positions.isqrt().pow(2) == positions, "`num_position_embeddings` must be a square"),
        (vision.rope_theta.is_finite() && vision.rope_theta > 0.0, "the vision rope theta must be above 0"),
        (buckets.iter().all(|patches| patches.is_multiple_of(4)), "vision buckets must be multiples of 4"),
    ])
}

fn in_range(dimensions: &[(&str, usize)]) -> Result<()> {
    match dimensions.iter().find(|(_, size)| !(1..=MAX_DIMENSION).contains(size)) {
        Some((name, size)) => {
            Err(Error::input(format!("{name} is {size}; it must be from 1 to {MAX_DIMENSION}")))
        }
        None => Ok(()),
    }
}

pub(crate) fn require(rules: &[(bool, &str)]) -> Result<()> {
    rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Error::input(*rule)))
}
