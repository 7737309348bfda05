//! The sets of rules, and what breaking one gives.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    /// Those of the format, which hold for any package.
    Format,
    /// Also those that keep d3pack's own packages canonical and inside what real devices have run.
    Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

/// One broken rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[display("{message} [{rule}]")]
pub struct Finding {
    pub severity: Severity,
    pub rule: &'static str,
    pub message: String,
}

/// One fault often repeats in every layer, so each rule keeps only its first few findings.
#[derive(Default)]
pub struct Findings {
    kept: Vec<Finding>,
    counts: BTreeMap<(Severity, &'static str), usize>,
}

impl Findings {
    const MOST_PER_RULE: usize = 5;

    fn add(&mut self, severity: Severity, rule: &'static str, message: String) {
        let count = self.counts.entry((severity, rule)).or_default();
        *count += 1;
        if *count <= Self::MOST_PER_RULE {
            self.kept.push(Finding { severity, rule, message });
        }
    }

    pub fn error(&mut self, rule: &'static str, message: String) {
        self.add(Severity::Error, rule, message);
    }

    pub fn warning(&mut self, rule: &'static str, message: String) {
        self.add(Severity::Warning, rule, message);
    }

    pub fn has_error(&self, rule: &'static str) -> bool {
        self.counts.contains_key(&(Severity::Error, rule))
    }

    pub fn finish(mut self) -> Vec<Finding> {
        for ((severity, rule), count) in self.counts {
            if count > Self::MOST_PER_RULE {
                let message = format!("and {} more", count - Self::MOST_PER_RULE);
                self.kept.push(Finding { severity, rule, message });
            }
        }
        self.kept.sort_by_key(|finding| (finding.severity, finding.rule));
        self.kept
    }
}
