//! The parts of the page that show what the parity checks measured.

use d3pack_eval::{AnswerPair, DECISIVE_LEAD, Gap};

use super::chart;
use super::markup::{escape, facts, folded, marked, section, table};
use crate::report::{Answers, GraphRun, Parity, Report, TensorError};

const FP16_MAX: f64 = 65_504.0;
const QUESTIONS_SHOWN: usize = 5;
const LAYERS_SHOWN: usize = 5;
/// A question with more options shows the likeliest of them.
const OPTIONS_SHOWN: usize = 12;
const TENSORS_SHOWN: usize = 10;

pub fn all(report: &Report) -> String {
    let Some(parity) = &report.parity else {
        return section("Figures", "There are none, as no answers were compared.", "");
    };
    let comparisons = [
        (&parity.source, "source", "bundle"),
        (&parity.upstream, "upstream", "d3pack"),
        (&parity.device, "source", "Core ML"),
    ];
    let comparisons: String = comparisons
        .into_iter()
        .filter_map(|(compared, expected, found)| Some(answers(compared.as_ref()?, expected, found)))
        .collect();
    [drift(report), comparisons, layer_errors(parity), headroom(&parity.graphs), tensors(parity)].concat()
}

/// The first `shown` rows, and the others folded.
fn worst_first<const N: usize>(
    headings: [&str; N],
    mut rows: Vec<(Gap, [String; N])>,
    shown: usize,
) -> String {
    rows.sort_by(|(a, _), (b, _)| b.0.total_cmp(&a.0));
    let (others, mut rows) = (rows.len().saturating_sub(shown), rows.into_iter().map(|(_, cells)| cells));
    let worst = table(headings, rows.by_ref().take(shown));
    if others == 0 { worst } else { worst + &folded(&format!("{others} more"), &table(headings, rows)) }
}

fn drift(report: &Report) -> String {
    let Some(drift) = report.drift else { return String::new() };
    let is_over = report.tolerance.is_some_and(|tolerance| drift.mean.exceeds(tolerance.mean));
    let figures = facts([
        ("Measured on", escape(format!("{}, {} questions", report.drift_subject(), drift.questions))),
        ("Mean change", marked(drift.mean, is_over)),
        ("Limit", escape(report.drift_limit())),
        ("99th percentile", escape(drift.p99)),
        ("Largest", escape(drift.max)),
        ("Flips", format!("{}, of which {} decisive", drift.flips, drift.decisive_flips)),
    ]);
    let note = format!(
        "A question's change is the largest difference of any of its probabilities between the source and the bundle. \
         A flip is another likeliest option, and is decisive if the source's led by more than {DECISIVE_LEAD}."
    );
    let mut page = section("Drift", &note, &figures);
    if let Some(cases) = &report.cases {
        page += &section(
            "The cases that moved most",
            &legend("source", "bundle"),
            &pairs(&cases.moved_most, 1.0),
        );
        if !cases.left_out.is_empty() {
            let rows = cases.left_out.iter().map(|question| [escape(&question.id), escape(&question.why)]);
            page += &section("Questions left out", "", &table(["Question", "Why"], rows));
        }
    }
    page
}

fn answers(answers: &Answers, expected: &str, found: &str) -> String {
    let note = format!("{}. {}", escape(answers.drift()), legend(expected, found));
    section(&format!("Answers: {expected} against {found}"), &note, &pairs(&answers.questions, answers.limit))
}

fn legend(expected: &str, found: &str) -> String {
    format!(
        "Worst first; each option shows <b class=\"expected\">{expected}</b> above <b class=\"found\">{found}</b>."
    )
}

fn pairs(pairs: &[AnswerPair], limit: f64) -> String {
    let row = |pair: &AnswerPair| {
        let difference = pair.difference();
        let flip = match pair.is_flip() {
            true if pair.is_decisive_flip() => "<br><b class=\"failed\">decisive flip</b>",
            true => "<br>flip",
            false => "",
        };
        let id = escape(&pair.id).replace('/', "/<wbr>");
        (difference, [id, bars(pair), marked(difference, difference.exceeds(limit)) + flip])
    };
    worst_first(["Question", "Probabilities", ">Change"], pairs.iter().map(row).collect(), QUESTIONS_SHOWN)
}

