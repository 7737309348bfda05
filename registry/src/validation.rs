//! Reading a bundle's config, and the rules that any config must keep.

use std::path::Path;

use d3pack_base::{Error, Result, files};

use crate::bundle_config::{BundleConfig, CODES, Vision};
use crate::decision::{Decision, TemperatureTable};
use crate::layout;
use crate::text_graph::CHUNK;

/// No real dimension comes near this, and products of three of them still fit in 64 bits.
const MAX_DIMENSION: usize = 1 << 20;

const RESTORE_HINT: &str = "convert or download the bundle again";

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
        let ascending = |sizes: &[usize]| {
            sizes.is_sorted_by(|a, b| a < b) && sizes.iter().all(|size| (1..=MAX_DIMENSION).contains(size))
        };
        let is_chunked = text.linear_conv_kernel_dim <= CHUNK
            && self.text_buckets.iter().all(|tokens| tokens.is_multiple_of(CHUNK));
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
                is_chunked || !self.layout.packs_prompts(),
                "the compact layout needs buckets in multiples of 64, and a `linear_conv_kernel_dim` of at most 64",
            ),
        ])?;
        validate_decision(&self.d3pack.decision)?;
        let parts = &self.d3pack.text_parts;
        let layers = parts.iter().copied().fold(0, usize::saturating_add);
        require(&[
            (
                parts.is_empty()
                    || (parts.len() > 1 && !parts.contains(&0) && layers == text.layer_types.len()),
                "`text_parts` must share out the layers among two or more parts",
            ),
            (
                is_chunked || !self.d3pack.attention_mode.shares_state(),
                "a shared state needs buckets in multiples of 64, and a `linear_conv_kernel_dim` of at most 64",
            ),
            (
                self.d3pack.unmerged.values().all(|rank| (1..=MAX_DIMENSION).contains(rank)),
                "a rank in `unmerged` is out of range",
            ),
            (
                self.tuned_questions().iter().all(|question| question.is_valid(CODES)),
                "a question in `tuned` has a hash, a temperature, odds or options that cannot be right",
            ),
        ])?;
        self.vision.as_ref().map_or(Ok(()), |vision| validate_vision(vision, &self.vision_buckets))
    }
}

fn validate_decision(decision: &Decision) -> Result<()> {
    let calibration = &decision.box_calibration;
    require(&[
        (decision.max_input_tokens != Some(0), "`max_length` and `validated_length` must be above 0"),
        (
            decision.token_cap(true) >= decision.token_cap(false),
            "`long_context_tokens` must not be below `max_input_tokens`",
        ),
        (
            calibration.as_flattened().iter().all(|value| (0.0..=1.0).contains(value)),
            "the values of `box_calibration` must be from 0 to 1",
        ),
        (
            calibration.is_sorted_by_key(|[raw, _]| *raw),
            "the pairs of `box_calibration` must ascend by their first value",
        ),
    ])?;
    let Some(TemperatureTable { max_questions, temperature }) = &decision.temperature_by_questions else {
        return Ok(());
    };
    require(&[
        (
            max_questions.is_sorted_by(|a, b| a < b) && !max_questions.contains(&0),
            "`temperature_by_questions.max_questions` must be positive and ascend",
        ),
        (
            temperature.len() == max_questions.len() + 1,
            "`temperature_by_questions.temperature` must have one more entry than `max_questions`",
        ),
        (
            temperature.iter().copied().all(positive),
            "`temperature_by_questions.temperature` must be finite and above 0",
        ),
    ])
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
        (positive(vision.rope_theta), "the vision rope theta must be above 0"),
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

fn require(rules: &[(bool, &str)]) -> Result<()> {
    rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Error::input(*rule)))
}

fn positive(value: f64) -> bool {
    value.is_finite() && value > 0.0
}
