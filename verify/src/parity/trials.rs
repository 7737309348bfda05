//! What each graph is run on.

use d3pack_registry::BundleConfig;
use d3pack_registry::format::CheckLevel;
use d3pack_registry::layout::Graph;
use d3pack_registry::text_graph::CHUNK;
use d3pack_runtime::lab::{Rounding, Stimulus};

/// A long probe ends half way through its graph's last chunk, so both that chunk and the padding are in play.
const PADDING_TOKENS: usize = 32;
/// The fewest chunks that show all of a shared state's wiring: two for the state, and three for two questions.
const SHARED_CHUNKS: usize = 5;
/// Question blocks that end inside their first chunk, inside their second, and on a chunk's end.
const QUESTION_TOKENS: [usize; 3] = [23, 97, 64];

pub struct Trial {
    pub graph: Graph,
    pub stimulus: Stimulus,
    pub roundings: &'static [Rounding],
}

/// In the order of the graphs, and for each its shortest input first. `prompts` are the probes' token ids, none of
/// them empty.
pub fn trials(config: &BundleConfig, prompts: &[&[u32]], level: CheckLevel) -> Vec<Trial> {
    use Rounding::{Half, HalfFlushed, None as Exact};
    let is_full = level == CheckLevel::Full;
    // A real prompt's end, after as much of the others as it takes to reach the length.
    let tokens = |length: usize| {
        let mut ids: Vec<_> =
            prompts.iter().flat_map(|ids| ids.iter().rev()).cycle().take(length).copied().collect();
        ids.reverse();
        if config.d3pack.attention_mode.shares_state() { shared(&ids) } else { Stimulus::Tokens(ids) }
    };
    let short = match config.d3pack.attention_mode.shares_state() {
        true => SHARED_CHUNKS * CHUNK - PADDING_TOKENS,
        false => prompts[0].len(),
    };
    let mut trials = Vec::new();
    for (index, &bucket) in config.text_buckets.iter().enumerate() {
        let (graph, longest) = (Graph::Text(bucket), bucket.saturating_sub(PADDING_TOKENS).max(1));
        if index == 0 {
            let roundings: &[_] = if is_full { &[Exact, Half, HalfFlushed] } else { &[Half] };
            trials.push(Trial { graph, stimulus: tokens(short.min(longest)), roundings });
        }
        if is_full && (index > 0 || longest > short) {
            trials.push(Trial { graph, stimulus: tokens(longest), roundings: &[Exact, Half] });
        }
    }
    for &patches in config.vision_buckets.iter().take(if is_full { usize::MAX } else { 1 }) {
        // Two images and padding, so that every part of the mask matters.
        let filled = if is_full { patches } else { patches.min(256) };
        let segments = if filled >= 48 { vec![filled - 32, 16] } else { vec![4] };
        trials.push(Trial {
            graph: Graph::Vision(patches),
            stimulus: Stimulus::Patches(segments),
            roundings: &[Exact],
        });
    }
    trials
}

/// A state that ends inside a chunk, and questions that take the rest of the chunks that `ids` would.
fn shared(ids: &[u32]) -> Stimulus {
    let chunks = ids.len().div_ceil(CHUNK);
    let state_chunks = chunks.div_ceil(3);
    let (state, mut rest) = ids.split_at((state_chunks * CHUNK - QUESTION_TOKENS[0]).min(ids.len() / 2));
    let (mut questions, mut free) = (Vec::new(), (chunks - state_chunks).max(1));
    for wanted in QUESTION_TOKENS.into_iter().cycle() {
        let length = wanted.min(free * CHUNK).min(rest.len());
        let Some(question) = rest.split_off(..length).filter(|ids| !ids.is_empty()) else { break };
        questions.push(question.to_vec());
        free -= length.div_ceil(CHUNK);
    }
    Stimulus::Shared { state: state.to_vec(), questions }
}
