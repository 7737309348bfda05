//! The text model's layers.

use std::ops::Range;

use d3pack_registry::bundle_config::LayerType;

use super::pass::Pass;
use super::projector::{Observer, Projector};
use super::rows::gather;
use super::{NativeEngine, delta, full};
use crate::engine::TextInput;

impl NativeEngine {
    /// The residual stream after these text layers, given `x` before them. After the last it is the model's output.
    pub fn text_layers(&self, input: &TextInput, layers: Range<usize>, x: Vec<f32>) -> Vec<f32> {
        self.run_text(input, layers, x, None)
    }

    /// The same for one layer, showing `observer` the input of each of its projections.
    pub fn observed_layer(
        &self,
        input: &TextInput,
        layer: usize,
        x: Vec<f32>,
        observer: Observer,
    ) -> Vec<f32> {
        self.run_text(input, layer..layer + 1, x, Some(observer))
    }

    /// Takes the residual stream `x` through these layers, and after the model's last one through the final norm.
    /// For an `observer`, the last layer finishes every row too.
    fn run_text(
        &self,
        input: &TextInput,
        layers: Range<usize>,
        x: Vec<f32>,
        observer: Option<Observer>,
    ) -> Vec<f32> {
        let text = &self.config.d3pack.text;
        let width = self.config.hidden_size;
        let mut pass = Pass {
            text,
            projector: Projector::new(&self.weights, self.products),
            input,
            width,
            finishing: (0..input.tokens).collect(),
            normed: x.clone(),
            x,
            buffers: Default::default(),
        };
        pass.projector.observer = observer;
        for index in layers.clone() {
            if self.cancellation.is_cancelled() {
                return Vec::new();
            }
            let layer = format!("language_model.layers.{index}");
            pass.normalise(&format!("{layer}.input_layernorm"));
            if index + 1 == text.layer_types.len() && observer.is_none() {
                pass.finishing = input.reads().collect();
                pass.x = gather(&pass.x, &pass.finishing, width).into_owned();
            }
            match text.layer_types[index] {
                LayerType::LinearAttention => delta::mix(&mut pass, &format!("{layer}.linear_attn")),
                LayerType::FullAttention => {
                    full::mix(&mut pass, &format!("{layer}.self_attn"), self.config.d3pack.attention_mode)
                }
            }
            pass.normalise(&format!("{layer}.post_attention_layernorm"));
            pass.feed_forward(&format!("{layer}.mlp"));
            self.finished_layer(&mut pass.x);
        }
        if layers.end < text.layer_types.len() {
            return pass.x;
        }
        pass.normalise("language_model.norm");
        pass.normed
    }
}
