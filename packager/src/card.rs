//! The model card. Names from the checkpoint or the command line stay text in it.

use d3pack_base::hash::FileDigest;
use d3pack_base::text::{self, markdown};
use d3pack_registry::format::{Adapter, Entry, FileRecord, Fitted, Tuning};
use d3pack_registry::layout::{self, Graph};
use d3pack_registry::memory::{GraphMemory, Need};

const CHECKS_HEADING: &str = "## Checks\n\n";

/// The card of a bundle whose entry lists all its other files. `checks` is Markdown, and `licence` is the
/// source's SPDX identifier, where it states one.
pub fn render(entry: &Entry, checks: &str, licence: Option<&str>) -> String {
    // The download's size counts the card too.
    let draft = FileDigest::of_bytes(compose(entry, checks, licence).as_bytes());
    let mut entry = entry.clone();
    entry.files.insert(layout::CARD.into(), FileRecord::new(layout::CARD, draft));
    compose(&entry, checks, licence)
}

fn compose(entry: &Entry, checks: &str, licence: Option<&str>) -> String {
    let sections = [
        front_matter(entry, licence),
        about(entry) + &entry.tuning.as_ref().map(tuning).unwrap_or_default(),
        memory(entry),
        format!("{CHECKS_HEADING}{checks}"),
        usage(entry),
    ];
    sections.join("\n")
}

/// The licence in the front matter of a card that [`render`] wrote.
pub fn licence(card: &str) -> Option<String> {
    let mut front_matter = card.lines().skip(1).take_while(|line| *line != "---");
    front_matter.find_map(|line| serde_json::from_str(line.strip_prefix("license: ")?).ok())
}

/// What a card that [`render`] wrote says of the bundle's checks.
pub fn checks(card: &str) -> &str {
    let rest = card.split_once(CHECKS_HEADING).map_or("", |(_, rest)| rest);
    rest.split_once("\n## ").map_or(rest, |(section, _)| section)
}

/// The Hub's word for how a bundle stands to its source.
pub fn relation(entry: &Entry) -> &'static str {
    if entry.source.adapter.is_some() || entry.tuning.is_some() { "finetune" } else { "quantized" }
}

fn front_matter(entry: &Entry, licence: Option<&str>) -> String {
    // A JSON string is also a YAML string, whatever it holds.
    let line = |key: &str, value: &str| format!("{key}: {}\n", serde_json::json!(value));
    let licence = licence.map(|licence| line("license", &licence.to_lowercase())).unwrap_or_default();
    let relation = relation(entry);
    let base = entry
        .source
        .repo
        .as_ref()
        .map(|repo| line("base_model", repo) + &format!("base_model_relation: {relation}\n"))
        .unwrap_or_default();
    format!("---\nlibrary_name: coreml\n{licence}{base}tags:\n- coreml\n- d3\n- d3pack\n---\n")
}

fn about(entry: &Entry) -> String {
    let source = &entry.source;
    let recipe = &entry.recipe;
    let origin =
        source.location().map_or("a local checkpoint".into(), |location| markdown(&location.in_words()));
    let (origin, adapter) = match source.adapter.as_ref().zip(entry.adaptation()) {
        Some((adapter, how)) => {
            (format!("A fine-tune: {origin}, with {how}"), adapter_rows(adapter, recipe.rounding()))
        }
        None => (origin, String::new()),
    };
    let kept = if recipe.keep_fp16.is_empty() {
        String::new()
    } else {
        format!(", and fp16 for {}", markdown(&recipe.keep_fp16.join(", ")))
    };
    let patches =
        if recipe.patches.is_empty() { "none: text only".into() } else { text::join(&recipe.patches, ", ") };
    let parent = entry.parent.as_ref().map_or(String::new(), |parent| {
        format!("| A subset of | {}, on which the checks below ran |\n", markdown(&parent.bundle_digest))
    });
    format!(
        "# {name} for Core ML\n\n\
         A Decision 3.0 model: given a state and named questions, it returns a probability for each option, and generates no text.\n\
         Core ML runs it on {systems}.\n\n\
         | | |\n|---|---|\n\
         | Source | {origin} |\n\
         | Source identity | {identity} |\n{adapter}\
         | Text weights | {weights}{kept}{calibrated} |\n\
         | Layout | {layout} |\n\
         | Prompt lengths | {buckets} |\n\
         | Image patch counts | {patches} |\n\
         | Download | {distinct} with `d3pack pull`, which fetches identical files once; {copied} with other tools |\n\
         | Bundle digest | {digest} |\n{parent}",
        name = markdown(&entry.name),
        systems = d3pack_registry::format::MinimumOs::of_graphs(),
        identity = markdown(&source.model_sha256),
        weights = recipe.weights,
        layout = recipe.layout,
        calibrated = recipe
            .calibration
            .as_ref()
            .map(|requests| markdown(&format!(", calibrated on {requests}")))
            .unwrap_or_default(),
        buckets = text::join(&recipe.buckets, ", "),
        distinct = text::size(entry.distinct_bytes()),
        copied = text::size(entry.copied_bytes()),
        digest = markdown(&entry.bundle_digest),
    )
}

