//! From token ids to an engine's input.

use d3pack_base::Result;
use d3pack_registry::BundleConfig;

use crate::engine::positions::{self, Rotation};
use crate::engine::{Block, Tables, TextInput};
use crate::media::{self, Visual};

/// A run of tokens, and the media whose pad tokens it holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Passage<'a> {
    pub ids: &'a [u32],
    pub visuals: &'a [Visual],
    /// The tower's output for `visuals`.
    pub media_rows: &'a [f32],
}

/// `state` followed by each question block, with the offsets in that block whose rows are wanted.
pub(crate) fn text_input<'a>(
    config: &BundleConfig,
    tables: &dyn Tables,
    state: Passage,
    questions: impl IntoIterator<Item = (Passage<'a>, Vec<usize>)>,
) -> Result<TextInput> {
    let mut hidden = Vec::new();
    let mut blocks = Vec::new();
    state.embed(config, tables, &mut hidden)?;
    let (mut places, after_state) = state.positions(config, 0);
    let shared = 0..places.len();
    for (question, reads) in questions {
        question.embed(config, tables, &mut hidden)?;
        let start = places.len();
        places.extend(question.positions(config, after_state).0);
        let reads = reads.into_iter().map(|offset| start + offset).collect();
        blocks.push(Block { state: shared.clone(), rows: start..places.len(), reads });
    }
    let Rotation { cos, sin } = positions::text_rotation(&places, &config.rope);
    Ok(TextInput { tokens: places.len(), hidden, cos, sin, blocks })
}

impl Passage<'_> {
    fn embed(&self, config: &BundleConfig, tables: &dyn Tables, hidden: &mut Vec<f32>) -> Result<()> {
        let pads = [config.image_token_id, config.d3pack.video_token_id];
        let start = hidden.len();
        let mut media_rows = self.media_rows.chunks_exact(config.hidden_size);
        hidden.resize(start + self.ids.len() * config.hidden_size, 0.0);
        for (&id, row) in self.ids.iter().zip(hidden[start..].chunks_exact_mut(config.hidden_size)) {
            // With no media there are no rows, so a pad token in the text keeps its own embedding.
            match pads.contains(&id).then(|| media_rows.next()).flatten() {
                Some(media_row) => row.copy_from_slice(media_row),
                None => tables.embedding(id, row)?,
            }
        }
        Ok(())
    }

    fn positions(&self, config: &BundleConfig, first: usize) -> (Vec<[usize; 3]>, usize) {
        positions::token_positions(self.ids, media::grids(self.visuals, config), first)
    }
}
