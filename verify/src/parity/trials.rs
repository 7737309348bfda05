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

/// Enough for four prompts, or for two shared states.
const PACKED_CHUNKS: usize = 8;

pub struct Trial {
    pub graph: Graph,
    pub stimulus: Stimulus,
    pub roundings: &'static [Rounding],
}

/// In the order of the graphs, and for each its shortest input first. `prompts` are the probes' token ids, none of
/// them empty.
pub fn trials(config: &BundleConfig, prompts: &[&[u32]], level: CheckLevel) -> Vec<Trial> {
    use Rounding::{Half, HalfFlushed, None as Exact};
    let layout = config.layout;
    let is_full = level == CheckLevel::Full;
    // A real prompt's end, after as much of the others as it takes to reach the length.
    let ids = |length: usize| {
        let mut ids: Vec<_> =
            prompts.iter().flat_map(|ids| ids.iter().rev()).cycle().take(length).copied().collect();
        ids.reverse();
        ids
    };
    let tokens = |length: usize| match config.d3pack.attention_mode.shares_state() {
        true => shared(&ids(length)),
        false => Stimulus::Tokens(ids(length)),
    };
    let packed = |rows: usize| layout.packs_prompts().then(|| packed(config, &ids(rows))).flatten();
    let short = match config.d3pack.attention_mode.shares_state() {
        true => SHARED_CHUNKS * CHUNK - PADDING_TOKENS,
        false => prompts[0].len(),
    };
    let mut trials = Vec::new();
    for (index, &bucket) in config.text_buckets.iter().enumerate() {
        let graph = Graph::Text(bucket);
        let longest = bucket.saturating_sub(PADDING_TOKENS).max(1);
        if index == 0 {
            let roundings: &[_] = if is_full { &[Exact, Half, HalfFlushed] } else { &[Half] };
            let stimulus =
                packed(bucket.min(PACKED_CHUNKS * CHUNK)).unwrap_or_else(|| tokens(short.min(longest)));
            trials.push(Trial { graph, stimulus, roundings });
        }
        if is_full && (index > 0 || bucket > PACKED_CHUNKS * CHUNK) {
            trials.extend(packed(bucket).map(|stimulus| Trial { graph, stimulus, roundings: &[Exact] }));
        }
        if is_full && (index > 0 || longest > short || layout.packs_prompts()) {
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

/// Prompts that take as many chunks as `ids` has, if that is enough for two. Some leave just the padding that the
/// convolution needs, and some end on a chunk.
fn packed(config: &BundleConfig, mut ids: &[u32]) -> Option<Stimulus> {
    let shares_state = config.d3pack.attention_mode.shares_state();
    let gap = config.d3pack.text.linear_conv_kernel_dim.min(CHUNK) - 1;
    let (lengths, gap, least) = match shares_state {
        true => (&[SHARED_CHUNKS * CHUNK - PADDING_TOKENS, 3 * CHUNK, 2 * CHUNK][..], 0, 2),
        false => (&[QUESTION_TOKENS[1], CHUNK - gap, CHUNK, QUESTION_TOKENS[0]][..], gap, 1),
    };
    let mut prompts = Vec::new();
    let mut free = ids.len() / CHUNK;
    for wanted in lengths.iter().cycle() {
        // The first leaves room for a second.
        let room = free.saturating_sub(if prompts.is_empty() { least } else { 0 });
        if room < least {
            break;
        }
        let own = ids.split_off(..(room * CHUNK - gap).min(*wanted))?;
        prompts.push(if shares_state { shared(own) } else { Stimulus::Tokens(own.into()) });
        free -= (own.len() + gap).div_ceil(CHUNK);
    }
    (prompts.len() > 1).then_some(Stimulus::Packed(prompts))
}

/// A state that ends inside a chunk, and questions that take the rest of the chunks that `ids` would.
fn shared(ids: &[u32]) -> Stimulus {
    let chunks = ids.len().div_ceil(CHUNK);
    let state_chunks = chunks.div_ceil(3);
    let (state, mut rest) = ids.split_at((state_chunks * CHUNK - QUESTION_TOKENS[0]).min(ids.len() / 2));
    let mut questions = Vec::new();
    let mut free = (chunks - state_chunks).max(1);
    for wanted in QUESTION_TOKENS.into_iter().cycle() {
        let length = wanted.min(free * CHUNK).min(rest.len());
        let Some(question) = rest.split_off(..length).filter(|ids| !ids.is_empty()) else { break };
        questions.push(question.to_vec());
        free -= length.div_ceil(CHUNK);
    }
    Stimulus::Shared { state: state.to_vec(), questions }
}
