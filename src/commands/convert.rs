//! `d3pack convert`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args};
use d3pack_base::{Error, Progress, Result, text};
use d3pack_converter::calibration::{BUILTIN, Requests};
use d3pack_converter::recipe;
use d3pack_packager::destination::{self, Destinations};
use d3pack_packager::executable::check_runtime;
use d3pack_packager::staging::Staging;
use d3pack_quantise::{CHOICES, Choice};
use d3pack_registry::device::Device;
use d3pack_registry::format::{CheckLevel, Entry, Layout, Recipe, Weights};
use d3pack_registry::memory::Need;
use d3pack_registry::{HubLocation, Memory};
use d3pack_terminal::check_flags::{CheckFlag, DeviceFlags, DriftFlags, require_file_for};
use d3pack_terminal::installed::installed_d3run;
use d3pack_terminal::size::parse_bytes;
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_verify::Report;
use d3pack_verify::report::html;
use serde_json::json;

use crate::conversion::arguments::Arguments;
use crate::conversion::plan::ConversionPlan;
use crate::conversion::preview::{Preview, preview};
use crate::conversion::stages::{self, Converted};
use crate::source::Origin;

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true), after_help = EXAMPLES)]
pub struct Convert {
    /// One or more members of the family (see `d3pack list`), or `demo`
    #[arg(long, group = "source", value_name = "NAME[,NAME...]", value_delimiter = ',')]
    size: Vec<String>,
    /// A repository on the Hugging Face Hub, or a folder inside one
    #[arg(long, group = "source", value_name = "OWNER/NAME[/FOLDER]")]
    repo: Option<String>,
    /// A local checkpoint folder
    #[arg(long, group = "source", value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// A branch, tag or commit; with `--size`, the Hub's hashes then replace the pinned ones
    #[arg(long, conflicts_with = "checkpoint", value_name = "REV")]
    revision: Option<String>,
    /// Apply the PEFT LoRA adapter in this folder; by default it is merged into the source's weights
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// Keep the adapter in a second weight file, so that the bundle shares its large files with its base's
    #[arg(long, requires = "adapter")]
    unmerged: bool,
    /// The text graphs' lengths in tokens, multiples of 64
    #[arg(long, default_value = "1536,4096", value_name = "LIST", allow_hyphen_values = true)]
    buckets: String,
    /// The vision graphs' patch counts, multiples of 4, or `none` for a text-only bundle
    // The last takes upstream's largest image.
    #[arg(long, default_value = "1024,4096,6400", value_name = "LIST", allow_hyphen_values = true)]
    patches: String,
    /// How the text model's projections are stored
    #[arg(long, value_parser = weights_parser(), default_value_t)]
    weights: Weights,
    /// Choose how each weight is rounded from the inputs that it sees on these requests, or on built-in ones.
    /// It lowers drift and changes neither the size nor the graphs
    #[arg(long, value_name = "FILE|builtin")]
    calibrate: Option<PathBuf>,
    /// How the files and graphs are arranged
    #[arg(long, value_parser = layout_parser(), default_value_t)]
    layout: Layout,
    /// Keep in fp16 the projections whose names contain this; `*` matches anything; may be repeated.
    /// `auto` searches for those that the tolerance needs
    #[arg(long, value_name = "PATTERN|auto")]
    keep_fp16: Vec<String>,
    /// Split the text weights by layers into parts of at most this size, such as 2GB or 500MB; units are powers of 1,024
    #[arg(long, value_name = "SIZE", value_parser = parse_part_size)]
    part_size: Option<u64>,
    /// Refuse a recipe that does not fit this device, such as iphone-8gb, ipad-8gb or mac-16gb, and name one that does
    #[arg(long, value_name = "NAME")]
    device: Option<Device>,
    /// How far to check the bundle before it is moved into place
    #[arg(long, value_enum, default_value = "quick")]
    check: CheckFlag,
    #[command(flatten)]
    drift: DriftFlags,
    #[command(flatten)]
    core_ml: DeviceFlags,
    /// Keep a bundle that fails its checks as OUT.failed, for study
    #[arg(long)]
    keep_failed: bool,
    /// Also write the checks' findings and figures as one self-contained page
    #[arg(long, value_name = "FILE.html", conflicts_with = "dry_run")]
    report: Option<PathBuf>,
    /// The model's name in responses [default: its manifest's, else its repository's or folder's; then the adapter's folder's]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The bundle's folder, or with several sizes their parent [default: dist/NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace a bundle that is already there, once the new one is complete
    #[arg(long)]
    force: bool,
    /// Add each bundle to this index, which is created if need be
    #[arg(long, value_name = "INDEX.json")]
    registry: Option<PathBuf>,
    /// Also bundle this d3run, built for another platform or in place of this one's; may be repeated
    #[arg(long, value_name = "TRIPLE=PATH")]
    runtime: Vec<String>,
    /// Print the plan, and neither download weights nor write a bundle
    #[arg(long)]
    dry_run: bool,
    /// Print one line of JSON for each bundle
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "Examples:
  d3pack convert --size mini --buckets 1536,4096
  d3pack convert --size lite --buckets 256,640,1536,4096    # faster answers to short prompts
  d3pack convert --size mini --adapter ./tickets --unmerged
  d3pack convert --size mini --cases tickets.jsonl --tolerance 0.007 --keep-fp16 auto
  d3pack convert --size mini --layout compact --calibrate tickets.jsonl
  d3pack convert --checkpoint ./my-d3 --weights fp16 --out dist/my-d3";

fn weights_parser() -> impl TypedValueParser<Value = Weights> {
    let value = |choice: &Choice| {
        let help = format!("{}; the default tolerance is {}", choice.about, choice.mean_change);
        PossibleValue::new(choice.weights.to_string()).help(help)
    };
    PossibleValuesParser::new(CHOICES.iter().map(value)).try_map(|name| serde_json::from_value(name.into()))
}

fn layout_parser() -> impl TypedValueParser<Value = Layout> {
    let values = [
        (Layout::D3manager, "What FluidUse's D3Manager loads, and d3pack's own hosts"),
        (Layout::Compact, "Smaller, with many prompts in a call; only for d3pack's own hosts"),
    ];
    PossibleValuesParser::new(values.map(|(layout, help)| PossibleValue::new(layout.to_string()).help(help)))
        .try_map(|name| serde_json::from_value(name.into()))
}

fn parse_part_size(size: &str) -> Result<u64, &'static str> {
    parse_bytes(size).ok_or("give a size above zero with its unit, such as 2GB or 500MB")
}

