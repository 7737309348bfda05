//! What a run of the text model costs.

use d3pack_registry::BundleConfig;
use d3pack_registry::bundle_config::LayerType;

/// Its multiplications: the projections, and attention's two products.
#[derive(Clone, Copy)]
pub struct Work {
    /// The projections'.
    pub per_token: f64,
    /// For each query and key.
    pub per_pair: f64,
}

impl Work {
    /// For a model with this config.
    pub fn of(config: &BundleConfig) -> Self {
        let text = &config.d3pack.text;
        let queries = text.num_attention_heads * text.head_dim;
        let keys = text.num_key_value_heads * text.head_dim;
        let mut work = Self { per_token: 0.0, per_pair: 0.0 };
        for layer in &text.layer_types {
            let (mixer, per_pair) = match layer {
                LayerType::FullAttention => (3 * queries + 2 * keys, 2 * queries),
                LayerType::LinearAttention => {
                    (2 * text.linear_key_width() + 3 * text.linear_value_width(), 0)
                }
            };
            work.per_token += config.hidden_size as f64 * (mixer + 3 * text.intermediate_size) as f64;
            work.per_pair += per_pair as f64;
        }
        work
    }

    /// Over this many rows.
    pub fn at(self, tokens: usize) -> f64 {
        tokens as f64 * (self.per_token + tokens as f64 * self.per_pair)
    }
}
