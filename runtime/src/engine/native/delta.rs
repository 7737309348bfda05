//! A Gated DeltaNet layer, as the plain recurrence.

use std::collections::BTreeMap;

use d3pack_kernels::{Matrix, Update, activation, rows, vectorised};
use d3pack_registry::bundle_config::Text;
use rayon::prelude::*;

use super::pass::Pass;
use super::rows::{batches, for_rows, reuse, rms_norm};
use crate::engine::Span;

/// A state's columns do not affect each other. This many at a time stay in the first-level cache.
const STRIP: usize = 32;

type Strip = [f32; STRIP];

pub fn mix(pass: &mut Pass, layer: &str) {
    let Pass {
        text,
        projector,
        input,
        width,
        finishing,
        x,
        normed,
        buffers: [raw, mixed, gate, outputs, gated, a, b],
    } = pass;
    let heads = text.linear_num_value_heads;
    let key_dim = text.linear_key_head_dim;
    let dim = text.linear_value_head_dim;
    let key_width = text.linear_key_width();
    let value_width = text.linear_value_width();
    let channels = 2 * key_width + value_width;
    let strips = dim.div_ceil(STRIP);
    let group = heads / text.linear_num_key_heads;
    let [filters, log_rates, biases, gain] = ["conv1d.weight", "A_log", "dt_bias", "norm.weight"]
        .map(|name| projector.weights.values(&format!("{layer}.{name}")));
    let taps = text.linear_conv_kernel_dim;
    let filters: Vec<_> =
        (0..filters.len()).map(|at| filters[at % channels * taps + at / channels]).collect();
    let tail = (taps - 1) * channels;
    reuse(raw, tail).fill(0.0);
    // For each strip: its state, and what that was when the shared state ended.
    let mut states = vec![(vec![[0.0; STRIP]; key_dim], Vec::new()); heads * strips];
    let spans = input.spans();
    let span_at = |token: usize| &spans[spans.partition_point(|span| span.rows.end <= token)];
    // The rows that end each state, by where it ends.
    let mut state_tails = BTreeMap::new();
    let no_tail = vec![0.0; tail];
    let rates: Vec<_> = log_rates.into_iter().map(activation::exp).collect();

    for batch in batches(input.tokens) {
        let count = batch.len();
        let raw = reuse(raw, tail + count * channels);
        let mixed = reuse(mixed, count * channels);
        let gate = reuse(gate, count * value_width);
        let a = reuse(a, count * heads);
        let b = reuse(b, count * heads);
        let targets =
            [("in_proj_qkv", &mut raw[tail..]), ("in_proj_z", gate), ("in_proj_a", a), ("in_proj_b", b)];
        projector.project(
            &normed[batch.start * *width..batch.end * *width],
            layer,
            targets,
            Update::Overwrite,
        );
        let starting = || spans.iter().filter(|span| batch.contains(&span.rows.start));
        for Span { after, .. } in starting().filter(|span| span.is_first_after_state()) {
            let mut rows = raw[(after.end - batch.start) * channels..][..tail].to_vec();
            rows[..tail.saturating_sub(after.len() * channels)].fill(0.0);
            state_tails.insert(after.end, rows);
        }
        let input_row = |row: usize, tap: usize| {
            let Span { rows, after, .. } = span_at(batch.start + row);
            match batch.start + row - rows.start + tap {
                at if at >= taps - 1 => &raw[(row + tap) * channels..][..channels],
                at if after.is_empty() => &no_tail[at * channels..][..channels],
                at => &state_tails[&after.end][at * channels..][..channels],
            }
        };
        convolve(text, input_row, &filters, mixed);
        raw.copy_within(count * channels.., 0);
        for_rows(a, heads, |_, row| {
            for ((a, rate), bias) in row.iter_mut().zip(&rates).zip(&biases) {
                *a = activation::exp(-rate * activation::softplus(*a + bias));
            }
        });

        // Strip by strip: `[heads, strips, tokens]`.
        let outputs = reuse(outputs, heads * strips * count * STRIP).as_chunks_mut().0;
        let inside = starting().map(|span| span.rows.start - batch.start).filter(|&start| start > 0);
        let cuts: Vec<_> = [0].into_iter().chain(inside).chain([count]).collect();
        states.par_iter_mut().zip(outputs.par_chunks_mut(count)).enumerate().for_each(
            |(index, ((state, shared), outputs))| {
                let head = index / strips;
                let column = index % strips * STRIP;
                for rows in cuts.windows(2).map(|cuts| cuts[0]..cuts[1]) {
                    match span_at(batch.start + rows.start) {
                        span if span.rows.start < batch.start + rows.start => {}
                        span if span.after.is_empty() => state.fill([0.0; STRIP]),
                        span if span.is_first_after_state() => shared.clone_from(state),
                        _ => state.clone_from(shared),
                    }
                    let columns = |start: usize, length: usize| {
                        Matrix::new(mixed, channels).block(rows.clone(), start..start + length)
                    };
                    let tokens = Tokens {
                        queries: columns(head / group * key_dim, key_dim),
                        keys: columns(key_width + head / group * key_dim, key_dim),
                        values: columns(2 * key_width + head * dim + column, STRIP.min(dim - column)),
                        gates: |token: usize| {
                            let at = (rows.start + token) * heads + head;
                            (a[at], activation::sigmoid(b[at]))
                        },
                    };
                    vectorised!(tokens.recur(state, &mut outputs[rows.clone()]));
                }
            },
        );

        let [first, end] =
            [batch.start, batch.end].map(|bound| finishing.partition_point(|&token| token < bound));
        if first == end {
            continue;
        }
        let gated = reuse(gated, (end - first) * value_width);
        for_rows(
            gated,
            dim,
            #[inline(always)]
            |index, row| {
                let token = finishing[first + index / heads] - batch.start;
                let head = index % heads;
                for (strip, part) in row.chunks_mut(STRIP).enumerate() {
                    part.copy_from_slice(&outputs[(head * strips + strip) * count + token][..part.len()]);
                }
                rms_norm(row, &gain, text.rms_norm_eps as f32);
                for (value, gate) in row.iter_mut().zip(&gate[token * value_width + head * dim..]) {
                    *value *= activation::silu(*gate);
                }
            },
        );
        projector.project(gated, layer, [("out_proj", &mut x[first * *width..end * *width])], Update::Add);
    }
}

