//! The seam between the host and whatever computes the model.

use std::ops::Range;

use d3pack_base::Result;
use d3pack_registry::layout::Graph;

/// One pass, unpadded: a state followed by question blocks. All matrices are row-major with one row per token.
///
/// Each block is computed as if it alone followed the state. Under an attention mode that shares no state there
/// is one block, which is the whole prompt and reads its last row.
#[derive(Clone)]
pub(crate) struct TextInput {
    pub tokens: usize,
    /// Embeddings with the vision rows spliced in: `[tokens, hidden]`.
    pub hidden: Vec<f32>,
    /// `[tokens, rotary_dim]`: the M-RoPE angles, twice over.
    pub cos: Vec<f32>,
    pub sin: Vec<f32>,
    /// At least one, end to end. The rows before the first are the state's.
    pub blocks: Vec<Block>,
}

/// One question's part of a [`TextInput`].
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub rows: Range<usize>,
    /// Those of `rows` whose output is wanted: ascending, and from one to five of them.
    pub reads: Vec<usize>,
}

impl TextInput {
    /// The rows that every block follows.
    pub fn state_tokens(&self) -> usize {
        self.blocks[0].rows.start
    }

    /// The wanted rows of every block, in order.
    pub fn reads(&self) -> impl Iterator<Item = usize> {
        self.blocks.iter().flat_map(|block| block.reads.iter().copied())
    }
}

/// One or more images or frame pairs, unpadded. All matrices have one row per patch.
#[derive(Clone)]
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
    /// Does now the loading that the first calls would otherwise wait for.
    fn preload(&mut self) -> Result<()> {
        Ok(())
    }
    /// Gives back the memory of weights that can be read again.
    fn release(&self) {}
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
pub(crate) struct Feed {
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
}
