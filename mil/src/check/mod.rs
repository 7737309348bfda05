//! The static checker: what would stop Core ML from loading a package, found without running it.

mod constants;
mod files;
mod interface;
mod numerics;
mod policy;
mod program;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use self::constants::Extremes;
use crate::Package;

/// Which rules apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    /// Those of the format, which hold for any package.
    Format,
    /// Also those that keep d3pack's own packages canonical and inside what real devices have run.
    Policy,
}

/// How much a finding matters.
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

/// Checks packages, scanning a weight file that several of them share only once.
#[derive(Default)]
pub struct Checker {
    extremes: Extremes,
}

impl Checker {
    /// The findings, errors first, and the ML Programs that could be opened. Only [`Rules::Format`] allows a
    /// pipeline, which may have any number of them.
    pub fn check(&mut self, folder: &Path, rules: Rules) -> (Vec<Finding>, Vec<Package>) {
        let mut findings = Findings::default();
        let mut programs = Vec::new();
        files::links(folder, &mut findings);
        let stages = match rules {
            Rules::Format => Package::open_stages(folder),
            Rules::Policy => Package::open(folder).map(|package| vec![Ok(package)]),
        };
        let stages = stages.map_err(|error| findings.error("package", error.to_string())).unwrap_or_default();
        let count = stages.len();
        for (number, stage) in (1..).zip(stages) {
            match stage {
                Ok(package) => {
                    self.check_program(&package, rules, &mut findings);
                    programs.push(package);
                }
                Err(kind) => findings.warning("unchecked", format!("model {number} of {count} is no ML Program (it is field {kind} of `Model`), so it was not checked")),
            }
        }
        (findings.finish(), programs)
    }

    fn check_program(&mut self, package: &Package, rules: Rules, findings: &mut Findings) {
        interface::check(package, findings);
        let blobs = files::blobs(package, findings);
        package.graphs().values().for_each(|graph| program::check(package, graph, rules, findings));
        if rules == Rules::Policy {
            files::canonical(package, &blobs, findings);
            for graph in package.graphs().values() {
                policy::check(package, graph, findings);
                // Records that overlap could have the same bytes scanned any number of times.
                if !findings.counts.contains_key(&(Severity::Error, "blob")) {
                    numerics::check(package, graph, &mut self.extremes, findings);
                }
            }
        }
    }
}

/// One fault often repeats in every layer, so each rule keeps only its first few findings.
#[derive(Default)]
struct Findings {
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

    fn error(&mut self, rule: &'static str, message: String) {
        self.add(Severity::Error, rule, message);
    }

    fn warning(&mut self, rule: &'static str, message: String) {
        self.add(Severity::Warning, rule, message);
    }

    fn finish(mut self) -> Vec<Finding> {
        for ((severity, rule), count) in
            self.counts.into_iter().filter(|(_, count)| *count > Self::MOST_PER_RULE)
        {
            self.kept.push(Finding {
                severity,
                rule,
                message: format!("and {} more", count - Self::MOST_PER_RULE),
            });
        }
        self.kept.sort_by_key(|finding| (finding.severity, finding.rule));
        self.kept
    }
}
