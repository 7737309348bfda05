//! What the text model's layers share, and the parts that every layer has.

use d3pack_kernels::{Update, activation};
use d3pack_registry::bundle_config::Text;

use super::projector::Projector;
use super::rows::{batches, for_rows, offset_gain, reuse, rms_norm};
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

impl Pass<'_> {
    pub fn normalise(&mut self, norm: &str) {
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

    pub fn feed_forward(&mut self, mlp: &str) {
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