impl Convert {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        for arguments in self.conversions(terminal)? {
            if self.dry_run {
                let preview = preview(&ConversionPlan::for_preview(arguments, terminal)?, terminal)?;
                preview.warnings.iter().for_each(|warning| terminal.warn(warning));
                if self.json {
                    terminal::print_json_line(&preview)
                } else {
                    terminal::print_summary(describe_plan(&preview))
                }?;
            } else {
                let (plan, source) = ConversionPlan::resolve(arguments, terminal)?;
                self.conclude(&stages::convert(plan, &source, terminal)?, terminal)?;
            }
        }
        Ok(())
    }

    /// Every argument is checked before the first conversion starts.
    fn conversions(&self, terminal: &Terminal) -> Result<Vec<Arguments>> {
        let buckets = recipe::parse_sizes(&self.buckets, "--buckets")?;
        let patches = recipe::parse_sizes(&self.patches, "--patches")?;
        let (auto, patterns): (Vec<_>, Vec<_>) =
            self.keep_fp16.iter().cloned().partition(|pattern| pattern.eq_ignore_ascii_case("auto"));
        let level = self.check.into();
        let search_fp16 = !auto.is_empty();
        if search_fp16 && self.weights == Weights::Fp16 {
            return Err(Error::input(
                "`--keep-fp16 auto` has nothing to choose, as `--weights fp16` keeps every projection",
            )
            .with_hint("leave out one of the two"));
        }
        if search_fp16 && self.unmerged {
            return Err(Error::input("`--keep-fp16 auto` might choose other projections than the base's, whose weight file `--unmerged` is to share")
                .with_hint("give the patterns that `d3pack inspect` shows for the base"));
        }
        let calibration_file = self.calibrate.as_ref().filter(|path| path.as_os_str() != BUILTIN);
        let has_requests = self.drift.cases.is_some() || calibration_file.is_some();
        require_file_for(&self.drift.questions, has_requests, "`--cases FILE` or `--calibrate FILE`")?;
        let check = self.core_ml.options(level)?;
        let check = self.drift.apply(check, level != CheckLevel::None || search_fp16)?;
        let calibration = self.calibration()?.map(Arc::new);
        if let Some((requests, cases)) = calibration.as_ref().zip(check.cases.as_ref()) {
            requests.require_apart_from(cases)?;
        }
        let of_cases = check.cases.iter().flat_map(|cases| &cases.warnings);
        let of_calibration = calibration.iter().flat_map(|requests| requests.warnings());
        // Both may warn of one file of questions.
        let unused = BTreeSet::from_iter(of_cases.chain(of_calibration));
        unused.into_iter().for_each(|warning| terminal.warn(warning));
        let recipe = recipe::checked(Recipe {
            buckets,
            patches,
            weights: self.weights,
            keep_fp16: patterns,
            part_size: self.part_size,
            layout: self.layout,
            unmerged: self.unmerged,
            calibration: calibration.as_ref().map(|requests| requests.record.clone()),
            ..Recipe::default()
        })?;
        let origins = self.origins()?;
        let is_several = self.size.len() > 1;
        if is_several && (self.name.is_some() || self.report.is_some() || self.adapter.is_some()) {
            return Err(Error::input(
                "`--adapter`, `--name` and `--report` are for one model, but several sizes were given",
            )
            .with_hint("convert them one at a time"));
        }
        let runtimes = self.runtimes()?;
        let destinations = Destinations::default()
            .reading(self.checkpoint.iter().chain(&self.adapter).chain(calibration_file))
            .reading(self.drift.inputs().chain(runtimes.values()))
            .page(self.report.as_ref())
            .index(self.registry.as_ref());
        let conversion = |origin: Origin| {
            let mut conversion = Arguments {
                origin,
                adapter: self.adapter.clone(),
                recipe: recipe.clone(),
                calibration: calibration.clone(),
                search_fp16,
                device: self.device,
                name: self.name.clone(),
                out: self.out.clone().filter(|_| !is_several),
                parent: self.out.clone().unwrap_or_else(|| "dist".into()),
                force: self.force,
                check: check.clone(),
                keep_failed: self.keep_failed,
                runtimes: runtimes.clone(),
                registry: self.registry.clone(),
                destinations: destinations.clone(),
            };
            if !self.size.is_empty() && !self.dry_run {
                conversion.out =
                    Some(conversion.destination(&conversion.name_for(&conversion.origin.name())?));
            }
            if let Some(out) = conversion.out.as_ref().filter(|_| !self.dry_run) {
                Staging::check_destination(out, self.force)?;
            }
            conversion.check_outputs(conversion.out.as_deref())?;
            Ok(conversion)
        };
        origins.into_iter().map(conversion).collect()
    }

    fn calibration(&self) -> Result<Option<Requests>> {
        let choice = d3pack_quantise::choice(self.weights);
        if self.calibrate.is_some() && !d3pack_quantise::of(choice.mlp).is_quantised() {
            return Err(Error::input(format!(
                "`--weights {}` has no integers for `--calibrate` to choose",
                self.weights
            ))
            .with_hint("leave out one of the two"));
        }
        let path = self.calibrate.as_deref().or(choice.needs_calibration.then_some(Path::new(BUILTIN)));
        path.map(|path| Requests::open(path, self.drift.questions.read()?.as_ref())).transpose()
    }

    fn runtimes(&self) -> Result<BTreeMap<String, PathBuf>> {
        let mut runtimes = BTreeMap::new();
        for given in &self.runtime {
            let (triple, path) = given.split_once('=').ok_or_else(|| {
                Error::input(format!("`--runtime` is {given:?}, not TRIPLE=PATH"))
                    .with_hint("write it as `--runtime aarch64-apple-darwin=path/to/d3run`")
            })?;
            check_runtime(triple, path.as_ref())?;
            if runtimes.insert(triple.to_owned(), path.into()).is_some() {
                return Err(
                    Error::input(format!("`--runtime` names {triple} twice")).with_hint("keep one of them")
                );
            }
        }
        if !runtimes.contains_key(crate::TARGET) {
            runtimes.insert(crate::TARGET.into(), installed_d3run()?);
        }
        Ok(runtimes)
    }

    fn origins(&self) -> Result<Vec<Origin>> {
        let repo =
            self.repo.as_ref().map(|repo| Origin::of_repo(repo, self.revision.as_deref())).transpose()?;
        let mut origins: Vec<_> =
            self.checkpoint.clone().map(Origin::Folder).into_iter().chain(repo).collect();
        for size in &self.size {
            let origin = Origin::of_size(size, self.revision.as_deref())?;
            if origins.iter().all(|known| known.name() != origin.name()) {
                origins.push(origin);
            }
        }
        Ok(origins)
    }

    fn conclude(&self, converted: &Converted, terminal: &Terminal) -> Result<()> {
        let Converted { folder, entry, report, reuse: (reused, wanted) } = converted;
        let reuse = (*reused > 0)
            .then(|| format!("the source's answers to {reused} of {}", text::count(*wanted, "request")));
        report.warnings.iter().for_each(|warning| terminal.warn(warning));
        if let Some(folder) = folder {
            let verb = if report.passed { "Wrote" } else { "Kept" };
            terminal
                .status(verb, &format!("{}, {}", folder.display(), text::count(entry.files.len(), "file")));
        }
        self.report
            .iter()
            .try_for_each(|page| destination::write(page, &html::render(Some(entry), report)))?;
        if self.json {
            terminal::print_json_line(&json!({
                "name": entry.name,
                "out": folder.as_ref().map(|folder| folder.display().to_string()),
                "bundle_digest": entry.bundle_digest,
                "distinct_bytes": entry.distinct_bytes(),
                "copied_bytes": entry.copied_bytes(),
                "memory": entry.memory,
                "adapter": entry.source.adapter,
                "reused_requests": reused,
                "drift": report.drift,
                "report": report,
            }))?;
        } else if let Some(folder) = folder.as_ref().filter(|_| report.passed) {
            terminal::print_summary(describe_bundle(entry, report, reuse, folder))?;
        } else {
            terminal::print_summary(
                report.describe_drift().into_iter().chain(reuse.map(|what| ("reused", what))).collect(),
            )?;
        }
        let fate = if folder.is_some() {
            "was kept for study, as it"
        } else {
            "was not written (`--keep-failed` keeps it), as it"
        };
        report.outcome(format!("the bundle of {} {fate}", entry.name))
    }
}

