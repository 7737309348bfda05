//! A tiny config, and engine parts that record what they are given.

use std::sync::{Arc, Mutex};

use d3pack_base::Result;
use d3pack_checkpoint::Tokenizer;
use d3pack_registry::BundleConfig;
use d3pack_registry::bundle_config::{AttentionMode, CODES, Image};
use d3pack_registry::decision::{Placement, QuestionType};
use serde_json::json;

use super::{fixture, noise};
use crate::engine::{Engine, Tables, TextInput, VisionInput};
use crate::prompt::read_tokenizer;
use crate::{Model, Prompter};

pub const HIDDEN: usize = 8;

/// One token for each byte, and Qwen's special tokens.
pub fn tokenizer() -> Tokenizer {
    read_tokenizer(&fixture("")).unwrap()
}

/// The shapes of `tiny_model` in the recording script, with no buckets.
pub fn config() -> BundleConfig {
    let tokenizer = tokenizer();
    let id = |name: &str| tokenizer.token_to_id(&format!("<|{name}|>")).unwrap();
    let codes: Vec<_> =
        ('A'..='Z').map(String::from).chain((26..CODES).map(|index| format!("C{index}"))).collect();
    let config: BundleConfig = serde_json::from_value(json!({
        "model_name": "d3-test", "codes": codes, "temperature": 1.0,
        "pad_token_id": id("endoftext"), "image_token_id": id("image_pad"),
        "vision_start_token_id": id("vision_start"), "vision_end_token_id": id("vision_end"),
        "hidden_size": HIDDEN, "vocab_size": tokenizer.get_vocab_size(true),
        "text_buckets": [], "vision_buckets": [], "image": Image::default(),
        "rope": {"rotary_dim": 64, "theta": 1e7, "mrope_section": [11, 11, 10]},
        "vision": {
            "patch_size": 16, "merge_size": 2, "temporal_patch_size": 2, "hidden_size": 16, "num_heads": 2,
            "num_position_embeddings": 2304, "rope_theta": 1e4, "depth": 1, "intermediate_size": 8,
        },
        "d3pack": {
            "attention_mode": "causal", "video_token_id": id("video_pad"), "max_input_tokens": null,
            "text": {
                "layer_types": ["full_attention"], "intermediate_size": 8, "num_attention_heads": 1,
                "num_key_value_heads": 1, "head_dim": 256, "linear_num_key_heads": 1, "linear_num_value_heads": 1,
                "linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_conv_kernel_dim": 4,
                "rms_norm_eps": 1e-6,
            },
        },
    }))
    .unwrap();
    config.validate().unwrap();
    config
}

/// The same with a shared state, Box, Track, and images anywhere.
pub fn turbo() -> BundleConfig {
    let mut config = config();
    config.d3pack.attention_mode = AttentionMode::PrefixBidir;
    config.d3pack.decision.question_types = vec![QuestionType::Box, QuestionType::Track];
    config.d3pack.decision.image_placements = vec![Placement::Instructions, Placement::Criteria];
    config
}

pub fn prompter(config: BundleConfig) -> Prompter {
    Prompter::new(config, tokenizer())
}

/// A token's embedding is its id throughout, and the readout is the identity, so a state is its logits.
pub struct FakeTables {
    readout: Vec<f32>,
    position_rows: Vec<f32>,
}

impl Default for FakeTables {
    fn default() -> Self {
        Self {
            readout: (0..CODES * HIDDEN).map(|index| f32::from(index / HIDDEN == index % HIDDEN)).collect(),
            position_rows: noise(2304 * 16, 2)
                .into_iter()
                .map(|byte| f32::from(byte) / 128.0 - 1.0)
                .collect(),
        }
    }
}

impl Tables for FakeTables {
    fn embedding(&self, token: u32, row: &mut [f32]) -> Result<()> {
        row.fill(token as f32);
        Ok(())
    }

    fn readout(&self) -> &[f32] {
        &self.readout
    }

    fn position_rows(&self) -> &[f32] {
        &self.position_rows
    }
}

#[derive(Default)]
pub struct Calls {
    pub text: Vec<TextInput>,
    pub vision: Vec<VisionInput>,
}

/// Gives the logits of each distribution in turn, and tower rows of -1, -2 and so on.
struct FakeEngine {
    calls: Arc<Mutex<Calls>>,
    distributions: Vec<Vec<f64>>,
    rows: usize,
}

impl Engine for FakeEngine {
    fn text(&mut self, input: &TextInput) -> Result<Vec<f32>> {
        let calls = &mut self.calls.lock().unwrap().text;
        let earlier: usize = calls.iter().map(|input| input.reads().count()).sum();
        calls.push(input.clone());
        let row = |read: usize| {
            let distribution = self.distributions.get(read).into_iter().flatten();
            distribution.map(|p| p.ln().clamp(-1e4, 1e4) as f32).chain([0.0; HIDDEN]).take(HIDDEN)
        };
        Ok((earlier..).take(input.reads().count()).flat_map(row).collect())
    }

    fn vision(&mut self, input: &VisionInput) -> Result<Vec<f32>> {
        self.calls.lock().unwrap().vision.push(input.clone());
        let first = self.rows + 1;
        self.rows += input.segments.iter().sum::<usize>() / 4;
        Ok((first..=self.rows).flat_map(|row| [-(row as f32); HIDDEN]).collect())
    }
}

pub fn model(config: BundleConfig, distributions: &[&[f64]]) -> (Model, Arc<Mutex<Calls>>) {
    let calls = Arc::default();
    let distributions = distributions.iter().map(|distribution| distribution.to_vec()).collect();
    let engine = FakeEngine { calls: Arc::clone(&calls), distributions, rows: 0 };
    (Model::from_parts(config, tokenizer(), Box::new(FakeTables::default()), Box::new(engine)), calls)
}
