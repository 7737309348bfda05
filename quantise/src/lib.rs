//! How a weight is stored: its bytes, their decoding and its error. Each encoding has a file.

mod encoding;
mod float;
mod int8;

use d3pack_mil::DataType;
use d3pack_registry::format::{Storage, StoredTensor, Weights};

pub use self::encoding::{Encoding, Part};
pub use self::int8::int8_row;

/// One value of `--weights`.
pub struct Choice {
    pub weights: Weights,
    /// How it stores the text model's projections.
    pub projections: Storage,
    /// For `--help`.
    pub about: &'static str,
    /// The mean change of answers that it may cause, unless `--tolerance` says otherwise.
    pub mean_change: f64,
    /// The most that it could move a probability in release 1, whose records are still held to that.
    pub release_1_change: f64,
}

/// Every value of `--weights`. docs/performance.md has the measurements behind the limits.
pub const CHOICES: [Choice; 2] = [
    // Trained checkpoints and seeded full-size ones move by up to 0.018, and heavy-tailed weights by over 0.03.
    Choice {
        weights: Weights::Int8,
        projections: Storage::Int8,
        about: "Symmetric, with a scale per output channel",
        mean_change: 0.025,
        release_1_change: 0.05,
    },
    // Narrowing loses only weights under 6e-5 from bf16, and from f32 a thirtieth of what int8 does.
    Choice {
        weights: Weights::Fp16,
        projections: Storage::Fp16,
        about: "Twice the size",
        mean_change: 0.002,
        release_1_change: 0.005,
    },
];

/// What these weights mean.
pub fn choice(weights: Weights) -> &'static Choice {
    CHOICES.iter().find(|choice| choice.weights == weights).expect("every value is listed")
}

/// The encoding that `tensors.json` calls `storage`.
pub fn of(storage: Storage) -> &'static dyn Encoding {
    match storage {
        Storage::Int8 => &int8::Int8,
        Storage::Fp16 => &float::Fp16,
        Storage::Fp32 => &float::Fp32,
    }
}

/// Whether a graph's constant of this type is one that some devices widen to fp16 as they load it.
pub fn may_be_expanded(data_type: DataType) -> bool {
    let encodings = CHOICES.iter().map(|choice| of(choice.projections));
    encodings.filter(|encoding| encoding.is_quantised()).any(|encoding| encoding.data_type() == data_type)
}

/// Each part of a tensor, with the offset at which it starts in its file.
pub fn placed(stored: &StoredTensor) -> impl Iterator<Item = (Part, u64)> + use<> {
    of(stored.storage)
        .parts(&stored.shape)
        .into_iter()
        .zip([stored.offset].into_iter().chain(stored.scales_offset))
}
