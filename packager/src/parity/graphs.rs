//! Each graph on the MIL executor, against the native engine on the same weights and input.

use d3pack_base::{Progress, Result};
use d3pack_registry::BundleConfig;
use d3pack_registry::entry::CheckLevel;
use d3pack_registry::layout::Graph;
use d3pack_registry::text_graph::CHUNK;
use d3pack_runtime::lab::{Lab, Rounding, Stimulus, Trace};

use super::{Gap, GraphRun, limits};
use crate::verify::{Cause, Finding, Report};

/// A long probe ends half way through its graph's last chunk, so both that chunk and the padding are in play.
const PADDING_TOKENS: usize = 32;
/// The fewest chunks that show all of a shared state's wiring: two for the state, and three for two questions.
const SHARED_CHUNKS: usize = 5;
/// Question blocks that end inside their first chunk, inside their second, and on a chunk's end.
const QUESTION_TOKENS: [usize; 3] = [23, 97, 64];

struct Trial {
    graph: Graph,
    stimulus: Stimulus,
    roundings: &'static [Rounding],
}

/// `prompts` are the probes' token ids, none of them empty.
pub fn check(
    lab: &mut Lab,
    config: &BundleConfig,
    prompts: &[&[u32]],
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<Vec<GraphRun>> {
    let mut runs = Vec::new();
    for trial in trials(config, prompts, report.level) {
        let Trial { graph, stimulus, .. } = &trial;
        progress.begin(&format!("Running the native engine for {graph}"), 0);
        let expected = lab.run_native(stimulus)?;
        let mut measure = |rounding| {
            progress.begin(&format!("Running {graph} in {}", precision(rounding)), 0);
            lab.run_graph(*graph, rounding, stimulus)
                .map(|found| compare(lab, &trial, rounding, &expected, &found))
        };
        let (mut own, mut finding) = (Vec::new(), None);
        for &rounding in trial.roundings {
            match measure(rounding) {
                Ok(run) => own.push(run),
                Err(error) => finding = Some(Cause::FileFormat.finding(graph, error)),
            }
            if finding.is_some() || own.iter().any(is_failure) {
                break;
            }
        }
        if own.iter().any(is_failure) && !trial.roundings.contains(&Rounding::None) {
            // Only fp32 can tell a wrong graph from one that fp16 cannot hold.
            own.insert(0, measure(Rounding::None)?);
        }
        let finding = finding.or_else(|| own.iter().find(|run| is_failure(run)).map(explain));
        let figures = own.iter().map(|run| format!("{} {} (limit {})", run.precision, run.error, run.limit));
        let detail = format!(
            "{} of {} used, error in {}",
            length(stimulus),
            graph.size(),
            d3pack_base::text::join(figures, "; ")
        );
        report.step(&graph.to_string(), detail, finding.into_iter().collect(), progress);
        runs.extend(own);
    }
    Ok(runs)
}

fn trials(config: &BundleConfig, prompts: &[&[u32]], level: CheckLevel) -> Vec<Trial> {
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

fn length(stimulus: &Stimulus) -> usize {
    match stimulus {
        Stimulus::Tokens(ids) => ids.len(),
        Stimulus::Shared { state, questions } => state.len() + questions.iter().map(Vec::len).sum::<usize>(),
        Stimulus::Patches(segments) => segments.iter().sum(),
    }
}

fn precision(rounding: Rounding) -> &'static str {
    match rounding {
        Rounding::None => "fp32",
        Rounding::Half => "fp16",
        Rounding::HalfFlushed => "fp16, subnormals flushed",
    }
}

fn compare(lab: &Lab, trial: &Trial, rounding: Rounding, expected: &Trace, found: &Trace) -> GraphRun {
    let layer = |(index, rows): (usize, &Vec<f32>)| {
        Gap::of_rows(rows, found.layers.get(index).map_or(&[], |rows| rows), expected.width)
    };
    let layer_errors: Vec<_> = expected.layers.iter().enumerate().map(layer).collect();
    let width = lab.model().config().hidden_size;
    let output = Gap::of_rows(&expected.output, &found.output, width);
    let moved = |options| {
        Gap::largest(expected.output.chunks(width).zip(found.output.chunks(width)).map(
            |(expected, found)| {
                Gap::between(&lab.probabilities(expected, options), &lab.probabilities(found, options))
            },
        ))
    };
    GraphRun {
        graph: trial.graph.to_string(),
        precision: precision(rounding).into(),
        length: length(&trial.stimulus),
        error: Gap::largest(layer_errors.iter().copied().chain([output])),
        limit: if rounding == Rounding::None { limits::GRAPH_FP32 } else { limits::GRAPH_FP16 },
        probability_difference: (!expected.is_vision).then(|| Gap::largest([2, 3, 4, 8].map(moved))),
        layer_errors,
        largest_fp16: found.largest_fp16.iter().map(|&value| Some(f64::from(value)).into()).collect(),
    }
}

/// The first layer in which an fp16 tensor is infinite or NaN, padding included.
fn overflow(run: &GraphRun) -> Option<usize> {
    run.largest_fp16.iter().position(|largest| largest.0.is_infinite())
}

fn is_failure(run: &GraphRun) -> bool {
    run.error.exceeds(run.limit)
        || overflow(run).is_some()
        || run.probability_difference.is_some_and(|gap| gap.exceeds(limits::FP16_PROBABILITY))
}

fn explain(run: &GraphRun) -> Finding {
    let cause = if run.precision == precision(Rounding::None) { Cause::Graph } else { Cause::Fp16 };
    let diverged = run.layer_errors.iter().position(|error| error.exceeds(run.limit));
    let what = match run.probability_difference {
        _ if overflow(run).is_some() => "a tensor overflows".into(),
        Some(moved) if !run.error.exceeds(run.limit) => {
            format!("a probability moves by {moved}, over the limit of {}", limits::FP16_PROBABILITY)
        }
        _ => format!("the error against the native engine is {}, over the limit of {}", run.error, run.limit),
    };
    let place =
        if diverged.is_none() && run.error.exceeds(run.limit) { ", after the last layer" } else { "" };
    let layer = overflow(run).into_iter().chain(diverged).min();
    cause
        .finding(&run.graph, format!("in {} with {} real rows, {what}{place}", run.precision, run.length))
        .in_layer(layer)
}