/// The causal convolution, SiLU, and the norms of queries and keys. `input_row` gives a token's row for a tap.
fn convolve<'a>(
    text: &Text,
    input_row: impl Fn(usize, usize) -> &'a [f32] + Sync,
    filters: &[f32],
    mixed: &mut [f32],
) {
    let channels = filters.len() / text.linear_conv_kernel_dim;
    let dim = text.linear_key_head_dim;
    for_rows(
        mixed,
        channels,
        #[inline(always)]
        |token, row| {
            row.fill(0.0);
            for (tap, filter) in filters.chunks_exact(channels).enumerate() {
                for ((sum, weight), input) in row.iter_mut().zip(filter).zip(input_row(token, tap)) {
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
            let (decay, strength) = (self.gates)(token);
            let mut written = [0.0; STRIP];
            written[..self.values.columns()].copy_from_slice(self.values.row(token));
            let written: Strip =
                std::array::from_fn(|lane| strength * (written[lane] - decay * recalled[lane]));
            let next_keys = self.keys.row((token + 1).min(self.keys.rows() - 1));
            let mut read = [0.0; STRIP];
            let mut next = [0.0; STRIP];
            for (((row, key), query), next_key) in
                state.iter_mut().zip(self.keys.row(token)).zip(self.queries.row(token)).zip(next_keys)
            {
                let key = *key;
                let query = *query;
                let next_key = *next_key;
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
