//! What each graph takes and gives. Python builds it from this, the hosts feed it by this, and `verify` holds it
//! to this.

use std::ops::Range;

use serde::Serialize;

use crate::bundle_config::{BundleConfig, LayerType, Vision};
use crate::format::Storage;
use crate::layout::Graph;
use crate::text_graph::CHUNK;

/// The most rows that one question reads: a track's visibility and four edges.
const READS_PER_CHUNK: usize = 5;

/// An input of a graph. It converts into its name in a package; schemas/README.md says what each holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "snake_case")]
pub enum Input {
    Hidden,
    Cos,
    Sin,
    KeyValid,
    LastOnehot,
    Blocks,
    Rewinds,
    StateEnd,
    Prompts,
    Continued,
    Follows,
    StateChunks,
    HeldChunks,
    ReadOnehot,
    Patches,
    PosEmbeds,
    Mask,
}

/// The interface of one graph.
#[derive(Clone, Debug, Serialize)]
pub struct GraphSpec {
    /// The text layers that it computes; none for the tower.
    pub layers: Option<Range<usize>>,
    /// The type of every input, in which the graph also computes.
    pub input_type: Storage,
    /// Each with its shape, in the graph's order.
    pub inputs: Vec<(Input, Vec<usize>)>,
    pub output: &'static str,
    pub output_type: Storage,
    pub output_shape: Vec<usize>,
}

impl GraphSpec {
    /// That of one of the graphs of a bundle with this config.
    pub fn of(config: &BundleConfig, graph: Graph) -> Self {
        match (graph, &config.vision) {
            (Graph::Vision(_), Some(vision)) => Self::of_tower(config, vision, graph),
            _ => Self::of_text(config, graph),
        }
    }

    /// A part has only the inputs that its layers use.
    fn of_text(config: &BundleConfig, graph: Graph) -> Self {
        let packs = config.layout.packs_prompts();
        let tokens = graph.size();
        let kinds = &config.d3pack.text.layer_types;
        let layers = config.layers_of(graph);
        let is_last = layers.end == kinds.len();
        let own = &kinds[layers.clone()];
        let chunks = tokens / CHUNK;
        let shares_state = config.d3pack.attention_mode.shares_state();
        let is_single = !shares_state && !packs;
        // `D3Manager` feeds a whole graph every input.
        let attends = own.contains(&LayerType::FullAttention) || (is_single && own.len() == kinds.len());
        let recurs = own.contains(&LayerType::LinearAttention);
        let rewinds = shares_state && recurs;
        let rows_read = if is_single { 1 } else { chunks * if shares_state { READS_PER_CHUNK } else { 1 } };
        let all = [
            (Input::Hidden, vec![1, tokens, config.hidden_size], true),
            (Input::Cos, vec![tokens, config.rope.rotary_dim], attends),
            (Input::Sin, vec![tokens, config.rope.rotary_dim], attends),
            (Input::KeyValid, vec![tokens], attends && is_single),
            (Input::LastOnehot, vec![1, tokens], is_last && is_single),
            (Input::Prompts, vec![tokens], packs),
            (Input::Blocks, vec![tokens], shares_state && (attends || !packs)),
            (Input::Rewinds, vec![chunks], rewinds && !packs),
            (Input::StateEnd, vec![chunks], rewinds && !packs),
            (Input::Continued, vec![chunks], recurs && packs),
            (Input::Follows, vec![chunks, chunks], rewinds && packs),
            (Input::StateChunks, vec![chunks], rewinds && packs),
            (Input::HeldChunks, vec![chunks], rewinds && packs),
            (Input::ReadOnehot, vec![rows_read, tokens], is_last && !is_single),
        ];
        let used = all.into_iter().filter(|(.., is_used)| *is_used);
        // One part hands the next its residual stream as it is.
        let (output_type, output_shape) = match is_last {
            true => (Storage::Fp32, vec![rows_read, config.hidden_size]),
            false => (Storage::Fp16, vec![1, tokens, config.hidden_size]),
        };
        Self {
            layers: Some(layers),
            input_type: Storage::Fp16,
            inputs: used.map(|(input, shape, _)| (input, shape)).collect(),
            output: graph.output(),
            output_type,
            output_shape,
        }
    }

    fn of_tower(config: &BundleConfig, vision: &Vision, graph: Graph) -> Self {
        let patches = graph.size();
        Self {
            layers: None,
            input_type: Storage::Fp32,
            inputs: vec![
                (Input::Patches, vec![patches, vision.patch_values()]),
                (Input::PosEmbeds, vec![patches, vision.hidden_size]),
                (Input::Cos, vec![patches, vision.head_dim()]),
                (Input::Sin, vec![patches, vision.head_dim()]),
                (Input::Mask, vec![1, 1, patches, patches]),
            ],
            output: graph.output(),
            output_type: Storage::Fp32,
            output_shape: vec![patches / vision.patches_per_token(), config.hidden_size],
        }
    }
}
