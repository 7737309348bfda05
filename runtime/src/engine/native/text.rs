//! The text model's layers.

use std::borrow::Cow;
use std::ops::Range;

use d3pack_kernels::{Update, activation};
use d3pack_registry::bundle_config::{LayerType, Text};

use super::projector::{Observer, Projector};
use super::{NativeEngine, batches, delta, for_rows, full, offset_gain, reuse, rms_norm};
use crate::engine::TextInput;

/// One input on its way through the model.
pub struct Pass<'a> {
    pub text: &'a Text,
    pub projector: Projector<'a>,
    pub input: &'a TextInput,
    pub width: usize,
    /// The tokens that this layer must finish. In the last layer they are only those that are read.
    pub finishing: Vec<usize>,
    /// The residual stream of those tokens.
    pub x: Vec<f32>,
    /// A mixer's input for every token, or the MLP's for those being finished.
    pub normed: Vec<f32>,
    pub buffers: [Vec<f32>; 7],
}

/// Takes the residual stream `x` through these layers, and after the model's last one through the final norm.
/// For an `observer`, the last layer finishes every row too.
pub fn run(
    engine: &NativeEngine,
    input: &TextInput,
    layers: Range<usize>,
    x: Vec<f32>,
    observer: Option<Observer>,
) -> Vec<f32> {
    let text = &engine.config.d3pack.text;
    let width = engine.config.hidden_size;
    let mut pass = Pass {
        text,
        projector: engine.projector(),
        input,
        width,
        finishing: (0..input.tokens).collect(),
        normed: x.clone(),
        x,
        buffers: Default::default(),
    };
    pass.projector.observer = observer;
    for index in layers.clone() {
        if engine.cancellation.is_cancelled() {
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
                full::mix(&mut pass, &format!("{layer}.self_attn"), engine.config.d3pack.attention_mode)
            }
        }
        pass.normalise(&format!("{layer}.post_attention_layernorm"));
        pass.feed_forward(&format!("{layer}.mlp"));
        engine.finished_layer(&mut pass.x);
    }
    if layers.end < text.layer_types.len() {
        return pass.x;
    }
    pass.normalise("language_model.norm");
    pass.normed
}

/// These rows of `matrix`, which ascend.
pub fn gather<'a>(matrix: &'a [f32], rows: &[usize], width: usize) -> Cow<'a, [f32]> {
    match rows {
        [first, .., last] if last - first + 1 == rows.len() => {
            matrix[first * width..(last + 1) * width].into()
        }
        _ => rows.iter().flat_map(|row| &matrix[row * width..][..width]).copied().collect(),
    }
}

impl Pass<'_> {
    fn normalise(&mut self, norm: &str) {
        let gain = offset_gain(self.projector.weights, norm);
        let epsilon = self.text.rms_norm_eps as f32;
        let width = self.width;
        let x = &self.x;
        self.normed.truncate(x.len());
        for_rows(
            &mut self.normed,
            width,
            #[inline(always)]
            |index, row| {
                row.copy_from_slice(&x[index * width..][..width]);
                rms_norm(row, &gain, epsilon);
            },
        );
    }

    fn feed_forward(&mut self, mlp: &str) {
        let inner = self.text.intermediate_size;
        let [gate, up, ..] = &mut self.buffers;
        for rows in batches(self.finishing.len()) {
            let span = rows.start * self.width..rows.end * self.width;
            let gate = reuse(gate, rows.len() * inner);
            let up = reuse(up, rows.len() * inner);
            self.projector.project(
                &self.normed[span.clone()],
                mlp,
                [("gate_proj", gate), ("up_proj", up)],
                Update::Overwrite,
            );
            for_rows(
                gate,
                inner,
                #[inline(always)]
                |index, row| {
                    for (gate, up) in row.iter_mut().zip(&up[index * inner..]) {
                        *gate = activation::silu(*gate) * up;
                    }
                },
            );
            self.projector.project(gate, mlp, [("down_proj", &mut self.x[span])], Update::Add);
        }
    }
}
