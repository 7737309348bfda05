//! An evaluation as Markdown, for the model card, and the rows that its page shows too.

use d3pack_base::text::{self, markdown};

use crate::metrics::{Evaluated, HandOver, QuestionScores, Scores, Tally, option_text};

const MOST_LISTED: usize = 10;
const MOST_ROWS: usize = 30;

/// Rows of plain text, of which the first is the header. All columns but the first hold figures.
pub(crate) type Table = Vec<Vec<String>>;

impl Evaluated {
    /// The before-and-after table, each question's figures, and then the flipped, wrong and failed questions.
    pub fn markdown(&self) -> String {
        let mut parts = vec![
            format!(
                "{} (digest {}) on {}:",
                markdown(&self.name),
                text::short_hash(&self.bundle_digest),
                self.extent()
            ),
            table(self.overview(), |name| name.into()),
            table(self.by_question().into_iter().take(1 + MOST_ROWS).collect(), markdown),
        ];
        parts.splice(..0, self.warnings.iter().map(|warning| format!("**Warning:** {}", markdown(warning))));
        if self.bundle.by_question.len() > MOST_ROWS {
            let all = self.bundle.by_question.len();
            parts.push(format!("Those are the first {MOST_ROWS} of {all} questions, which `--json` lists."));
        }
        parts.extend(
            self.verdicts(markdown).into_iter().map(|(title, lines)| list(&title, lines).unwrap_or(title)),
        );
        let option = |value| markdown(&option_text(value));
        let flips = self.comparison.iter().flat_map(|comparison| &comparison.flipped).map(|flip| {
            let gold =
                if flip.gold.is_null() { String::new() } else { format!(" (gold: {})", option(&flip.gold)) };
            format!(
                "{}: {} became {}{gold}",
                markdown(&flip.place.to_string()),
                option(&flip.source),
                option(&flip.bundle)
            )
        });
        parts.extend(list("Flipped", flips.collect()));
        let wrong = self.bundle.wrong.iter().map(|wrong| {
            let place = markdown(&wrong.place.to_string());
            let answer = option(&wrong.answer);
            let gold = option(&wrong.gold);
            format!("{place}: {answer} at {:.2} (gold: {gold})", wrong.probability)
        });
        parts.extend(list("The bundle's wrong answers, surest first", wrong.collect()));
        for (title, scores) in self.models() {
            let failures = scores.failures.iter().map(|failure| {
                // A code span keeps a message readable in a terminal, and inert in a card.
                let message = failure.explanation().replace('`', "'").replace(char::is_control, " ");
                format!("{}: `{message}`", markdown(&failure.place.to_string()))
            });
            parts.extend(list(&format!("{title} failed these, which count as wrong"), failures.collect()));
        }
        parts.join("\n\n")
    }

    /// What the figures mean for a decision, as titles and their lines. `name` writes a question's id.
    pub(crate) fn verdicts(&self, name: fn(&str) -> String) -> Vec<(String, Vec<String>)> {
        let questions = &self.bundle.by_question;
        let weak = questions.iter().filter(|own| !own.tally.beats_baseline).map(|own| {
            let [accuracy, baseline] =
                [own.tally.accuracy, own.tally.baseline].map(|share| percent(Some(share)));
            format!(
                "{}: {accuracy} against {baseline}, on {}",
                name(&own.question),
                text::count(own.tally.labelled, "case")
            )
        });
        let weak = Vec::from_iter(weak);
        let title = "The model is not shown to beat the baseline of always choosing the commonest label";
        let mut verdicts = Vec::from_iter((!weak.is_empty()).then(|| (title.to_owned(), weak)));
        if let Some(target) = self.target_accuracy {
            let line = |own: &QuestionScores| match own.hand_over.flatten() {
                Some(HandOver { threshold, coverage, accuracy }) => format!(
                    "{}: take answers with a probability of {threshold} or more, which are {} of the cases and {} right here",
                    name(&own.question),
                    percent(Some(coverage)),
                    percent(Some(accuracy))
                ),
                None => format!(
                    "{}: no threshold is shown to reach it; more labels may show one",
                    name(&own.question)
                ),
            };
            let title = format!("For an accuracy of {} on new cases", percent(Some(target)));
            verdicts.push((title, questions.iter().map(line).collect()));
        }
        verdicts
    }

