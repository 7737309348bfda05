//! The static checker on each package of a bundle, with the hosts' interface as one more rule.

use std::collections::BTreeMap;
use std::path::Path;

use d3pack_base::{Progress, text};
use d3pack_mil::check::{Checker, Rules, Severity};
use d3pack_mil::{DataType, TensorType, VarId};
use d3pack_registry::BundleConfig;
use d3pack_registry::layout::Graph;

use super::memory::{Footprints, footprint};
use crate::report::{Cause, Finding, Report};

#[derive(Default)]
pub struct Checked {
    pub findings: Vec<Finding>,
    pub footprints: Footprints,
    warnings: Vec<String>,
    packages: usize,
}

pub fn check(folder: &Path, config: &BundleConfig) -> Checked {
    let (mut checker, mut checked) = (Checker::default(), Checked::default());
    let mut has_links = false;
    for graph in config.graphs() {
        let name = graph.package();
        let (findings, package) = checker.check(&folder.join(&name), Rules::Policy);
        checked.packages += 1;
        for finding in findings {
            let cause = match finding.rule {
                // The Hub's cache is made of links, and d3run stages real files for Core ML.
                "symlink" => {
                    has_links = true;
                    continue;
                }
                _ if finding.severity == Severity::Warning => {
                    checked.warnings.push(format!("{name}: {finding}"));
                    continue;
                }
                "finite" => Cause::Weights,
                "guard" | "attention" | "compression" => Cause::Graph,
                _ => Cause::FileFormat,
            };
            checked.findings.push(cause.finding(&name, finding));
        }
        if let Some(main) = package.as_ref().and_then(|package| package.main().ok()) {
            checked.footprints.insert(graph, footprint(main));
            let faults = interface_faults(main, graph, config);
            checked.findings.extend(
                faults
                    .into_iter()
                    .map(|fault| Cause::FileFormat.finding(&name, format!("{fault} [d3manager]"))),
            );
        }
    }
    if has_links {
        checked.warnings.push(
            "the packages hold symbolic links, which `D3Manager` cannot compile; give apps real files".into(),
        );
    }
    checked
}

impl Checked {
    pub fn add_to(self, report: &mut Report, progress: &dyn Progress) {
        report.step(
            "packages",
            format!("static rules on {}", text::count(self.packages, "graph")),
            self.findings,
            progress,
        );
        report.warnings.extend(self.warnings);
    }
}

/// Where a graph differs from what hosts feed and read.
pub fn interface_faults(main: &d3pack_mil::Graph, graph: Graph, config: &BundleConfig) -> Vec<String> {
    let (size, hidden) = (graph.size(), config.hidden_size);
    let (data_type, inputs, output) = match (graph, &config.vision) {
        (Graph::Vision(_), Some(vision)) => {
            let widths = [
                ("patches", vision.patch_values()),
                ("pos_embeds", vision.hidden_size),
                ("cos", vision.head_dim()),
                ("sin", vision.head_dim()),
            ];
            let inputs = widths
                .map(|(name, width)| (name, vec![size, width]))
                .into_iter()
                .chain([("mask", vec![1, 1, size, size])]);
            (DataType::F32, inputs.collect(), vec![size / vision.patches_per_token(), hidden])
        }
        _ => (DataType::F16, config.text_inputs(graph), config.text_output(graph)),
    };
    let inputs = inputs.into_iter().map(|(name, shape)| (name, TensorType::new(data_type, shape))).collect();
    // One part hands the next its residual stream as it is.
    let output_type = if output.len() == 3 { data_type } else { DataType::F32 };
    let mut faults = compare("input", main, &main.inputs, inputs);
    faults.extend(compare(
        "output",
        main,
        &main.outputs,
        BTreeMap::from([(graph.output(), TensorType::new(output_type, output))]),
    ));
    let half =
        main.vars.iter().find(|var| var.kind.as_ref().is_some_and(|kind| kind.data_type == DataType::F16));
    faults.extend(
        half.filter(|_| data_type == DataType::F32)
            .map(|var| format!("the tower must be all fp32, but `{}` is fp16", var.name)),
    );
    faults
}

fn compare(
    side: &str,
    main: &d3pack_mil::Graph,
    ids: &[VarId],
    mut expected: BTreeMap<&str, TensorType>,
) -> Vec<String> {
    let mut faults = Vec::new();
    for var in ids.iter().map(|&id| &main.vars[id]) {
        match expected.remove(var.name.as_str()) {
            None => faults.push(format!("hosts know no {side} `{}`", var.name)),
            Some(kind) if var.kind.as_ref() != Some(&kind) => {
                faults.push(format!("the {side} `{}` must be {kind}", var.name))
            }
            Some(_) => {}
        }
    }
    faults.extend(expected.into_keys().map(|name| format!("the {side} `{name}` is missing")));
    faults
}
