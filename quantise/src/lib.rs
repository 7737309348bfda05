//! How a weight is stored: its bytes, their decoding and its error. Each encoding has a file.

mod calibrated;
mod encoding;
mod float;
mod int4;
mod int8;

use d3pack_registry::format::{Layout, Recipe, Storage, StoredTensor, Weights};

pub use self::calibrated::{Factor, Moments};
pub use self::encoding::{Encoding, Grid, Part};
pub use self::int8::int8_row;

/// One value of `--weights`.
pub struct Choice {
    pub weights: Weights,
    /// How it stores the projections of the text model's MLPs, and its others.
    pub mlp: Storage,
    pub others: Storage,
    /// Whether it loses too much when it is rounded to nearest.
    pub needs_calibration: bool,
    /// For `--help`.
    pub about: &'static str,
    /// The mean change of answers that it may cause, unless `--tolerance` says otherwise.
    pub mean_change: f64,
    /// The most that it may move any probability, under a record of format 1 that has no tolerance.
    pub format_1_change: f64,
}

/// Every value of `--weights`. benchmarks/README.md has the measurements behind the limits.
pub const CHOICES: [Choice; 3] = [
    // Trained checkpoints and seeded full-size ones move by up to 0.018, and heavy-tailed weights by over 0.03.
    Choice {
        weights: Weights::Int8,
        mlp: Storage::Int8,
        others: Storage::Int8,
        needs_calibration: false,
        about: "Symmetric, with a scale per output channel",
        mean_change: 0.025,
        format_1_change: 0.05,
    },
    // Narrowing loses only weights under 6e-5 from bf16, and from f32 a thirtieth of what int8 does.
    Choice {
        weights: Weights::Fp16,
        mlp: Storage::Fp16,
        others: Storage::Fp16,
        needs_calibration: false,
        about: "Twice the size",
        mean_change: 0.002,
        format_1_change: 0.005,
    },
    // Trained checkpoints move by up to 0.037. Format 1 has no int4, so claiming such a record gains nothing.
    Choice {
        weights: Weights::Int4,
        mlp: Storage::Int4,
        others: Storage::Int8,
        needs_calibration: true,
        about: "The MLPs in blocks of 4-bit values and the rest in int8, always calibrated",
        mean_change: 0.08,
        format_1_change: 0.05,
    },
];

/// The least that the compact layout's default allows. Its embeddings alone move trained checkpoints by 0.003.
const COMPACT_MEAN_CHANGE: f64 = 0.01;

impl Choice {
    /// How it stores the projection with this name.
    pub fn storage_of(&self, projection: &str) -> Storage {
        if projection.contains(".mlp.") { self.mlp } else { self.others }
    }
}

/// The mean change of answers that a recipe may cause, unless `--tolerance` says otherwise.
pub fn mean_change(recipe: &Recipe) -> f64 {
    let floor = if recipe.layout == Layout::Compact { COMPACT_MEAN_CHANGE } else { 0.0 };
    choice(recipe.weights).mean_change.max(floor)
}

pub fn choice(weights: Weights) -> &'static Choice {
    CHOICES.iter().find(|choice| choice.weights == weights).expect("every value is listed")
}

/// The encoding that `tensors.json` calls `storage`.
pub fn of(storage: Storage) -> &'static dyn Encoding {
    match storage {
        Storage::Int8 => &int8::Int8,
        Storage::Int4 => &int4::Int4,
        Storage::Fp16 => &float::Fp16,
        Storage::Fp32 => &float::Fp32,
    }
}

/// Each part of a tensor, with the offset at which it starts in its file.
pub fn placed(stored: &StoredTensor) -> impl Iterator<Item = (Part, u64)> + use<> {
    let offsets = [stored.offset].into_iter().chain(stored.scales_offset);
    of(stored.storage).parts(&stored.shape).into_iter().zip(offsets)
}
