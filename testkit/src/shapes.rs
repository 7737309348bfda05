//! The tensors that a `config.json` implies.

use d3pack_base::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

/// A tensor's name, without the optional `model.` prefix, and its shape.
pub(crate) type Slot = (String, Vec<usize>);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    LinearAttention,
}

#[derive(Deserialize)]
struct Rope {
    partial_rotary_factor: f64,
}

#[derive(Deserialize)]
pub(crate) struct Text {
    vocab_size: usize,
    pub hidden_size: usize,
    intermediate_size: usize,
    layer_types: Vec<LayerType>,
    head_dim: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    linear_num_key_heads: usize,
    linear_num_value_heads: usize,
    linear_key_head_dim: usize,
    linear_value_head_dim: usize,
    linear_conv_kernel_dim: usize,
    rope_parameters: Rope,
}

#[derive(Deserialize)]
pub(crate) struct Vision {
    depth: usize,
    hidden_size: usize,
    intermediate_size: usize,
    out_hidden_size: usize,
    in_channels: usize,
    patch_size: usize,
    temporal_patch_size: usize,
    spatial_merge_size: usize,
    num_position_embeddings: usize,
}

/// Reads `text_config` or `vision_config`.
pub(crate) fn section<'a, T: Deserialize<'a>>(config: &'a Value, name: &str) -> Result<T> {
    T::deserialize(&config[name]).map_err(|cause| {
        Error::input(format!("the config's `{name}` gives no shapes: {cause}"))
            .with_hint("start from the config.json of a d3 model")
    })
}

impl Text {
    pub fn rotary_dim(&self) -> usize {
        (self.head_dim as f64 * self.rope_parameters.partial_rotary_factor) as usize
    }

    pub fn slots(&self) -> Vec<Slot> {
        let hidden = self.hidden_size;
        let mlp = self.intermediate_size;
        let mut slots = vec![
            ("language_model.embed_tokens.weight".into(), vec![self.vocab_size, hidden]),
            ("language_model.norm.weight".into(), vec![hidden]),
        ];
        for (index, layer_type) in self.layer_types.iter().enumerate() {
            let mut layer = match layer_type {
                LayerType::FullAttention => self.attention(),
                LayerType::LinearAttention => self.delta_net(),
            };
            layer.extend([
                ("input_layernorm.weight", vec![hidden]),
                ("post_attention_layernorm.weight", vec![hidden]),
                ("mlp.gate_proj.weight", vec![mlp, hidden]),
                ("mlp.up_proj.weight", vec![mlp, hidden]),
                ("mlp.down_proj.weight", vec![hidden, mlp]),
            ]);
            for (name, shape) in layer {
                slots.push((format!("language_model.layers.{index}.{name}"), shape));
            }
        }
        slots
    }

    fn attention(&self) -> Vec<(&'static str, Vec<usize>)> {
        let queries = self.num_attention_heads * self.head_dim;
        let keys = self.num_key_value_heads * self.head_dim;
        vec![
            ("self_attn.q_proj.weight", vec![2 * queries, self.hidden_size]),
            ("self_attn.k_proj.weight", vec![keys, self.hidden_size]),
            ("self_attn.v_proj.weight", vec![keys, self.hidden_size]),
            ("self_attn.o_proj.weight", vec![self.hidden_size, queries]),
            ("self_attn.q_norm.weight", vec![self.head_dim]),
            ("self_attn.k_norm.weight", vec![self.head_dim]),
        ]
    }

    fn delta_net(&self) -> Vec<(&'static str, Vec<usize>)> {
        let heads = self.linear_num_value_heads;
        let values = heads * self.linear_value_head_dim;
        let channels = 2 * self.linear_num_key_heads * self.linear_key_head_dim + values;
        vec![
            ("linear_attn.in_proj_qkv.weight", vec![channels, self.hidden_size]),
            ("linear_attn.in_proj_z.weight", vec![values, self.hidden_size]),
            ("linear_attn.in_proj_a.weight", vec![heads, self.hidden_size]),
            ("linear_attn.in_proj_b.weight", vec![heads, self.hidden_size]),
            ("linear_attn.conv1d.weight", vec![channels, 1, self.linear_conv_kernel_dim]),
            ("linear_attn.norm.weight", vec![self.linear_value_head_dim]),
            ("linear_attn.out_proj.weight", vec![self.hidden_size, values]),
            ("linear_attn.A_log", vec![heads]),
            ("linear_attn.dt_bias", vec![heads]),
        ]
    }
}

impl Vision {
    pub fn slots(&self) -> Vec<Slot> {
        let width = self.hidden_size;
        let mlp = self.intermediate_size;
        let side = self.patch_size;
        let merged = width * self.spatial_merge_size * self.spatial_merge_size;
        let mut slots = vec![("visual.pos_embed.weight".into(), vec![self.num_position_embeddings, width])];
        let mut with_bias = |module: &str, shape: &[usize]| {
            slots.push((format!("visual.{module}.weight"), shape.to_vec()));
            slots.push((format!("visual.{module}.bias"), vec![shape[0]]));
        };
        with_bias("patch_embed.proj", &[width, self.in_channels, self.temporal_patch_size, side, side]);
        for index in 0..self.depth {
            with_bias(&format!("blocks.{index}.norm1"), &[width]);
            with_bias(&format!("blocks.{index}.norm2"), &[width]);
            with_bias(&format!("blocks.{index}.attn.qkv"), &[3 * width, width]);
            with_bias(&format!("blocks.{index}.attn.proj"), &[width, width]);
            with_bias(&format!("blocks.{index}.mlp.linear_fc1"), &[mlp, width]);
            with_bias(&format!("blocks.{index}.mlp.linear_fc2"), &[width, mlp]);
        }
        with_bias("merger.norm", &[width]);
        with_bias("merger.linear_fc1", &[merged, merged]);
        with_bias("merger.linear_fc2", &[self.out_hidden_size, merged]);
        slots
    }
}
