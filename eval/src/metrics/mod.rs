//! From replies and labels to figures.

mod comparison;
mod hand_over;
mod question;
mod tally;

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

pub use self::comparison::{Comparison, Flip, QuestionChange, compare};
pub use self::hand_over::HandOver;
pub use self::question::{Bin, OptionScores, QuestionScores, Threshold};
use self::tally::{Asked, by_question};
pub use self::tally::{Difference, Place, Tally, Unanswered, Wrong};
use crate::results::{Record, Reply};
use crate::{Case, Label};

/// A finished evaluation.
#[derive(Clone, Debug, Serialize)]
pub struct Evaluated {
    pub name: String,
    pub bundle_digest: String,
    /// That the bundle failed its checks, or was tuned on a few of the cases.
    pub warnings: Vec<String>,
    /// How the bundle is stored and was run, in words.
    pub setting: String,
    pub cases: usize,
    /// Those that have a label.
    pub questions: usize,
    /// What each question's `hand_over` is for. Null if none was asked for.
    pub target_accuracy: Option<f64>,
    pub bundle: Scores,
    /// Null without a checkpoint, as is `comparison`.
    pub source: Option<Scores>,
    pub comparison: Option<Comparison>,
}

/// How one model did on the labelled questions.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Scores {
    #[serde(flatten)]
    pub overall: Tally,
    /// Over the requests whose every question was answered.
    pub median_latency_ms: Option<f64>,
    pub failures: Vec<Unanswered>,
    /// By id, in the order that they first appear.
    pub by_question: Vec<QuestionScores>,
    /// The surest first, since those are often wrong labels.
    pub wrong: Vec<Wrong>,
}

/// An option as people read it.
pub fn option_text(option: &Value) -> String {
    option.as_str().map_or_else(|| option.to_string(), String::from)
}

/// `records` has one for each case, and some case has a label.
pub fn score(cases: &[Case], records: &[Arc<Record>], target_accuracy: Option<f64>) -> Scores {
    let labelled: Vec<_> = Asked::all(cases, records).filter(|asked| asked.label.gold.is_some()).collect();
    let mut wrong: Vec<_> = labelled.iter().filter_map(Asked::wrong).collect();
    wrong.sort_by(|a, b| b.probability.total_cmp(&a.probability));
    let is_whole =
        |record: &&Arc<Record>| record.answers.iter().all(|reply| matches!(reply, Reply::Answered { .. }));
    Scores {
        overall: Tally::of(&labelled),
        median_latency_ms: median(
            records.iter().filter(is_whole).map(|record| record.seconds * 1e3).collect(),
        ),
        failures: labelled.iter().filter_map(Asked::failure).collect(),
        by_question: by_question(&labelled, |asked| asked)
            .iter()
            .map(|own| QuestionScores::of(own, target_accuracy))
            .collect(),
        wrong,
    }
}

/// The figures of one question, from its label and a reply in each of at least one case.
pub fn score_question<'a>(replies: impl Iterator<Item = (&'a Case, &'a Label, &'a Reply)>) -> QuestionScores {
    QuestionScores::of(
        &Vec::from_iter(replies.map(|(case, label, reply)| Asked { case, label, reply })),
        None,
    )
}

/// Every question with options that a model failed, labelled or not.
pub fn unanswered<'a>(
    cases: &'a [Case],
    records: &'a [Arc<Record>],
) -> impl Iterator<Item = Unanswered> + 'a {
    Asked::all(cases, records).filter_map(|asked| asked.failure())
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len().checked_sub(1)? / 2)? + values[values.len() / 2]) / 2.0)
}
