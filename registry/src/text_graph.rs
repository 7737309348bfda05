//! Which text graphs there are, and what each covers.

use std::ops::Range;

use crate::BundleConfig;
use crate::layout::Graph;

/// The tokens that DeltaNet takes at a time. A graph that shares a state starts each question on such a chunk.
pub const CHUNK: usize = 64;
/// The longest text graph; also the longest input that upstream has validated any member on.
pub const MAX_BUCKET: usize = 32_768;

impl BundleConfig {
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

    pub(crate) fn is_chunked(&self) -> bool {
        self.d3pack.text.linear_conv_kernel_dim <= CHUNK
            && self.text_buckets.iter().all(|tokens| tokens.is_multiple_of(CHUNK))
    }

    pub(crate) fn text_graph_rules(&self) -> [(bool, &'static str); 2] {
        let text = &self.d3pack.text;
        let parts = &self.d3pack.text_parts;
        let layers = parts.iter().copied().fold(0, usize::saturating_add);

        [
            (
                parts.is_empty()
                    || (parts.len() > 1 && !parts.contains(&0) && layers == text.layer_types.len()),
                "`text_parts` must share out the layers among two or more parts",
            ),
            (
                self.is_chunked() || !self.d3pack.attention_mode.shares_state(),
                "a shared state needs buckets in multiples of 64, and a `linear_conv_kernel_dim` of at most 64",
            ),
        ]
    }
}
