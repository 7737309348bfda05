//! An evaluation as Markdown, for the model card.

use d3pack_base::text::{self, markdown};
use serde_json::Value;

use crate::metrics::{Evaluated, Scores};

const MOST_LISTED: usize = 10;

impl Evaluated {
    /// The before-and-after table, then the flipped and the failed questions.
    pub fn markdown(&self) -> String {
        let models: Vec<_> = [
            ("Source (native, fp32)".into(), self.source.as_ref()),
            (format!("Bundle ({})", self.setting), Some(&self.bundle)),
        ]
        .into_iter()
        .filter_map(|(title, scores): (String, _)| Some((title, scores?)))
        .collect();
        let row = |name: &str, cell: &dyn Fn(&Scores) -> String| {
            format!("| {name} | {} |", text::join(models.iter().map(|(_, scores)| cell(scores)), " | "))
        };
        let mut lines = vec![
            format!(
                "{} (digest {}) on {} in {}:\n",
                markdown(&self.name),
                text::short_hash(&self.bundle_digest),
                text::count(self.questions, "question"),
                text::count(self.cases, "request")
            ),
            format!("| | {} |", text::join(models.iter().map(|(title, _)| title), " | ")),
            format!("|---|{}", "---:|".repeat(models.len())),
            row("Accuracy", &|scores| share(scores.correct, self.questions)),
            row("Brier score", &|scores| figure(scores.brier, 4, "")),
            row("Failed questions", &|scores| scores.failures.len().to_string()),
            row("Median latency", &|scores| figure(scores.median_latency_ms, 1, " ms")),
        ];
        if let Some(comparison) = &self.comparison {
            let (both, flipped) = (comparison.questions, comparison.flipped.len());
            lines.extend([
                format!("| Agreement with the source | | {} |", share(both - flipped, both)),
                format!("| Flipped answers | | {flipped} |"),
                format!("| Decisive flips | | {} |", comparison.drift.decisive_flips),
                format!(
                    "| Mean change | | {} |",
                    figure((both > 0).then_some(comparison.drift.mean.0), 4, "")
                ),
                format!(
                    "| Largest change of a probability | | {} |",
                    figure(comparison.largest_difference, 4, "")
                ),
            ]);
            let flips = comparison.flipped.iter().map(|flip| {
                let [source, bundle, gold] = [&flip.source, &flip.bundle, &flip.gold].map(option);
                format!(
                    "line {}, {}: {source} became {bundle} (gold: {gold})",
                    flip.line,
                    markdown(&flip.question)
                )
            });
            lines.extend(list("Flipped", flips));
        }
        for (title, scores) in &models {
            let failures = scores.failures.iter().map(|failure| {
                // A code span keeps a message readable in a terminal, and inert in a card.
                let message = failure.message.replace('`', "'").replace(char::is_control, " ");
                format!("line {}, {}: `{message}`", failure.line, markdown(&failure.question))
            });
            lines.extend(list(&format!("{title} failed these, which count as wrong"), failures));
        }
        lines.join("\n")
    }
}

fn share(part: usize, whole: usize) -> String {
    let percent = (whole > 0).then(|| 100.0 * part as f64 / whole as f64);
    format!("{} ({part} of {whole})", figure(percent, 1, "%"))
}

fn figure(value: Option<f64>, decimals: usize, unit: &str) -> String {
    value.map_or("n/a".into(), |value| format!("{value:.decimals$}{unit}"))
}

fn option(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), markdown)
}

fn list(title: &str, items: impl ExactSizeIterator<Item = String>) -> Option<String> {
    let more = (items.len() > MOST_LISTED)
        .then(|| format!("and {} more, which `--json` lists", items.len() - MOST_LISTED));
    let items: String = items.take(MOST_LISTED).chain(more).map(|item| format!("\n- {item}")).collect();
    (!items.is_empty()).then(|| format!("\n{title}:\n{items}"))
}
