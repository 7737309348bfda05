//! What a text graph covers, takes and gives.

use std::ops::Range;

use crate::BundleConfig;
use crate::bundle_config::LayerType;
use crate::layout::Graph;

/// The tokens that DeltaNet takes at a time. A graph that shares a state starts each question on such a chunk.
pub const CHUNK: usize = 64;
/// The longest text graph; also the longest input that upstream has validated any member on.
pub const MAX_BUCKET: usize = 32_768;
/// The most rows that one question reads: a track's visibility and four edges.
const READS_PER_CHUNK: usize = 5;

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

    /// The name and shape of each input of a text graph. A part has only those that its layers use.
    pub fn text_inputs(&self, graph: Graph) -> Vec<(&'static str, Vec<usize>)> {
        let (tokens, kinds, layers) = (graph.size(), &self.d3pack.text.layer_types, self.layers_of(graph));
        let (is_last, own) = (layers.end == kinds.len(), &kinds[layers]);
        let shares_state = self.d3pack.attention_mode.shares_state();
        // `D3Manager` feeds a whole graph every input.
        let attends = own.contains(&LayerType::FullAttention) || (!shares_state && own.len() == kinds.len());
        let rewinds = shares_state && own.contains(&LayerType::LinearAttention);
        let all = [
            ("hidden", vec![1, tokens, self.hidden_size], true),
            ("cos", vec![tokens, self.rope.rotary_dim], attends),
            ("sin", vec![tokens, self.rope.rotary_dim], attends),
            ("key_valid", vec![tokens], attends && !shares_state),
            ("last_onehot", vec![1, tokens], is_last && !shares_state),
            ("blocks", vec![tokens], shares_state),
            ("rewinds", vec![tokens / CHUNK], rewinds),
            ("state_end", vec![tokens / CHUNK], rewinds),
            ("read_onehot", vec![self.rows_read(tokens), tokens], is_last && shares_state),
        ];
        all.into_iter().filter(|(.., is_used)| *is_used).map(|(name, shape, _)| (name, shape)).collect()
    }

    /// The shape of a text graph's output.
    pub fn text_output(&self, graph: Graph) -> Vec<usize> {
        match graph {
            Graph::TextPart { tokens, part, parts } if part < parts => vec![1, tokens, self.hidden_size],
            _ => vec![self.rows_read(graph.size()), self.hidden_size],
        }
    }

    fn rows_read(&self, tokens: usize) -> usize {
        if self.d3pack.attention_mode.shares_state() { tokens / CHUNK * READS_PER_CHUNK } else { 1 }
    }

    pub(crate) fn text_graph_rules(&self) -> [(bool, &'static str); 2] {
        let (text, parts) = (&self.d3pack.text, &self.d3pack.text_parts);
        let layers = parts.iter().copied().fold(0, usize::saturating_add);
        let is_chunked = text.linear_conv_kernel_dim <= CHUNK
            && self.text_buckets.iter().all(|tokens| tokens.is_multiple_of(CHUNK));
        [
            (
                parts.is_empty()
                    || (parts.len() > 1 && !parts.contains(&0) && layers == text.layer_types.len()),
                "`text_parts` must share out the layers among two or more parts",
            ),
            (
                is_chunked || !self.d3pack.attention_mode.shares_state(),
                "a shared state needs buckets in multiples of 64, and a `linear_conv_kernel_dim` of at most 64",
            ),
        ]
    }
}
