//! A gated full-attention layer.

use d3pack_kernels::{Matrix, Update, activation};
use d3pack_registry::bundle_config::AttentionMode;

use super::attention::{Attention, rotate};
use super::text::Pass;
use super::{blocks, for_rows, offset_gain, reuse, rms_norm};
use crate::engine::TextInput;

pub fn mix(pass: &mut Pass, layer: &str, input: &TextInput, mode: AttentionMode) {
    let Pass {
        text,
        projector,
        tokens,
        width,
        first,
        x,
        normed,
        buffers: [queries, mixed, keys, values, ..],
    } = pass;
    let (dim, epsilon, rotary) = (text.head_dim, text.rms_norm_eps as f32, input.cos.len() / *tokens);
    let (key_width, mixed_width) = (text.num_key_value_heads * dim, text.num_attention_heads * dim);
    // A query head is followed by its gate.
    let place = |rows: &mut [f32], row_width: usize, head_stride: usize, first_token: usize, gain: &[f32]| {
        for_rows(
            rows,
            row_width,
            #[inline(always)]
            |index, row| {
                let angles = (first_token + index) * rotary..(first_token + index + 1) * rotary;
                for head in row.chunks_exact_mut(head_stride) {
                    rms_norm(&mut head[..dim], gain, epsilon);
                    rotate(head, &input.cos[angles.clone()], &input.sin[angles.clone()]);
                }
            },
        );
    };
    let (keys, values) = (reuse(keys, *tokens * key_width), reuse(values, *tokens * key_width));
    projector.project(normed, layer, [("k_proj", keys), ("v_proj", values)], Update::Overwrite);
    place(keys, key_width, dim, 0, &offset_gain(projector.weights, &format!("{layer}.k_norm")));

    let mut query_gain = offset_gain(projector.weights, &format!("{layer}.q_norm"));
    query_gain.iter_mut().for_each(|gain| *gain /= (dim as f32).sqrt());
    for rows in blocks(*tokens - *first) {
        let (start, span) =
            (*first + rows.start, (*first + rows.start) * *width..(*first + rows.end) * *width);
        let (queries, mixed) =
            (reuse(queries, rows.len() * 2 * mixed_width), reuse(mixed, rows.len() * mixed_width));
        projector.project(&normed[span.clone()], layer, [("q_proj", queries)], Update::Overwrite);
        place(queries, 2 * mixed_width, 2 * dim, start, &query_gain);
        let attention = Attention {
            queries: Matrix::new(queries, 2 * mixed_width),
            query_stride: 2 * dim,
            keys: Matrix::new(keys, key_width),
            values: Matrix::new(values, key_width),
            head_dim: dim,
            causal_from: (mode == AttentionMode::Causal).then_some(start),
        };
        attention.run(mixed);
        for_rows(
            mixed,
            dim,
            #[inline(always)]
            |head, row| {
                for (value, gate) in row.iter_mut().zip(&queries[(2 * head + 1) * dim..]) {
                    *value *= activation::sigmoid(*gate);
                }
            },
        );
        projector.project(mixed, layer, [("o_proj", &mut x[span])], Update::Add);
    }
}
