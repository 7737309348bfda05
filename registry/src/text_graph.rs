//! Which graphs there are, and what each text graph covers.

use std::ops::Range;

use crate::BundleConfig;
use crate::layout::Graph;

/// The tokens that DeltaNet takes at a time. A graph that shares a state starts each question on such a chunk.
pub const CHUNK: usize = 64;
/// The longest text graph; also the longest input that upstream has validated any member on.
pub const MAX_BUCKET: usize = 32_768;

impl BundleConfig {
    /// Every graph of the bundle: text first, smallest first.
    pub fn graphs(&self) -> impl Iterator<Item = Graph> {
        let text = self.text_buckets.iter().flat_map(|&tokens| self.text_graphs(tokens));
        text.chain(self.vision_buckets.iter().copied().map(Graph::Vision))
    }

    /// The same, with a text model that is split counted as one graph.
    pub fn whole_graphs(&self) -> impl Iterator<Item = Graph> {
        let text = self.text_buckets.iter().copied().map(Graph::Text);
        text.chain(self.vision_buckets.iter().copied().map(Graph::Vision))
    }

    /// The graphs that run, in order, for the bucket of this many tokens.
    pub fn text_graphs(&self, tokens: usize) -> Vec<Graph> {
        match self.d3pack.text_parts.len() {
            0 => vec![Graph::Text(tokens)],
            parts => (1..=parts).map(|part| Graph::TextPart { tokens, part, parts }).collect(),
        }
    }

    /// The layers of a text graph.
    pub fn layers_of(&self, graph: Graph) -> Range<usize> {
        let before = |parts: usize| self.d3pack.text_parts.iter().take(parts).sum();
        match graph {
            Graph::TextPart { part, .. } => before(part.saturating_sub(1))..before(part),
            _ => 0..self.d3pack.text.layer_types.len(),
        }
    }
}
