//! `d3pack inspect`.

use std::iter::once;
use std::path::PathBuf;

use d3pack_base::{Result, text};
use d3pack_mil::check::{Rules, Severity};
use d3pack_registry::format::Fitted;
use d3pack_registry::memory::Need;
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_verify::inspect::{BundleFacts, FunctionFacts, PackageFacts, Port, inspect};

/// Op counts are wrapped to this many characters.
const LIST_WIDTH: usize = 84;

type Facts = Vec<(&'static str, String)>;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  d3pack inspect dist/d3-mini
  d3pack inspect Other.mlpackage --json")]
pub struct Inspect {
    /// A bundle, or any .mlpackage
    path: PathBuf,
    /// Check a lone package by the rules of d3pack's own graphs, not only by Core ML's
    #[arg(long)]
    policy: bool,
    /// Print the description as JSON
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let inspection =
            inspect(&self.path, if self.policy { Rules::Policy } else { Rules::Format }, terminal)?;
        if self.json {
            terminal::print_json_line(&inspection)?;
        } else {
            let bundle = inspection.bundle.iter().map(|bundle| block(&bundle.name, bundle_facts(bundle)));
            let packages =
                inspection.packages.iter().map(|package| block(&package.name, package_facts(package)));
            terminal::print(&text::join(bundle.chain(packages), "\n\n"))?;
        }
        inspection.outcome()
    }
}

/// A label that repeats is shown once.
fn block(title: &str, facts: Facts) -> String {
    let mut previous = "";
    let lines = facts.into_iter().map(|(label, value)| {
        let shown = if std::mem::replace(&mut previous, label) == label { "" } else { label };
        format!("\n  {shown:10} {}", value.replace('\n', " "))
    });
    title.replace('\n', " ") + &lines.collect::<String>()
}

fn bundle_facts(bundle: &BundleFacts) -> Facts {
    let BundleFacts { source, recipe, toolchain, check, memory, .. } = bundle;
    let origin = source.location();
    let kept: String = recipe.keep_fp16.iter().map(|pattern| format!(", fp16 for {pattern}")).collect();
    let calibrated =
        recipe.calibration.as_ref().map(|requests| format!(", calibrated on {requests}")).unwrap_or_default();
    let layout =
        if recipe.layout.is_default() { String::new() } else { format!("; {} layout", recipe.layout) };
    let sizes = |sizes: &[usize]| if sizes.is_empty() { "none".into() } else { text::join(sizes, ",") };
    let need = |need: &Need, how: &str| {
        format!("{} {how} (estimated; {})", text::size(need.minimum_bytes), need.mac())
    };
    let distinct = text::size(bundle.distinct_bytes);
    let copied = text::size(bundle.copied_bytes);
    let verdict = if check.passed { "passed" } else { "FAILED" };
    let tuning = bundle.tuning.iter().flat_map(|tuning| {
        let fitted = tuning.by_question.iter().map(|fitted| {
            let cells = Fitted::HEADINGS.iter().zip(fitted.cells()).skip(1);
            let cells = cells.map(|(heading, cell)| format!("{} {cell}", heading.to_lowercase()));
            ("tuned", format!("{}: {}", fitted.question, text::join(cells, ", ")))
        });
        once(("base", format!("{} ({})", tuning.base_name, tuning.base_digest))).chain(fitted)
    });
    let mut facts = vec![
        (
            "source",
            origin.map_or("a local checkpoint".into(), |location| location.in_words())
                + &bundle.adaptation.map(|how| format!(", with {how}")).unwrap_or_default(),
        ),
        ("identity", source.model_sha256.clone()),
        (
            "recipe",
            format!(
                "{} weights{kept}{calibrated}{layout}; buckets {}; patches {}",
                recipe.weights,
                sizes(&recipe.buckets),
                sizes(&recipe.patches)
            ),
        ),
        (
            "made by",
            format!(
                "d3pack {}, coremltools {}, graph version {}",
                toolchain.d3pack, toolchain.coremltools, recipe.graph_version
            ),
        ),
        ("checked", format!("{verdict} `--check {}` when it was converted", check.level)),
        ("digest", format!("{} (as its entry says)", bundle.bundle_digest)),
        ("size", format!("{distinct} in {}; {copied} without hard links", text::count(bundle.files, "file"))),
        ("memory", need(&memory.d3run, "with one graph loaded")),
        (
            "memory",
            memory.d3manager.map_or("D3Manager cannot load it".into(), |all| need(&all, "with all loaded")),
        ),
    ];
    facts.extend(tuning);
    facts
}

fn package_facts(package: &PackageFacts) -> Facts {
    let mut facts =
        Facts::from_iter(package.specification_version.map(|version| ("spec", format!("version {version}"))));
    facts.extend(package.functions.iter().flat_map(|(name, function)| function_facts(name, function)));
    for (file, by_type) in &package.weights {
        let parts = by_type.iter().map(|(data_type, stored)| {
            format!(
                "{} of {data_type} in {}",
                text::size(stored.bytes),
                text::count(stored.tensors, "tensor")
            )
        });
        facts.push(("weights", format!("{file}: {}", text::join(parts, ", "))));
    }
    if package.findings.is_empty() {
        facts.push(("findings", format!("none under the {} rules", package.rules)));
    }
    facts.extend(package.findings.iter().map(|finding| {
        let severity = if finding.severity == Severity::Error { "error" } else { "warning" };
        ("findings", format!("{severity}: {finding}"))
    }));
    facts
}

fn function_facts(name: &str, function: &FunctionFacts) -> Facts {
    let port = |port: &Port| match port.data_type.as_ref().zip(port.shape.as_ref()) {
        Some((data_type, shape)) => format!("{}: {data_type} [{}]", port.name, text::join(shape, ", ")),
        None => format!("{}: not a tensor of fixed shape", port.name),
    };
    let total = text::count(function.ops.values().sum(), "op");
    let mut facts = vec![("function", format!("{name}, opset {}, {total}", function.opset))];
    facts.extend(function.inputs.iter().map(|input| ("inputs", port(input))));
    facts.extend(function.outputs.iter().map(|output| ("outputs", port(output))));
    let mut ops: Vec<_> = function.ops.iter().collect();
    ops.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    for item in ops.into_iter().map(|(op, count)| format!("{count} {op}")) {
        match facts.last_mut() {
            Some(("ops", line)) if line.len() + item.len() < LIST_WIDTH => *line += &format!(", {item}"),
            _ => facts.push(("ops", item)),
        }
    }
    facts.push(("peak live", text::size(function.peak_live_bytes)));
    facts
}
