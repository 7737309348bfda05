//! A Gated DeltaNet layer, as the plain recurrence.

use d3pack_kernels::{Matrix, Update, activation, rows, vectorised};
use d3pack_registry::bundle_config::Text;
use rayon::prelude::*;

use super::text::Pass;
use super::{blocks, for_rows, reuse, rms_norm};

/// A state's columns do not affect each other. This many at a time stay in the first-level cache.
const STRIP: usize = 32;

type Strip = [f32; STRIP];

pub fn mix(pass: &mut Pass, layer: &str) {
    let Pass {
        text,
        projector,
        tokens,
        width,
        first,
        x,
        normed,
        buffers: [raw, mixed, gate, outputs, gated, a, b],
    } = pass;
    let (heads, key_dim, dim) =
        (text.linear_num_value_heads, text.linear_key_head_dim, text.linear_value_head_dim);
    let (key_width, value_width) = (text.linear_key_width(), text.linear_value_width());
    let (channels, strips, group) =
        (2 * key_width + value_width, dim.div_ceil(STRIP), heads / text.linear_num_key_heads);
    let [filters, log_rates, biases, gain] = ["conv1d.weight", "A_log", "dt_bias", "norm.weight"]
        .map(|name| projector.weights.values(&format!("{layer}.{name}")));
    let taps = text.linear_conv_kernel_dim;
    let filters: Vec<_> =
        (0..filters.len()).map(|at| filters[at % channels * taps + at / channels]).collect();
    let tail = (taps - 1) * channels;
    reuse(raw, tail).fill(0.0);
    let mut states = vec![[0.0; STRIP]; heads * strips * key_dim];

    for block in blocks(*tokens) {
        let count = block.len();
        let (raw, mixed) = (reuse(raw, tail + count * channels), reuse(mixed, count * channels));
        let (gate, a, b) =
            (reuse(gate, count * value_width), reuse(a, count * heads), reuse(b, count * heads));
        let targets =
            [("in_proj_qkv", &mut raw[tail..]), ("in_proj_z", gate), ("in_proj_a", a), ("in_proj_b", b)];
        projector.project(
            &normed[block.start * *width..block.end * *width],
            layer,
            targets,
            Update::Overwrite,
        );
        convolve(text, raw, &filters, mixed);
        raw.copy_within(count * channels.., 0);
        for_rows(a, heads, |_, row| {
            for ((a, log_rate), bias) in row.iter_mut().zip(&log_rates).zip(&biases) {
                *a = activation::exp(-log_rate.exp() * activation::softplus(*a + bias));
            }
        });

        // Strip by strip: `[heads, strips, tokens]`.
        let outputs = reuse(outputs, heads * strips * count * STRIP).as_chunks_mut().0;
        states.par_chunks_mut(key_dim).zip(outputs.par_chunks_mut(count)).enumerate().for_each(
            |(index, (state, outputs))| {
                let (head, column) = (index / strips, index % strips * STRIP);
                let columns = |start: usize, length: usize| {
                    Matrix::new(mixed, channels).block(0..count, start..start + length)
                };
                let tokens = Tokens {
                    queries: columns(head / group * key_dim, key_dim),
                    keys: columns(key_width + head / group * key_dim, key_dim),
                    values: columns(2 * key_width + head * dim + column, STRIP.min(dim - column)),
                    gates: |token: usize| {
                        (a[token * heads + head], activation::sigmoid(b[token * heads + head]))
                    },
                };
                vectorised!(tokens.recur(state, outputs));
            },
        );

        let skipped = first.saturating_sub(block.start);
        if skipped >= count {
            continue;
        }
        let gated = reuse(gated, (count - skipped) * value_width);
        for_rows(
            gated,
            dim,
            #[inline(always)]
            |index, row| {
                let (token, head) = (skipped + index / heads, index % heads);
                for (strip, part) in row.chunks_mut(STRIP).enumerate() {
                    part.copy_from_slice(&outputs[(head * strips + strip) * count + token][..part.len()]);
                }
                rms_norm(row, &gain, text.rms_norm_eps as f32);
                for (value, gate) in row.iter_mut().zip(&gate[token * value_width + head * dim..]) {
                    *value *= activation::silu(*gate);
                }
            },
        );
        projector.project(
            gated,
            layer,
            [("out_proj", &mut x[(block.start + skipped) * *width..block.end * *width])],
            Update::Add,
        );
    }
}

/// The causal convolution, SiLU, and the norms of queries and keys. `raw` starts with the rows before the block.
fn convolve(text: &Text, raw: &[f32], filters: &[f32], mixed: &mut [f32]) {
    let (channels, dim) = (filters.len() / text.linear_conv_kernel_dim, text.linear_key_head_dim);
    for_rows(
        mixed,
        channels,
        #[inline(always)]
        |token, row| {
            row.fill(0.0);
            for (filter, inputs) in
                filters.chunks_exact(channels).zip(raw[token * channels..].chunks_exact(channels))
            {
                for ((sum, weight), input) in row.iter_mut().zip(filter).zip(inputs) {
                    *sum += weight * input;
                }
            }
            for value in row.iter_mut() {
                *value = activation::silu(*value);
            }
            for (index, head) in row[..2 * text.linear_key_width()].chunks_exact_mut(dim).enumerate() {
                let extra = if index < text.linear_num_key_heads { dim as f32 } else { 1.0 };
                let scale = 1.0 / ((rows::sum_of_squares(head) + 1e-6) * extra).sqrt();
                head.iter_mut().for_each(|value| *value *= scale);
            }
        },
    );
}

/// One head's inputs for one strip of its state. `gates` gives a token's decay and write strength.
struct Tokens<'a, G> {
    queries: Matrix<'a>,
    keys: Matrix<'a>,
    values: Matrix<'a>,
    gates: G,
}

impl<G: Fn(usize) -> (f32, f32)> Tokens<'_, G> {
    /// One sweep of the state per token updates it, reads it for this query, and reads it for the next key.
    #[inline(always)]
    fn recur(&self, state: &mut [Strip], outputs: &mut [Strip]) {
        let mut recalled = [0.0; STRIP];
        for (row, key) in state.iter().zip(self.keys.row(0)) {
            recalled.iter_mut().zip(row).for_each(|(sum, value)| *sum += key * value);
        }
        for (token, output) in outputs.iter_mut().enumerate() {
            let ((decay, strength), mut written) = ((self.gates)(token), [0.0; STRIP]);
            written[..self.values.columns()].copy_from_slice(self.values.row(token));
            let written: Strip =
                std::array::from_fn(|lane| strength * (written[lane] - decay * recalled[lane]));
            let next_keys = self.keys.row((token + 1).min(self.keys.rows() - 1));
            let (mut read, mut next) = ([0.0; STRIP], [0.0; STRIP]);
            for (((row, key), query), next_key) in
                state.iter_mut().zip(self.keys.row(token)).zip(self.queries.row(token)).zip(next_keys)
            {
                let (key, query, next_key) = (*key, *query, *next_key);
                for lane in 0..STRIP {
                    let value = decay * row[lane] + key * written[lane];
                    row[lane] = value;
                    read[lane] += query * value;
                    next[lane] += next_key * value;
                }
            }
            (*output, recalled) = (read, next);
        }
    }
}
