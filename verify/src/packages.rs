//! The static checker on each package of a bundle, with the hosts' interface as one more rule.

use std::collections::BTreeMap;

use d3pack_base::{Progress, text};
use d3pack_bundle::memory::{Footprints, footprint};
use d3pack_bundle::{Bundle, Cause, Finding};
use d3pack_mil::check::{Checker, Rules, Severity};
use d3pack_mil::{Data, DataType, TensorType, Var, VarId};
use d3pack_registry::format::{Layout, Storage};
use d3pack_registry::layout::Graph;
use d3pack_registry::{BundleConfig, GraphSpec};

use crate::report::Report;

#[derive(Default)]
pub struct Checked {
    pub findings: Vec<Finding>,
    pub footprints: Footprints,
    warnings: Vec<String>,
    packages: usize,
}

pub fn check(bundle: &Bundle) -> Checked {
    let config = bundle.config();
    let mut checker = Checker::default();
    let mut checked = Checked::default();
    let mut has_links = false;
    for graph in config.graphs() {
        let name = graph.package();
        let (findings, package) = checker.check(&bundle.path(&name), Rules::Policy);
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
        if let Some(main) = package.first().and_then(|package| package.main().ok()) {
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
    let spec = GraphSpec::of(config, graph);
    let kind = |storage, shape| TensorType::new(d3pack_quantise::of(storage).data_type(), shape);
    let inputs = spec.inputs.into_iter().map(|(input, shape)| (input.into(), kind(spec.input_type, shape)));
    let mut faults = compare("input", main, &main.inputs, inputs.collect());
    faults.extend(compare(
        "output",
        main,
        &main.outputs,
        [(spec.output, kind(spec.output_type, spec.output_shape))].into(),
    ));
    let may_be_half = |var: &Var| match &var.data {
        _ if config.layout != Layout::Compact => false,
        // The bias of an unmerged adapter's product has its weight's type.
        Some(Data::Inline(bytes)) => {
            !config.d3pack.unmerged.is_empty() && bytes.iter().all(|&byte| byte == 0)
        }
        data => matches!(data, Some(Data::Blob { .. })),
    };
    let half = main.vars.iter().find(|var| {
        !may_be_half(var) && var.kind.as_ref().is_some_and(|kind| kind.data_type == DataType::F16)
    });
    faults.extend(
        half.filter(|_| spec.input_type == Storage::Fp32)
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