fn describe_bundle(
    entry: &Entry,
    report: &Report,
    reuse: Option<String>,
    folder: &Path,
) -> Vec<(&'static str, String)> {
    let level = if entry.check.level == CheckLevel::None { " --check none" } else { "" };
    let mut lines = vec![("digest", entry.bundle_digest.clone())];
    lines.extend(report.describe_drift());
    lines.extend(reuse.map(|what| ("reused", what)));
    if let Some(survival) = entry.source.adapter.as_ref().and_then(|adapter| adapter.survival.as_ref()) {
        let tensors = text::count(survival.tensors, "tensor");
        lines.push((
            "adapter",
            format!("the update of {tensors} after {}: {}", entry.recipe.rounding(), survival.overall),
        ));
        lines.push(("", format!("the worst, {}: {}", survival.worst.name, survival.worst.share)));
    }
    lines.extend(needs(entry.distinct_bytes(), entry.copied_bytes(), &entry.memory, &entry.recipe));
    lines.push(("next", format!("d3pack verify {}{level}", text::shell_word(&folder.display().to_string()))));
    lines
}

fn describe_plan(plan: &Preview) -> Vec<(&'static str, String)> {
    let source = plan.location.as_ref().map_or("local".into(), HubLocation::in_words);
    let mut lines = vec![
        ("model", plan.name.clone()),
        ("source", source),
        ("download", format!("{} of the source", text::size(plan.download_bytes))),
        (
            "graphs",
            format!("{} ({} text weights)", text::join(plan.memory.graphs.keys(), ", "), plan.recipe.label()),
        ),
        ("output", plan.out.clone()),
        ("disk", format!("{} with the download", text::size(plan.download_bytes + plan.distinct_bytes))),
    ];
    if let Some(calibration) = &plan.recipe.calibration {
        let scratch = text::size(plan.scratch_bytes);
        lines.push(("", format!("and {scratch} in d3pack's cache while it calibrates on {calibration}")));
    }
    if plan.compiled_bytes > 0 {
        lines.push((
            "",
            format!(
                "and {} in d3pack's cache for Core ML's compiled copies",
                text::size(plan.compiled_bytes)
            ),
        ));
    }
    if let Some(folder) = &plan.adapter {
        lines.insert(
            2,
            ("adapter", format!("{folder}, which changes {}", text::count(plan.adapted_tensors, "tensor"))),
        );
    }
    lines.extend(needs(plan.distinct_bytes, plan.copied_bytes, &plan.memory, &plan.recipe));
    lines
}

fn needs(
    distinct_bytes: u64,
    copied_bytes: u64,
    memory: &Memory,
    recipe: &Recipe,
) -> Vec<(&'static str, String)> {
    /// A prompt with a short state is about 100 tokens.
    const SHORT_BUCKET: usize = 640;
    let fitting = |need: Need| format!("{} ({})", text::size(need.minimum_bytes), need.mac());
    let together = memory
        .d3manager
        .map_or("D3Manager cannot load it".into(), |need| format!("{} for D3Manager", fitting(need)));
    let mut lines = vec![
        (
            "size",
            format!(
                "{} distinct, which `d3pack pull` downloads; {} as a plain copy",
                text::size(distinct_bytes),
                text::size(copied_bytes)
            ),
        ),
        ("memory", format!("estimated {} for d3run; {together}", fitting(memory.d3run))),
    ];
    if !recipe.layout.packs_prompts() && recipe.buckets.iter().all(|&bucket| bucket > SHORT_BUCKET) {
        lines.push((
            "tip",
            format!(
                "cost follows the bucket, so short prompts are faster with --buckets 256,640,{}",
                text::join(&recipe.buckets, ",")
            ),
        ));
    }
    lines
}
