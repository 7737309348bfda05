//! A report as one self-contained page, with no script and no external resource. `templates/` has its markup.

mod chart;

use askama::Template;
use d3pack_base::Gap;
use d3pack_base::text::{count, size};
use d3pack_eval::{AnswerPair, DECISIVE_LEAD};
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_registry::memory::Need;

use self::chart::Chart;
use super::{Answers, GraphRun, Parity, Report, TensorError};

const FP16_MAX: f64 = 65_504.0;
const QUESTIONS_SHOWN: usize = 5;
const LAYERS_SHOWN: usize = 5;
const TENSORS_SHOWN: usize = 10;
/// A question with more options shows the likeliest of them.
const OPTIONS_SHOWN: usize = 12;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    entry: Option<&'a Entry>,
    report: &'a Report,
}

/// The page. There is no entry when the bundle's cannot be read.
pub fn render(entry: Option<&Entry>, report: &Report) -> String {
    Page { entry, report }.to_string()
}

/// The worst `shown` rows, and then any others, which the page folds away.
fn worst_first<T>(rows: impl Iterator<Item = T>, badness: impl Fn(&T) -> Gap, shown: usize) -> Vec<Vec<T>> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| badness(b).0.total_cmp(&badness(a).0));
    let others = rows.split_off(shown.min(rows.len()));
    [rows, others].into_iter().filter(|group| !group.is_empty()).collect()
}

impl Page<'_> {
    fn name(&self) -> &str {
        if self.report.name.is_empty() { "Unreadable bundle" } else { &self.report.name }
    }

    /// Each with whose answers were expected, and whose found.
    fn comparisons<'a>(&self, parity: &'a Parity) -> Vec<(&'a Answers, &'static str, &'static str)> {
        let all = [
            (&parity.source, "source", "bundle"),
            (&parity.upstream, "upstream", "d3pack"),
            (&parity.device, "source", "Core ML"),
        ];
        all.into_iter()
            .filter_map(|(answers, expected, found)| Some((answers.as_ref()?, expected, found)))
            .collect()
    }

    fn questions<'a>(&self, pairs: &'a [AnswerPair]) -> Vec<Vec<&'a AnswerPair>> {
        worst_first(pairs.iter(), |pair| pair.difference(), QUESTIONS_SHOWN)
    }

    /// The options to show: each one's name, and its two probabilities under their classes.
    fn options(&self, pair: &AnswerPair) -> Vec<(String, [Bar; 2])> {
        let bars = |index: usize| {
            [("expected", &pair.expected), ("found", &pair.found)]
                .map(|(class, odds)| (class, odds.get(index).copied().filter(|value| value.is_finite())))
        };
        let likelihood = |index: &usize| Gap(bars(*index).iter().filter_map(|(_, value)| *value).sum());
        let all = 0..pair.expected.len().max(pair.found.len());
        let mut shown = worst_first(all, likelihood, OPTIONS_SHOWN).into_iter().next().unwrap_or_default();
        shown.sort_unstable();
        shown.into_iter().map(|index| (pair.option(index), bars(index))).collect()
    }

    fn run_name(&self, run: &GraphRun) -> String {
        format!("{} in {}, {} real rows", run.graph, run.precision, run.length)
    }

    fn error_charts(&self, parity: &Parity) -> Vec<Chart> {
        const AXIS: &str = "relative error";
        let stored =
            Chart::new("Quantisation: bundle against source".into(), AXIS, parity.layer_errors.clone(), None);
        let of_run =
            |run: &GraphRun| Chart::new(self.run_name(run), AXIS, run.layer_errors.clone(), Some(run.limit));
        std::iter::once(stored).chain(parity.graphs.iter().map(of_run)).collect()
    }

    fn own_error(&self, run: &GraphRun) -> Option<Gap> {
        (!run.own_errors.is_empty()).then(|| Gap::largest(run.own_errors.iter().copied()))
    }

    /// The largest fp16 value of each layer in any run, if any was measured: drawn, and by layer.
    fn headroom(&self, runs: &[GraphRun]) -> Option<(Chart, Vec<LayerRows>)> {
        let layers = runs.iter().map(|run| run.largest_fp16.len()).max().unwrap_or(0);
        let of_layer =
            |layer: usize| Gap::largest(runs.iter().filter_map(|run| run.largest_fp16.get(layer).copied()));
        let largest: Vec<_> = (0..layers).map(of_layer).collect();
        let rows = worst_first(largest.iter().copied().enumerate(), |(_, value)| *value, LAYERS_SHOWN);
        let is_measured = largest.iter().any(|value| value.exceeds(0.0));
        is_measured.then(|| {
            (
                Chart::new("The largest fp16 value in any run".into(), "magnitude", largest, Some(FP16_MAX)),
                rows,
            )
        })
    }

    fn tensors<'a>(&self, parity: &'a Parity) -> Vec<Vec<(&'a String, &'a TensorError)>> {
        worst_first(parity.tensors.iter(), |(_, tensor)| tensor.error, TENSORS_SHOWN)
    }
}

/// A CSS class, and a probability unless there was no answer.
type Bar = (&'static str, Option<f64>);
type LayerRows = Vec<(usize, Gap)>;
