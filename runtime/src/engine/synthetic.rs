//! Made-up input of a chosen size, for warming a backend up and for timing it.

use d3pack_base::{Error, Result};
use d3pack_registry::bundle_config::Vision;
use d3pack_registry::layout::Graph;

use crate::Model;
use crate::engine::VisionInput;
use crate::engine::embed::Passage;

impl Model {
    /// Runs the text model on this many made-up tokens, or the tower on this many patches, and drops the
    /// result. It costs what real input of that size does, so the size need not be a bucket's.
    pub fn run_synthetic(&mut self, size: Graph) -> Result<()> {
        let config = self.config();
        match (size, &config.vision) {
            (Graph::Text(tokens @ 1..), _) => {
                let ids: Vec<_> =
                    (0..tokens).map(|index| (scatter(index) % config.vocab_size) as u32).collect();
                self.read_rows(&self.whole_input(Passage { ids: &ids, ..Passage::default() })?).map(drop)
            }
            (Graph::Vision(patches @ 1..), Some(vision))
                if patches.is_multiple_of(vision.patches_per_token()) =>
            {
                let input = vision_input(patches, vision);
                self.engine.vision(&input).map(drop)
            }
            _ => Err(Error::input(format!("{} has no input of the size {size}", config.model_name))
                .with_hint("give at least one token or, with a vision tower, a multiple of 4 patches")),
        }
    }
}

/// One image of noise.
pub(crate) fn vision_input(patches: usize, vision: &Vision) -> VisionInput {
    let noise =
        |width| (0..patches * width).map(|index| (scatter(index) % 256) as f32 / 127.5 - 1.0).collect();
    let (cos, sin) = no_rotation(patches * vision.head_dim());
    let pixels = noise(vision.patch_values());
    let pos_embeds = noise(vision.hidden_size);
    VisionInput { segments: vec![patches], patches: pixels, pos_embeds, cos, sin }
}

/// The cosines and the sines of this many zero angles.
pub(crate) fn no_rotation(angles: usize) -> (Vec<f32>, Vec<f32>) {
    (vec![1.0; angles], vec![0.0; angles])
}

fn scatter(index: usize) -> usize {
    ((index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize
}
