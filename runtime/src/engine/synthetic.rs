//! Made-up input of a chosen size, for warming a backend up, testing it and timing it.

use d3pack_registry::bundle_config::Vision;

use crate::engine::{Tables, VisionInput, positions};
use crate::media::Grid;

/// One image of noise, for timing. It needs no tables, since its positions are noise too.
pub(crate) fn vision_input(patches: usize, vision: &Vision) -> VisionInput {
    let rows = |width| (0..patches * width).map(noise).collect();
    let (cos, sin) = no_rotation(patches * vision.head_dim());
    let pos_embeds = rows(vision.hidden_size);
    VisionInput { segments: vec![patches], patches: rows(vision.patch_values()), pos_embeds, cos, sin }
}

/// Images of noise with these patch counts, each a multiple of 4, and with the positions that real ones would have.
pub(crate) fn pictures(segments: &[usize], vision: &Vision, tables: &dyn Tables) -> VisionInput {
    let patches = (0..segments.iter().sum::<usize>() * vision.patch_values()).map(noise).collect();
    let mut input = VisionInput { segments: segments.into(), patches, ..VisionInput::default() };
    for tokens in segments.iter().map(|patches| patches / 4) {
        let rows = (1..=tokens.isqrt()).rfind(|&rows| tokens.is_multiple_of(rows)).unwrap_or(1);
        let grid = Grid { rows: 2 * rows, columns: 2 * tokens / rows };
        let rotation = positions::vision_rotation(grid, vision);
        input.pos_embeds.extend(positions::position_rows(grid, tables.position_rows(), vision));
        input.cos.extend(rotation.cos);
        input.sin.extend(rotation.sin);
    }
    input
}

/// The same value from -1 to 1 for the same index, and no pattern between indices.
pub(crate) fn noise(index: usize) -> f32 {
    let mixed = (index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29);
    f32::from((mixed.wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 56) as u8) / 127.5 - 1.0
}

/// The cosines and the sines of this many zero angles.
pub(crate) fn no_rotation(angles: usize) -> (Vec<f32>, Vec<f32>) {
    (vec![1.0; angles], vec![0.0; angles])
}

pub(crate) fn scatter(index: usize) -> usize {
    ((index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize
}
