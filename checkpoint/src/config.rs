//! `config.json` and `decision_config.json`, reduced to what decides the model's answers.

use d3pack_base::{Error, Result};
use d3pack_registry::bundle_config::{self as bundle, AttentionMode, CODES};
use d3pack_registry::format::Layout;
use d3pack_registry::{BundleConfig, Family, Member};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::decision::{host_settings, setting};
use crate::names::{CONFIG, DECISION_CONFIG, RESTORE};

/// The most layers or vision blocks. The largest member has 64.
const MAX_DEPTH: usize = 1024;

/// A model's shape and settings.
#[derive(Clone, Debug)]
pub struct Description {
    /// With no buckets.
    pub config: BundleConfig,
    /// The token that each answer code must be.
    pub code_token_ids: Vec<u32>,
    /// `decision_config.json` as it stands, for the identity.
    pub decision: Value,
}

#[derive(Deserialize)]
struct Config {
    image_token_id: u32,
    video_token_id: u32,
    vision_start_token_id: u32,
    vision_end_token_id: u32,
    text_config: Text,
    vision_config: Option<Vision>,
}

#[derive(Deserialize)]
struct Text {
    hidden_size: usize,
    vocab_size: usize,
    num_hidden_layers: usize,
    partial_rotary_factor: Option<f64>,
    rope_parameters: Rope,
    #[serde(flatten)]
    shape: bundle::Text,
}

#[derive(Deserialize)]
struct Rope {
    rope_theta: f64,
    partial_rotary_factor: Option<f64>,
    mrope_section: [usize; 3],
}

#[derive(Deserialize)]
struct Vision {
    depth: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_heads: usize,
    num_position_embeddings: usize,
    patch_size: usize,
    spatial_merge_size: usize,
    temporal_patch_size: usize,
}

#[derive(Deserialize)]
struct Decision {
    codes: Vec<String>,
    token_ids: Vec<u32>,
    temperature: Option<f64>,
}

impl Description {
    /// A pinned member's, with nothing downloaded.
    pub fn of_member(family: &Family, member: &Member) -> Result<Self> {
        Self::parse(&member.name, &member.config, family.decision_config(member))
            .map_err(|error| error.at(&member.name))
    }

    pub(crate) fn parse(name: &str, raw: &Value, raw_decision: Value) -> Result<Self> {
        refuse_other_architectures(raw)?;
        refuse_other_decisions(&raw_decision)?;
        let config: Config = typed(raw, CONFIG)?;
        let decision: Decision = typed(&raw_decision, DECISION_CONFIG)?;
        let text = &config.text_config;
        let layers = text.shape.layer_types.len();
        let stated = text.num_hidden_layers;
        if layers != stated {
            let what = format!("`layer_types` lists {layers} layers, but `num_hidden_layers` is {stated}");
            return Err(invalid(what));
        }
        if layers.max(config.vision_config.as_ref().map_or(0, |vision| vision.depth)) > MAX_DEPTH {
            return Err(invalid(format!("the model has more than {MAX_DEPTH} layers")));
        }
        if decision.token_ids.len() != CODES {
            return Err(invalid(format!("there must be {CODES} `token_ids`")));
        }
        let rotary_share =
            text.rope_parameters.partial_rotary_factor.or(text.partial_rotary_factor).unwrap_or(0.25);
        // Padding is masked, so any token serves; Qwen pads with the token that this config calls its end.
        let pad = ["pad_token_id", "eos_token_id"]
            .into_iter()
            .find_map(|key| raw["text_config"][key].as_u64()?.try_into().ok());
        let vision_theta = raw["vision_config"]["rope_parameters"]["rope_theta"].as_f64().unwrap_or(10_000.0);
        let config = BundleConfig {
            model_name: name.into(),
            codes: decision.codes,
            temperature: decision.temperature.unwrap_or(1.0),
            pad_token_id: pad.unwrap_or_default(),
            image_token_id: config.image_token_id,
            vision_start_token_id: config.vision_start_token_id,
            vision_end_token_id: config.vision_end_token_id,
            hidden_size: text.hidden_size,
            vocab_size: text.vocab_size,
            text_buckets: Vec::new(),
            vision_buckets: Vec::new(),
            rope: bundle::Rope {
                rotary_dim: (text.shape.head_dim as f64 * rotary_share) as usize,
                theta: text.rope_parameters.rope_theta,
                mrope_section: text.rope_parameters.mrope_section,
            },
            vision: config.vision_config.map(|vision| vision.into_bundle(vision_theta)),
            image: bundle::Image::default(),
            d3pack: bundle::Extension {
                attention_mode: setting(&raw_decision, "attention_mode")?.unwrap_or(AttentionMode::Causal),
                video_token_id: config.video_token_id,
                decision: host_settings(&raw_decision)?,
                text: text.shape.clone(),
                text_parts: Vec::new(),
                unmerged: Default::default(),
                tuned: None,
            },
            layout: Layout::default(),
        };
        config.validate().map_err(|error| invalid(error.to_string()))?;
        Ok(Self { config, code_token_ids: decision.token_ids, decision: raw_decision })
    }
}

