//! The static checker: what would stop Core ML from loading a package, found without running it.

mod constants;
mod files;
mod findings;
mod interface;
mod numerics;
mod policy;
mod program;

use std::path::Path;

use self::constants::Extremes;
use self::findings::Findings;
pub use self::findings::{Finding, Rules, Severity};
pub use self::policy::unproven_length;
use crate::Package;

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
                if !findings.has_error("blob") {
                    numerics::check(package, graph, &mut self.extremes, findings);
                }
            }
        }
    }
}
