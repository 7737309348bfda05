//! The vision tower.

use d3pack_kernels::{Matrix, Update, activation, rows};

use super::NativeEngine;
use super::attention::{Attention, rotate};
use super::projector::Projector;
use super::rows::{batches, for_rows, reuse};
use crate::engine::{Products, VisionInput};

const EPSILON: f32 = 1e-6;

impl NativeEngine {
    pub(super) fn run_tower(&self, input: &VisionInput) -> Vec<f32> {
        let vision = self.config.vision.as_ref().expect("media is refused without a tower");
        let width = vision.hidden_size;
        let dim = vision.head_dim();
        let inner_width = vision.intermediate_size;
        let mut tower = Tower { projector: Projector::new(&self.weights, Products::Fp32) };
        let mut x = input.pos_embeds.clone();
        tower.linear(&input.patches, "visual", "patch_embed.proj", &mut x, Update::Add);
        let patches = x.len() / width;
        let mut normed = x.clone();
        let mut qkv = vec![0.0; 3 * x.len()];
        let mut inner = Vec::new();

        for index in 0..vision.depth {
            if self.cancellation.is_cancelled() {
                return Vec::new();
            }
            let block = format!("visual.blocks.{index}");
            tower.norm(&x, &format!("{block}.norm1"), &mut normed);
            tower.linear(&normed, &block, "attn.qkv", &mut qkv, Update::Overwrite);
            for_rows(
                &mut qkv,
                3 * width,
                #[inline(always)]
                |patch, row| {
                    for head in row[..2 * width].chunks_exact_mut(dim) {
                        rotate(head, &input.cos[patch * dim..][..dim], &input.sin[patch * dim..][..dim]);
                    }
                    let scale = 1.0 / (dim as f32).sqrt();
                    row[..width].iter_mut().for_each(|query| *query *= scale);
                },
            );
            let mut start = 0;
            for &length in &input.segments {
                let [queries, keys, values] = [0, 1, 2].map(|part| {
                    Matrix::new(&qkv, 3 * width)
                        .block(start..start + length, part * width..(part + 1) * width)
                });
                let attention = Attention {
                    queries,
                    query_stride: dim,
                    keys,
                    values,
                    head_dim: dim,
                    shared: 0..0,
                    first_own: 0,
                    own_end: &|_| length,
                };
                attention.run(&mut normed[start * width..][..length * width]);
                start += length;
            }
            tower.linear(&normed, &block, "attn.proj", &mut x, Update::Add);
            tower.norm(&x, &format!("{block}.norm2"), &mut normed);
            for rows in batches(patches) {
                let span = rows.start * width..rows.end * width;
                let inner = reuse(&mut inner, rows.len() * inner_width);
                tower.linear(&normed[span.clone()], &block, "mlp.linear_fc1", inner, Update::Overwrite);
                for_rows(
                    inner,
                    inner_width,
                    #[inline(always)]
                    |_, row| {
                        for value in row {
                            *value = activation::gelu_tanh(*value);
                        }
                    },
                );
                tower.linear(inner, &block, "mlp.linear_fc2", &mut x[span], Update::Add);
            }
            self.finished_layer(&mut x);
        }

        // Four consecutive patches, read as one row, are one token.
        tower.norm(&x, "visual.merger.norm", &mut normed);
        tower.linear(&normed, "visual.merger", "linear_fc1", &mut x, Update::Overwrite);
        for_rows(&mut x, width, |_, row| {
            row.iter_mut().for_each(|value| *value = activation::gelu_erf(*value))
        });
        let mut tokens = vec![0.0; patches / vision.patches_per_token() * self.config.hidden_size];
        tower.linear(&x, "visual.merger", "linear_fc2", &mut tokens, Update::Overwrite);
        tokens
    }
}

struct Tower<'a> {
    projector: Projector<'a>,
}

impl Tower<'_> {
    fn linear(&mut self, input: &[f32], prefix: &str, layer: &str, output: &mut [f32], update: Update) {
        self.projector.project(input, prefix, [(layer, output)], update);
        let bias = self.projector.weights.values(&format!("{prefix}.{layer}.bias"));
        for_rows(
            output,
            bias.len(),
            #[inline(always)]
            |_, row| row.iter_mut().zip(&bias).for_each(|(value, bias)| *value += bias),
        );
    }

    fn norm(&self, input: &[f32], layer: &str, output: &mut [f32]) {
        let [gain, bias] =
            ["weight", "bias"].map(|part| self.projector.weights.values(&format!("{layer}.{part}")));
        for_rows(
            output,
            gain.len(),
            #[inline(always)]
            |index, row| {
                row.copy_from_slice(&input[index * gain.len()..][..gain.len()]);
                rows::layer_norm(row, &gain, &bias, EPSILON);
            },
        );
    }
}