impl Vision {
    fn into_bundle(self, rope_theta: f64) -> bundle::Vision {
        bundle::Vision {
            patch_size: self.patch_size,
            merge_size: self.spatial_merge_size,
            temporal_patch_size: self.temporal_patch_size,
            hidden_size: self.hidden_size,
            num_heads: self.num_heads,
            num_position_embeddings: self.num_position_embeddings,
            rope_theta,
            depth: self.depth,
            intermediate_size: self.intermediate_size,
        }
    }
}

pub(crate) fn typed<T: DeserializeOwned>(value: &Value, file: &str) -> Result<T> {
    T::deserialize(value)
        .map_err(|cause| Error::input(format!("`{file}` cannot be used: {cause}")).with_hint(RESTORE))
}

pub(crate) fn invalid(what: String) -> Error {
    Error::input(format!("the model's configs cannot be used: {what}")).with_hint(RESTORE)
}

/// Each setting must be absent, or have the only value that d3pack implements.
fn require_settings(raw: &Value, settings: &[(&str, Value)]) -> Result<()> {
    for (pointer, only) in settings {
        if let Some(found) = raw.pointer(pointer).filter(|found| !found.is_null() && *found != only) {
            let key = pointer[1..].replace('/', ".");
            return Err(invalid(format!("`{key}` is {found}, which no d3 model has")));
        }
    }
    Ok(())
}

pub(crate) fn refuse_other_architectures(raw: &Value) -> Result<()> {
    let kind = &raw["model_type"];
    if kind != "qwen3_5" {
        let message = format!("`{CONFIG}` has the model type {kind}, but d3 models are \"qwen3_5\"");
        return Err(Error::input(message)
            .with_hint("d3pack converts only Decision 3.0 models; `d3pack list` names them"));
    }
    if !raw["quantization_config"].is_null() || !raw["quantization"].is_null() {
        return Err(Error::input("the checkpoint is already quantised")
            .with_hint("convert the original bf16 checkpoint"));
    }
    let settings = [
        ("/text_config/hidden_act", json!("silu")),
        ("/text_config/attention_bias", json!(false)),
        ("/text_config/rope_parameters/rope_type", json!("default")),
        ("/text_config/rope_parameters/mrope_interleaved", json!(true)),
        ("/vision_config/hidden_act", json!("gelu_pytorch_tanh")),
        ("/vision_config/in_channels", json!(3)),
    ];
    require_settings(raw, &settings)
}

fn refuse_other_decisions(raw: &Value) -> Result<()> {
    let version = &raw["format_version"];
    if version != 1 {
        return Err(invalid(format!("`format_version` of {DECISION_CONFIG} is {version}, not 1")));
    }
    let formats =
        [("/format_id", json!("d3-code-readout-v1")), ("/prompt", json!("d3")), ("/pooling", json!("last"))];
    require_settings(raw, &formats)
}
