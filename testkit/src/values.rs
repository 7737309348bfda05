//! The seeded value of every weight. Only exactly rounded arithmetic is used.

use serde::Deserialize;

use crate::random;

/// The readout's name in its own file.
pub(crate) const READOUT: &str = "weight";

/// Turns `value` into `value * scale + shift` in part of some tensors. A vector counts as one row.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Adjustment {
    /// How the names of the tensors end.
    tensors: Vec<String>,
    /// Half-open; every row when absent.
    rows: Option<[usize; 2]>,
    /// Half-open; every column when absent.
    columns: Option<[usize; 2]>,
    scale: Option<f32>,
    #[serde(default)]
    shift: f32,
}

impl Adjustment {
    /// Makes the rotary dimensions dominate the scores, so that attention is peaked and a wrong
    /// position or mask moves the answer far more than rounding does.
    pub fn peaked_attention(rotary_dim: usize) -> Self {
        let tensors = vec!["q_norm.weight".into()];
        Self { tensors, rows: None, columns: Some([0, rotary_dim]), scale: None, shift: 3.0 }
    }

    fn apply(&self, row: usize, values: &mut [f32]) {
        if self.rows.is_none_or(|[start, end]| (start..end).contains(&row)) {
            let [start, end] = self.columns.unwrap_or([0, values.len()]);
            for value in values.iter_mut().take(end).skip(start) {
                *value = *value * self.scale.unwrap_or(1.0) + self.shift;
            }
        }
    }
}

/// Makes one tensor, a row at a time.
pub(crate) struct Generator {
    key: u64,
    rows: usize,
    columns: usize,
    mean: f32,
    deviation: f32,
    adjustments: Vec<Adjustment>,
}

impl Generator {
    pub fn new(seed: u64, name: &str, shape: &[usize], adjustments: &[Adjustment]) -> Self {
        let (rows, columns) = match shape {
            [length] => (1, *length),
            _ => (shape[0], shape[1..].iter().product()),
        };
        let (mean, deviation) = distribution(name, shape.len(), columns);
        let applies = |adjustment: &&Adjustment| adjustment.tensors.iter().any(|end| name.ends_with(end));
        let adjustments = adjustments.iter().filter(applies).cloned().collect();
        Self { key: random::key(seed, name), rows, columns, mean, deviation, adjustments }
    }

    pub fn rows(&self) -> impl Iterator<Item = Vec<f32>> {
        (0..self.rows).map(|row| {
            let mut values = vec![0.0; self.columns];
            random::fill(random::mix(self.key ^ row as u64), self.mean, self.deviation, &mut values);
            self.adjustments.iter().for_each(|adjustment| adjustment.apply(row, &mut values));
            values.iter_mut().for_each(|value| *value = exact_in_every_dtype(*value));
            values
        })
    }
}

/// Mean and standard deviation, chosen so that every branch moves the answer.
fn distribution(name: &str, rank: usize, fan_in: usize) -> (f32, f32) {
    let is = |end: &str| name.ends_with(end);
    let gain = |gain: f32| (0.0, gain / (fan_in as f32).sqrt());
    match rank {
        // From heads that forget in a few tokens to heads that remember across chunks.
        1 if is("A_log") => (-2.0, 1.5),
        1 if is("dt_bias") => (-1.0, 0.8),
        // These norms multiply by their weight, and the others by one plus it.
        1 if is("linear_attn.norm.weight") || (name.starts_with("visual.") && is("weight")) => (1.0, 0.2),
        1 => (0.0, 0.2),
        _ if is("embed_tokens.weight") || is("pos_embed.weight") => (0.0, 0.7),
        _ if is("out_proj.weight") || is("down_proj.weight") => gain(0.4),
        _ if is("attn.qkv.weight") => gain(1.4),
        _ => gain(1.0),
    }
}

/// Keeps bfloat16's bits, and drops what is too small for float16 to hold with all of them.
fn exact_in_every_dtype(value: f32) -> f32 {
    const SMALLEST: f32 = 1.0 / (1 << 17) as f32;
    if value.abs() < SMALLEST { 0.0 } else { f32::from_bits(value.to_bits() & 0xFFFF_0000) }
}
