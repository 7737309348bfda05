//! The parts of the page that need no model to have run.

use d3pack_base::text;
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_registry::memory::Need;

use super::markup::{escape, facts, section, table};
use crate::report::{Finding, Outcome, Report};

pub fn verdict(entry: Option<&Entry>, report: &Report) -> String {
    let level = format!("<code>--check {}</code>", report.level);
    let verdict = match report.passed {
        true => format!("<p class=\"verdict passed\"><b>Passed</b> {level}</p>"),
        false => format!(
            "<p class=\"verdict failed\"><b>Failed</b> {level} with {}</p>",
            text::count(report.findings.len(), "problem")
        ),
    };
    let caveat = match report.level {
        CheckLevel::None => "<p>No model ran, so the answers have not been compared with the source's.</p>",
        _ if report.passed && !report.passed_on_device() => {
            "<p>Core ML itself did not run in this check.</p>"
        }
        _ => "",
    };
    format!("{verdict}\n{caveat}\n{}", entry.map(identity).unwrap_or_default())
}

fn identity(entry: &Entry) -> String {
    let (source, recipe) = (&entry.source, &entry.recipe);
    let origin = source.repo.as_ref().zip(source.revision.as_ref());
    let kept: String = recipe.keep_fp16.iter().map(|pattern| format!("; fp16 for {pattern}")).collect();
    let pairs = [
        (
            "Source",
            origin.map_or("a local checkpoint".into(), |(repo, commit)| format!("{repo} at {commit}")),
        ),
        ("Identity", source.model_sha256.clone()),
        ("Weights", format!("{}{kept}", recipe.weights)),
        ("Digest", entry.bundle_digest.clone()),
    ];
    let adapter = source.adapter.iter().map(|adapter| {
        let survival =
            adapter.survival.iter().map(|survival| format!("; after rounding, {}", survival.overall));
        ("Adapter", format!("merged into {}{}", adapter.base_sha256, String::from_iter(survival)))
    });
    facts(pairs.into_iter().chain(adapter).map(|(name, value)| (name, escape(value))))
}

pub fn findings(report: &Report) -> String {
    let finding = |finding: &Finding| {
        let layer = finding.layer.map(|layer| ("First layer", layer.to_string()));
        let pairs = [("Cause", format!("<b>{}</b>", finding.cause)), ("Where", escape(&finding.subject))];
        let rest = [("What", escape(&finding.message)), ("Next step", escape(&finding.next_step))];
        format!("<div class=\"finding\">{}</div>\n", facts(pairs.into_iter().chain(layer).chain(rest)))
    };
    let warnings =
        report.warnings.iter().map(|warning| format!("<p><b>Warning:</b> {}</p>\n", escape(warning)));
    let body: String = report.findings.iter().map(finding).chain(warnings).collect();
    if body.is_empty() { body } else { section("Findings", "", &body) }
}

pub fn steps(report: &Report) -> String {
    let rows = report.steps.iter().map(|step| {
        let word = match step.outcome {
            Outcome::Passed => "passed",
            Outcome::Failed => "failed",
            Outcome::Skipped => "skipped",
        };
        [escape(&step.name), format!("<b class=\"{word}\">{word}</b>"), escape(&step.detail)]
    });
    section("Steps", "", &table(["Check", "Outcome", "Detail"], rows))
}

pub fn memory(entry: &Entry) -> String {
    let row = |name: String, [weights, live]: [String; 2], need: &Need| {
        [name, weights, live, text::size(need.minimum_bytes), text::size(need.expanded_bytes), need.mac()]
    };
    let graphs = entry.memory.graphs.iter().map(|(name, graph)| {
        let sizes = [graph.measured.weight_bytes, graph.measured.peak_live_bytes].map(text::size);
        row(escape(name), sizes, &graph.alone)
    });
    let hosts = [
        ("One at a time (d3run)", Some(entry.memory.d3run)),
        ("All at once (D3Manager)", entry.memory.d3manager),
    ];
    let hosts =
        hosts.into_iter().filter_map(|(name, need)| Some(row(name.into(), Default::default(), &need?)));
    let rows = graphs.chain(hosts);
    let note = format!(
        "The bundle takes {}, or {} in a copy without hard links. Memory is estimated from the graphs, not \
         measured, and includes {} of host tables and {} of overhead.",
        text::size(entry.distinct_bytes()),
        text::size(entry.copied_bytes()),
        text::size(entry.memory.host_tables_bytes),
        text::size(entry.memory.overhead_bytes),
    );
    let headings = ["Graph", ">Weights", ">Peak live", ">Memory", &format!(">{}", Need::EXPANDED), ">Fits"];
    section("Size and memory", &note, &table(headings, rows))
}