    pub(crate) fn extent(&self) -> String {
        format!("{} in {}", text::count(self.questions, "question"), text::count(self.cases, "request"))
    }

    pub(crate) fn models(&self) -> Vec<(String, &Scores)> {
        let source = self.source.iter().map(|scores| ("Source (native, fp32)".into(), scores));
        source.chain([(format!("Bundle ({})", self.setting), &self.bundle)]).collect()
    }

    pub(crate) fn overview(&self) -> Table {
        let models = self.models();
        let row = |name: &str, cell: fn(&Scores) -> String| {
            [name.into()].into_iter().chain(models.iter().map(|(_, scores)| cell(scores))).collect()
        };
        let mut rows = vec![
            [String::new()].into_iter().chain(models.iter().map(|(title, _)| title.clone())).collect(),
            row("Accuracy", |scores| accuracy(&scores.overall)),
            row("Its 95% interval", |scores| {
                scores.overall.accuracy_interval.map(|end| percent(Some(end))).join(" to ")
            }),
            row("Baseline (the commonest label)", |scores| percent(Some(scores.overall.baseline))),
            row("Brier score", |scores| figure(scores.overall.brier, 4, "")),
            row("Failed questions", |scores| scores.failures.len().to_string()),
            row("Median latency", |scores| figure(scores.median_latency_ms, 1, " ms")),
        ];
        if let Some(comparison) = &self.comparison {
            let both = comparison.questions;
            let flipped = comparison.flipped.len();
            let changes = [
                ("Change of accuracy", text::join(&comparison.accuracy_difference, "")),
                (
                    "Agreement with the source",
                    format!("{} ({} of {both})", percent(comparison.agreement), both - flipped),
                ),
                ("Flipped answers", flipped.to_string()),
                ("Decisive flips", comparison.drift.decisive_flips.to_string()),
                ("Mean change", figure((both > 0).then_some(comparison.drift.mean.0), 4, "")),
                ("Largest change of a probability", figure(comparison.largest_difference, 4, "")),
            ];
            rows.extend(changes.map(|(name, cell)| vec![name.into(), String::new(), cell]));
        }
        rows
    }

    pub(crate) fn by_question(&self) -> Table {
        let source = self.source.as_ref();
        let header = ["Question"].into_iter().chain(source.map(|_| "Source's accuracy"));
        let header = header
            .chain(["Accuracy", "Baseline", "Macro F1", "Brier score", "Calibration error"])
            .map(String::from);
        let row = |(index, own): (usize, &QuestionScores)| {
            let before = source.map(|source| accuracy(&source.by_question[index].tally));
            let figures = [
                percent(Some(own.tally.baseline)),
                figure(own.macro_f1, 3, ""),
                figure(own.tally.brier, 4, ""),
                figure(own.calibration_error, 3, ""),
            ];
            [own.question.clone()]
                .into_iter()
                .chain(before)
                .chain([accuracy(&own.tally)])
                .chain(figures)
                .collect()
        };
        [header.collect()].into_iter().chain(self.bundle.by_question.iter().enumerate().map(row)).collect()
    }
}

/// `name` writes each row's first cell.
fn table(rows: Table, name: fn(&str) -> String) -> String {
    let line = |row: &Vec<String>| {
        format!("| {} | {} |", name(&row[0]), row[1..].join(" | ")).replace("|  |", "| |")
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    lines.insert(1, format!("|---|{}", "---:|".repeat(rows[0].len() - 1)));
    lines.join("\n")
}

fn accuracy(tally: &Tally) -> String {
    format!("{} ({} of {})", percent(Some(tally.accuracy)), tally.correct, tally.labelled)
}

pub(crate) fn percent(share: Option<f64>) -> String {
    figure(share.map(|share| 100.0 * share), 1, "%")
}

fn figure(value: Option<f64>, decimals: usize, unit: &str) -> String {
    value.map_or("n/a".into(), |value| format!("{value:.decimals$}{unit}"))
}

fn list(title: &str, items: Vec<String>) -> Option<String> {
    let items: String = text::abridged(items, MOST_LISTED).iter().map(|item| format!("\n- {item}")).collect();
    (!items.is_empty()).then(|| format!("{title}:\n{items}"))
}