fn bars(pair: &AnswerPair) -> String {
    let bar = |class: &str, probability: Option<&f64>| match probability.filter(|value| value.is_finite()) {
        Some(value) => format!(
            "<span class=\"bar {class}\" style=\"width:{:.1}%\"></span><span>{value:.4}</span>",
            value.clamp(0.0, 1.0) * 100.0
        ),
        None => "<span class=\"failed\">no answer</span>".into(),
    };
    let option = |index: usize| {
        let (expected, found) =
            (bar("expected", pair.expected.get(index)), bar("found", pair.found.get(index)));
        format!("<div class=\"option\"><span>{}</span>{expected}{found}</div>", escape(pair.option(index)))
    };
    let likelihood =
        |index: usize| [&pair.expected, &pair.found].iter().filter_map(|odds| odds.get(index)).sum::<f64>();
    let mut shown: Vec<_> = (0..pair.expected.len().max(pair.found.len())).collect();
    shown.sort_by(|&a, &b| likelihood(b).total_cmp(&likelihood(a)));
    let hidden = shown.split_off(OPTIONS_SHOWN.min(shown.len())).len();
    shown.sort_unstable();
    let more = (hidden > 0).then(|| format!("<div class=\"note\">and {hidden} less likely</div>"));
    shown.into_iter().map(option).chain(more).collect()
}

fn name(run: &GraphRun) -> String {
    format!("{} in {}, {} real rows", run.graph, run.precision, run.length)
}

fn charts(charts: impl Iterator<Item = String>) -> String {
    format!("<div class=\"charts\">{}</div>\n", charts.collect::<String>())
}

fn layer_errors(parity: &Parity) -> String {
    const AXIS: &str = "relative error";
    let stored = chart::by_layer("Quantisation: bundle against source", AXIS, &parity.layer_errors, None);
    let runs =
        parity.graphs.iter().map(|run| chart::by_layer(&name(run), AXIS, &run.layer_errors, Some(run.limit)));
    let rows = parity.graphs.iter().chain(&parity.device_graphs).map(|run| {
        let moved = run.probability_difference.map(escape).unwrap_or_default();
        let own = (!run.own_errors.is_empty()).then(|| escape(Gap::largest(run.own_errors.iter().copied())));
        let error = marked(run.error, run.error.exceeds(run.limit));
        [escape(name(run)), error, escape(run.limit), own.unwrap_or_default(), moved]
    });
    let figures = match parity.graphs.is_empty() {
        true => "<p class=\"skipped\">No graph ran.</p>".into(),
        false => table(
            [
                "Run",
                ">Error, output included",
                ">Limit",
                ">Most made by one layer",
                ">Change of a probability",
            ],
            rows,
        ),
    };
    let note = "The limit for quantisation is on the answers, so its chart has none. Each graph is held against \
                the native engine on the same weights. Over its limit, it fails only if one layer makes the error \
                by itself, or a probability moves too far.";
    section("Error by layer", note, &(charts(std::iter::once(stored).chain(runs)) + &figures))
}

fn headroom(runs: &[GraphRun]) -> String {
    let layers = runs.iter().map(|run| run.largest_fp16.len()).max().unwrap_or(0);
    let of_layer =
        |layer: usize| Gap::largest(runs.iter().filter_map(|run| run.largest_fp16.get(layer).copied()));
    let largest: Vec<_> = (0..layers).map(of_layer).collect();
    if Gap::largest(largest.iter().copied()) == Gap(0.0) {
        return String::new();
    }
    let row = |(layer, &value): (usize, &Gap)| {
        let room = match value.0 {
            0.0 => "not measured".into(),
            _ if value.exceeds(FP16_MAX) => "<b class=\"failed\">overflows</b>".into(),
            magnitude => format!("{:.1}×", FP16_MAX / magnitude),
        };
        let shown = if value.0.is_finite() { format!("{:.1}", value.0) } else { escape(value) };
        (value, [layer.to_string(), shown, room])
    };
    let chart = chart::by_layer("The largest fp16 value in any run", "magnitude", &largest, Some(FP16_MAX));
    let rows = largest.iter().enumerate().map(row).collect();
    let figures = worst_first(["Layer", ">Largest value", ">Headroom"], rows, LAYERS_SHOWN);
    let note = "How many times larger each text layer's values could be before fp16 overflows, least first. \
                In an attention layer, about 10,000 is the padding mask's constant, which does not grow.";
    section("fp16 headroom", note, &charts([chart, format!("<div>{figures}</div>")].into_iter()))
}

fn tensors(parity: &Parity) -> String {
    let row = |(name, tensor): (&String, &TensorError)| {
        let storage = tensor.storage.to_string();
        (tensor.error, [escape(name).replace('.', ".<wbr>"), storage, escape(tensor.error)])
    };
    let rows = parity.tensors.iter().map(row).collect();
    let note = "The length of each stored tensor's difference from its source, relative to the source's. Worst first.";
    section(
        "Quantisation error by tensor",
        note,
        &worst_first(["Tensor", "Stored as", ">Error"], rows, TENSORS_SHOWN),
    )
}
