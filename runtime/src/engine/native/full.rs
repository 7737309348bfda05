//! A gated full-attention layer.

use d3pack_kernels::{Matrix, Update, activation};
use d3pack_registry::bundle_config::AttentionMode;
use rayon::prelude::*;

use super::attention::{Attention, rotate};
use super::pass::Pass;
use super::rows::{batches, for_rows, gather, offset_gain, reuse, rms_norm};

pub fn mix(pass: &mut Pass, layer: &str, mode: AttentionMode) {
    let Pass {
        text,
        projector,
        input,
        width,
        finishing,
        x,
        normed,
        buffers: [queries, mixed, keys, values, ..],
    } = pass;
    let tokens = input.tokens;
    let spans = input.spans();
    let dim = text.head_dim;
    let epsilon = text.rms_norm_eps as f32;
    let rotary = input.cos.len() / tokens;
    let key_width = text.num_key_value_heads * dim;
    let mixed_width = text.num_attention_heads * dim;
    // A query head is followed by its gate.
    let place = |rows: &mut [f32], row_width: usize, head_stride: usize, tokens: &[usize], gain: &[f32]| {
        for_rows(
            rows,
            row_width,
            #[inline(always)]
            |index, row| {
                let angles = tokens[index] * rotary..(tokens[index] + 1) * rotary;
                for head in row.chunks_exact_mut(head_stride) {
                    rms_norm(&mut head[..dim], gain, epsilon);
                    rotate(head, &input.cos[angles.clone()], &input.sin[angles.clone()]);
                }
            },
        );
    };
    let keys = reuse(keys, tokens * key_width);
    let values = reuse(values, tokens * key_width);
    projector.project(normed, layer, [("k_proj", keys), ("v_proj", values)], Update::Overwrite);
    place(
        keys,
        key_width,
        dim,
        &Vec::from_iter(0..tokens),
        &offset_gain(projector.weights, &format!("{layer}.k_norm")),
    );

    let mut query_gain = offset_gain(projector.weights, &format!("{layer}.q_norm"));
    query_gain.iter_mut().for_each(|gain| *gain /= (dim as f32).sqrt());
    for rows in batches(finishing.len()) {
        let span = rows.start * *width..rows.end * *width;
        let own = &finishing[rows.clone()];
        let queries = reuse(queries, rows.len() * 2 * mixed_width);
        let mixed = reuse(mixed, rows.len() * mixed_width);
        projector.project(&gather(normed, own, *width), layer, [("q_proj", queries)], Update::Overwrite);
        place(queries, 2 * mixed_width, 2 * dim, own, &query_gain);
        let mut parts = Vec::new();
        let mut unclaimed = &mut *mixed;
        for span in &spans {
            let [first, end] =
                [span.rows.start, span.rows.end].map(|bound| own.partition_point(|&token| token < bound));
            let output =
                unclaimed.split_off_mut(..(end - first) * mixed_width).filter(|output| !output.is_empty());
            parts.extend(output.map(|output| (span, first..end, output)));
        }
        parts.into_par_iter().for_each(|(span, part, output)| {
            let is_causal =
                mode == AttentionMode::Causal || (mode == AttentionMode::PrefixCausal && span.is_state);
            let attention = Attention {
                queries: Matrix::new(queries, 2 * mixed_width).block(part.clone(), 0..2 * mixed_width),
                query_stride: 2 * dim,
                keys: Matrix::new(keys, key_width),
                values: Matrix::new(values, key_width),
                head_dim: dim,
                shared: span.after.clone(),
                first_own: span.rows.start,
                own_end: &|row| if is_causal { own[part.start + row] + 1 } else { span.rows.end },
            };
            attention.run(output);
        });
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
