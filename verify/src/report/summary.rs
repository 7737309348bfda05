//! A report's drift, in words.

use d3pack_base::text;

use super::{Report, Tolerance};

impl Report {
    /// What `drift` was measured on.
    pub fn drift_subject(&self) -> String {
        self.cases.as_ref().map_or("the probes".into(), ToString::to_string)
    }

    /// What `drift` was held to, in words.
    pub fn drift_limit(&self) -> String {
        match self.tolerance {
            Some(tolerance) => {
                tolerance.caveat().unwrap_or_else(|| format!("a mean change of {}", tolerance.mean))
            }
            None => "release 1's, on each change".into(),
        }
    }

    /// The lines of a summary that give the drift, each with its label.
    pub fn describe_drift(&self) -> Vec<(&'static str, String)> {
        const SHOWN: usize = 5;
        let mut lines = Vec::new();
        lines.extend(self.drift.map(|drift| ("drift", format!("on {}: {drift}", self.drift_subject()))));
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
