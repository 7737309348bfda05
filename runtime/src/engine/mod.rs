//! The seam between the host and whatever computes the model.

pub(crate) mod coreml;
pub(crate) mod embed;
pub(crate) mod graph;
pub(crate) mod mil;
pub(crate) mod native;
pub(crate) mod packing;
pub(crate) mod positions;
pub(crate) mod status;
pub(crate) mod synthetic;
pub(crate) mod tables;
pub(crate) mod tower_cache;
pub(crate) mod weights;

use std::ops::Range;

use d3pack_base::Result;
use d3pack_registry::layout::Graph;
use serde::{Deserialize, Serialize};

use crate::Cancellation;

/// The arithmetic of the text model's projections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Products {
    /// Nothing is rounded further.
    #[default]
    #[serde(rename = "fp32")]
    Fp32,
    /// int8 weights meet activations that are rounded to 16 bits. Any others stay in f32.
    #[serde(rename = "int16-by-int8")]
    Int8Weights,
    /// Float weights are rounded too, to about 12 bits. Only a check of a source uses it.
    #[serde(rename = "int16")]
    RoundedWeights,
}

/// Some passes, unpadded and end to end. A pass is a state followed by question blocks. All matrices are row-major
/// with one row per token.
///
/// Each block is computed as if it alone followed its state. Under an attention mode that shares no state, a pass
/// has an empty state and one block, which is the whole prompt and reads its last row.
#[derive(Clone, Default)]
pub(crate) struct TextInput {
    pub tokens: usize,
    /// Embeddings with the vision rows spliced in: `[tokens, hidden]`.
    pub hidden: Vec<f32>,
    /// `[tokens, rotary_dim]`: the M-RoPE angles, twice over.
    pub cos: Vec<f32>,
    pub sin: Vec<f32>,
    pub blocks: Vec<Block>,
}

/// One question's part of a [`TextInput`].
#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// The rows that it follows. They end where the first block of its pass starts.
    pub state: Range<usize>,
    pub rows: Range<usize>,
    /// Those of `rows` whose output is wanted: ascending, and from one to five of them.
    pub reads: Vec<usize>,
}

/// A state or a block.
pub(crate) struct Span {
    pub rows: Range<usize>,
    /// Empty if it follows nothing.
    pub after: Range<usize>,
    pub is_state: bool,
}

impl Span {
    pub fn is_first_after_state(&self) -> bool {
        !self.after.is_empty() && self.after.end == self.rows.start
    }
}

/// The blocks of each pass.
pub(crate) fn passes(blocks: &[Block]) -> impl Iterator<Item = &[Block]> {
    blocks.chunk_by(|a, b| a.state == b.state)
}

impl TextInput {
    /// The wanted rows of every block, in order.
    pub fn reads(&self) -> impl Iterator<Item = usize> {
        self.blocks.iter().flat_map(|block| block.reads.iter().copied())
    }

    /// All its rows in order. None is empty.
    pub fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for Block { state, rows, .. } in &self.blocks {
            if state.end == rows.start && !state.is_empty() {
                spans.push(Span { rows: state.clone(), after: 0..0, is_state: true });
            }
            spans.push(Span { rows: rows.clone(), after: state.clone(), is_state: false });
        }
        spans
    }

    /// Adds the passes of `later`.
    pub fn append(&mut self, later: Self) {
        let first = self.tokens;
        if first == 0 {
            return *self = later;
        }
        let moved = |rows: Range<usize>| first + rows.start..first + rows.end;
        self.blocks.extend(later.blocks.into_iter().map(|Block { state, rows, reads }| Block {
            state: moved(state),
            rows: moved(rows),
            reads: reads.into_iter().map(|row| first + row).collect(),
        }));
        self.tokens += later.tokens;
        self.hidden.extend(later.hidden);
        self.cos.extend(later.cos);
        self.sin.extend(later.sin);
    }
}

/// One or more images or frame pairs, unpadded. All matrices have one row per patch.
#[derive(Clone, Default)]
pub(crate) struct VisionInput {
    /// The patch count of each image or pair, in order. Patches attend only within their own segment.
    pub segments: Vec<usize>,
    pub patches: Vec<f32>,
    pub pos_embeds: Vec<f32>,
    /// `[patches, head_dim]`.
    pub cos: Vec<f32>,
    pub sin: Vec<f32>,
}

/// Computes the backbone. The host has already checked that the input fits the bundle's buckets.
pub(crate) trait Engine: Send {
    /// The hidden state of each wanted row after the final norm: `[reads, hidden]`.
    fn text(&mut self, input: &TextInput) -> Result<Vec<f32>>;
    /// The merged rows of every segment, in order: `[patches / 4, hidden]`.
    fn vision(&mut self, input: &VisionInput) -> Result<Vec<f32>>;
    /// The tokens up to which several passes cost less in one input than apart.
    fn joined_tokens(&self) -> usize {
        0
    }
    /// Does now the loading that the first calls would otherwise wait for.
    fn preload(&mut self) -> Result<()> {
        Ok(())
    }
    /// Gives back the memory of weights that can be read again.
    fn release(&self) {}
    /// The same, and unloads any graphs.
    fn unload(&mut self) {
        self.release();
    }
    /// Only the native engine has a choice of arithmetic.
    fn set_products(&mut self, _: Products) {}
    /// Has every later call stop early, and fail, once this is cancelled.
    fn watch(&mut self, _: Cancellation) {}
}

/// The tables that stay on the host, from a bundle's files or a checkpoint's tensors.
pub(crate) trait Tables: Send + Sync {
    /// Writes the embedding of `token` to `row`.
    fn embedding(&self, token: u32, row: &mut [f32]) -> Result<()>;
    /// `[255, hidden]`.
    fn readout(&self) -> &[f32];
    /// `[num_position_embeddings, vision hidden]`; empty for a text-only model.
    fn position_rows(&self) -> &[f32];
}

/// One input of a graph, as f32 whatever type the graph declares.
#[expect(missing_docs, reason = "the names say it all")]
pub struct Feed {
    pub name: &'static str,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Runs a bundle's fixed-shape graphs: the MIL executor, or Core ML.
pub(crate) trait GraphRunner: Send {
    /// Makes `graph` ready to run. [`Self::run`] does this itself when needed.
    fn load(&mut self, graph: Graph) -> Result<()>;
    /// The graph's only output, dense and row-major.
    fn run(&mut self, graph: Graph, feeds: Vec<Feed>) -> Result<Vec<f32>>;
    /// Gives up every loaded graph.
    fn unload(&mut self);
}
