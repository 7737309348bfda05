//! The tensors that a config calls for.

use d3pack_registry::BundleConfig;
use d3pack_registry::bundle_config::{CODES, LayerType, Vision};
use d3pack_registry::tensors::{EMBEDDINGS, POSITION_ROWS, READOUT, factors_of, layer_of};

/// What a tensor does, as far as that decides how it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Embeddings,
    Readout,
    PositionRows,
    /// A large matrix of the text model.
    Projection,
    /// `in_proj_a`, `in_proj_b` and the convolution: small, and sensitive to rounding.
    SmallMatrix,
    /// A norm weight `w` that is applied as `1 + w`.
    OffsetGain,
    /// `A_log`.
    LogDecayRate,
    /// `dt_bias` and DeltaNet's output norm.
    Vector,
    Tower,
    /// A or B of an unmerged adapter.
    Factor,
}

/// One tensor that the checkpoint must have.
#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    pub name: String,
    pub shape: Vec<usize>,
    pub role: Role,
}

impl Expected {
    fn new(name: impl Into<String>, shape: &[usize], role: Role) -> Self {
        Self { name: name.into(), shape: shape.to_vec(), role }
    }

    /// The layer or the tower's block that it belongs to.
    pub fn layer(&self) -> Option<usize> {
        layer_of(&self.name)
    }

    /// Whether a graph multiplies its input by it, so that an adapter can run beside it.
    pub fn is_projected_by(&self) -> bool {
        matches!(self.role, Role::Projection | Role::SmallMatrix | Role::Tower)
            && self.shape.len() > 1
            && !self.name.ends_with(".conv1d.weight")
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |product, &size| product.saturating_mul(size as u64))
    }
}

/// Every tensor, in the order that the model uses them, and then those of any unmerged adapter.
pub fn tensors(config: &BundleConfig) -> Vec<Expected> {
    let hidden = config.hidden_size;
    let mut all = vec![Expected::new(EMBEDDINGS, &[config.vocab_size, hidden], Role::Embeddings)];
    if let Some(vision) = &config.vision {
        all.extend(tower(vision, hidden));
    }
    for (index, &kind) in config.d3pack.text.layer_types.iter().enumerate() {
        all.extend(layer(config, kind, &format!("language_model.layers.{index}")));
    }
    all.push(Expected::new("language_model.norm.weight", &[hidden], Role::OffsetGain));
    all.push(Expected::new(READOUT, &[CODES, hidden], Role::Readout));
    let factors = |weight: &Expected| {
        let &rank = config.d3pack.unmerged.get(&weight.name).filter(|_| weight.is_projected_by())?;
        let [a, b] = factors_of(&weight.name);
        let inputs = weight.shape[1..].iter().product();
        Some([
            Expected::new(a, &[rank, inputs], Role::Factor),
            Expected::new(b, &[weight.shape[0], rank], Role::Factor),
        ])
    };
    all.extend(Vec::from_iter(all.iter().filter_map(factors).flatten()));
    all
}

fn layer(config: &BundleConfig, kind: LayerType, prefix: &str) -> Vec<Expected> {
    use Role::*;
    let text = &config.d3pack.text;
    let hidden = config.hidden_size;
    let mut all = Vec::new();
    let mut add =
        |name: &str, shape: &[usize], role| all.push(Expected::new(format!("{prefix}.{name}"), shape, role));
    add("input_layernorm.weight", &[hidden], OffsetGain);
    match kind {
        LayerType::FullAttention => {
            let queries = text.num_attention_heads * text.head_dim;
            let keys = text.num_key_value_heads * text.head_dim;
            add("self_attn.q_proj.weight", &[2 * queries, hidden], Projection);
            add("self_attn.k_proj.weight", &[keys, hidden], Projection);
            add("self_attn.v_proj.weight", &[keys, hidden], Projection);
            add("self_attn.q_norm.weight", &[text.head_dim], OffsetGain);
            add("self_attn.k_norm.weight", &[text.head_dim], OffsetGain);
            add("self_attn.o_proj.weight", &[hidden, queries], Projection);
        }
        LayerType::LinearAttention => {
            let heads = text.linear_num_value_heads;
            let values = text.linear_value_width();
            let channels = 2 * text.linear_key_width() + values;
            add("linear_attn.in_proj_qkv.weight", &[channels, hidden], Projection);
            add("linear_attn.conv1d.weight", &[channels, 1, text.linear_conv_kernel_dim], SmallMatrix);
            add("linear_attn.in_proj_b.weight", &[heads, hidden], SmallMatrix);
            add("linear_attn.in_proj_a.weight", &[heads, hidden], SmallMatrix);
            add("linear_attn.dt_bias", &[heads], Vector);
            add("linear_attn.A_log", &[heads], LogDecayRate);
            add("linear_attn.norm.weight", &[text.linear_value_head_dim], Vector);
            add("linear_attn.in_proj_z.weight", &[values, hidden], Projection);
            add("linear_attn.out_proj.weight", &[hidden, values], Projection);
        }
    }
    add("post_attention_layernorm.weight", &[hidden], OffsetGain);
    add("mlp.gate_proj.weight", &[text.intermediate_size, hidden], Projection);
    add("mlp.up_proj.weight", &[text.intermediate_size, hidden], Projection);
    add("mlp.down_proj.weight", &[hidden, text.intermediate_size], Projection);
    all
}

fn tower(vision: &Vision, output: usize) -> Vec<Expected> {
    let width = vision.hidden_size;
    let inner = vision.intermediate_size;
    let patch = vision.patch_size;
    let merged = width * vision.patches_per_token();
    let mut all =
        vec![Expected::new(POSITION_ROWS, &[vision.num_position_embeddings, width], Role::PositionRows)];
    let mut add = |name: &str, shape: &[usize]| {
        all.push(Expected::new(format!("visual.{name}.weight"), shape, Role::Tower));
        all.push(Expected::new(format!("visual.{name}.bias"), &shape[..1], Role::Tower));
    };
    add("patch_embed.proj", &[width, 3, vision.temporal_patch_size, patch, patch]);
    for index in 0..vision.depth {
        add(&format!("blocks.{index}.norm1"), &[width]);
        add(&format!("blocks.{index}.attn.qkv"), &[3 * width, width]);
        add(&format!("blocks.{index}.attn.proj"), &[width, width]);
        add(&format!("blocks.{index}.norm2"), &[width]);
        add(&format!("blocks.{index}.mlp.linear_fc1"), &[inner, width]);
        add(&format!("blocks.{index}.mlp.linear_fc2"), &[width, inner]);
    }
    add("merger.norm", &[width]);
    add("merger.linear_fc1", &[merged, merged]);
    add("merger.linear_fc2", &[output, merged]);
    all
}

#[cfg(test)]
mod tests {
    use d3pack_registry::Family;

    use super::*;
    use crate::Description;

    #[test]
    fn parameter_counts_equal_upstreams() {
        let family = Family::pinned();
        assert_eq!(family.members.len(), 8);
        for member in &family.members {
            let config = Description::of_member(family, member).unwrap().config;
            let total: u64 = tensors(&config).iter().map(Expected::elements).sum();
            assert_eq!(total, member.parameters, "{}", member.name);
        }
    }
}
