//! A report's drift, in words.

use d3pack_base::text;
use d3pack_registry::format::CheckLevel;

use super::{Report, Tolerance};

/// The fewest that `full` asks of any model.
const FULL_QUESTIONS: usize = 100;

impl Report {
    /// What `drift` was measured on.
    pub fn drift_subject(&self) -> String {
        self.cases.as_ref().map_or("the probes".into(), ToString::to_string)
    }

    /// What `drift` was compared with, in words.
    pub fn drift_limit(&self) -> String {
        match self.tolerance {
            Some(tolerance) => {
                tolerance.caveat().unwrap_or_else(|| format!("a mean change of {}", tolerance.mean))
            }
            None => "format 1's, on each change".into(),
        }
    }

    /// At `full`, how many probe questions ran.
    fn probes_at_full(&self) -> Option<usize> {
        let answers = self.parity.as_ref()?.source.as_ref()?;
        (self.level == CheckLevel::Full).then_some(answers.questions.len())
    }

    /// The same, if they are fewer than `full` has. A replay has those of the level that the bundle was converted at.
    pub fn fewer_probes(&self) -> Option<usize> {
        self.probes_at_full().filter(|&asked| asked < FULL_QUESTIONS)
    }

    /// What a `full` check really asked, in words.
    fn probes_asked(&self) -> Option<String> {
        let questions = text::count(self.probes_at_full()?, "probe question");
        Some(match self.fewer_probes() {
            Some(_) => format!(
                "only the {questions} that the bundle records; `verify --check full --checkpoint DIR` asks {FULL_QUESTIONS} or more"
            ),
            None => questions,
        })
    }

    /// The lines of a summary that give the drift, each with its label.
    pub fn describe_drift(&self) -> Vec<(&'static str, String)> {
        const SHOWN: usize = 5;
        let mut lines = Vec::new();
        lines.extend(self.drift.map(|drift| ("drift", format!("on {}: {drift}", self.drift_subject()))));
        lines.extend(self.probes_asked().map(|asked| ("asked", asked)));
        if self.drift.is_some() || self.tolerance.and_then(Tolerance::caveat).is_some() {
            lines.push(("limit", self.drift_limit()));
        }
        let Some(cases) = &self.cases else { return lines };
        let left_out = cases.left_out.iter().map(|question| format!("{}: {}", question.id, question.why));
        let moved = cases.moved_most.iter().take(SHOWN).map(ToString::to_string);
        let lists: [(_, Vec<_>); 2] =
            [("moved", moved.collect()), ("left out", text::abridged(left_out, SHOWN))];
        for (label, items) in lists {
            lines.extend(
                items
                    .into_iter()
                    .enumerate()
                    .map(|(index, item)| (if index == 0 { label } else { "" }, item)),
            );
        }
        lines
    }
}
