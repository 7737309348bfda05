//! The seam between the host and whatever computes the model.

use d3pack_base::Result;
use d3pack_registry::layout::Graph;

/// One prompt, unpadded. All matrices are row-major with one row per token.
#[derive(Clone)]
pub(crate) struct TextInput {
    pub tokens: usize,
    /// Embeddings with the vision rows spliced in: `[tokens, hidden]`.
    pub hidden: Vec<f32>,
    /// `[tokens, rotary_dim]`: the M-RoPE angles, twice over.
    pub cos: Vec<f32>,
    pub sin: Vec<f32>,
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
    /// The last token's hidden state after the final norm.
    fn text(&mut self, input: &TextInput) -> Result<Vec<f32>>;
    /// The merged rows of every segment, in order: `[patches / 4, hidden]`.
    fn vision(&mut self, input: &VisionInput) -> Result<Vec<f32>>;
    /// Does now the loading that the first calls would otherwise wait for.
    fn preload(&mut self) -> Result<()> {
        Ok(())
    }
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