fn adapter_rows(adapter: &Adapter, rounding: &str) -> String {
    let files = adapter
        .files
        .iter()
        .map(|(name, file)| format!("| {} | {} |\n", markdown(name), markdown(&file.sha256)));
    let survival = adapter.survival.iter().map(|survival| {
        let verdict = if survival.is_weak() { ". **Little of it stands out from rounding.**" } else { "" };
        format!("| The update after {rounding} | {}{verdict} |\n", survival.overall)
    });
    let base = format!("| The base's identity | {} |\n", markdown(&adapter.base_sha256));
    std::iter::once(base).chain(files).chain(survival).collect()
}

fn tuning(tuning: &Tuning) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let row = |own: &Fitted| {
        let mut cells = own.cells();
        cells[0] = markdown(&cells[0]);
        if !own.beats_baseline {
            cells[3] += ", not shown to be beaten";
        }
        line(cells)
    };
    format!(
        "\n## Tuning\n\n\
         It is {} (digest {}), tuned on its publisher's labels. Each figure is from before and after, on rows that the fit had not seen.\n\
         Ask these questions as `tuning` in registry.json has them. Any other is answered as by the base, which the checks below are of.\n\n\
         {}|---|---|{}\n{}",
        markdown(&tuning.base_name),
        markdown(&tuning.base_digest),
        line(Fitted::HEADINGS.map(String::from).into()),
        "---:|".repeat(Fitted::HEADINGS.len() - 2),
        String::from_iter(tuning.by_question.iter().map(row)),
    )
}

fn memory(entry: &Entry) -> String {
    let row = |what: &str, need: &Need| {
        format!(
            "| {what} | {} | {} | {} |\n",
            text::size(need.minimum_bytes),
            text::size(need.expanded_bytes),
            need.mac()
        )
    };
    let alone = |(graph, figures): (Graph, GraphMemory)| row(&format!("`{graph}` alone"), &figures.alone);
    let graphs: String = entry.memory.by_graph().into_iter().map(alone).collect();
    format!(
        "## Memory\n\nEstimated from the graphs, not measured.\n\n| Loaded | Minimum | {} | Fits |\n|---|---:|---:|---|\n{}{}{graphs}",
        Need::EXPANDED,
        row("One graph at a time, with all its parts (`d3run`)", &entry.memory.d3run),
        entry.memory.d3manager.map(|need| row("All at once (`D3Manager`)", &need)).unwrap_or_default(),
    )
}

fn usage(entry: &Entry) -> String {
    let swift = match entry.memory.d3manager {
        Some(_) => {
            "On macOS, [FluidUse](https://github.com/FluidInference/FluidUse)'s `D3Manager.load(from:)` also takes this folder. \
             It needs real files, not the symbolic links of the Hugging Face cache.\n"
        }
        None => "FluidUse's `D3Manager` cannot load this bundle.\n",
    };
    format!("{}\n{swift}", include_str!("card_use.md"))
}
