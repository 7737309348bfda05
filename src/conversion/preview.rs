//! `d3pack convert --dry-run`: the plan, with no weight downloaded and no bundle written.

use std::path::PathBuf;

use d3pack_base::{Progress, Result, files};
use d3pack_bundle::memory;
use d3pack_checkpoint::{Description, names};
use d3pack_converter::{Plan, calibration};
use d3pack_graphs::GraphBuilder;
use d3pack_hub::{Hub, Settings};
use d3pack_packager::BundleWriter;
use d3pack_registry::format::Recipe;
use d3pack_registry::{Family, HubLocation, Member, Memory};
use serde::Serialize;

use super::{Conversion, adapted, model_files, room};
use crate::source::{Origin, pinned_location};

/// What a conversion would fetch and write.
#[derive(Clone, Debug, Serialize)]
pub struct Preview {
    pub name: String,
    pub repo: Option<String>,
    pub revision: Option<String>,
    /// The same with any sub-folder.
    #[serde(skip)]
    pub location: Option<HubLocation>,
    /// The adapter's folder.
    pub adapter: Option<String>,
    /// The tensors that it changes.
    pub adapted_tensors: usize,
    pub recipe: Recipe,
    pub out: String,
    /// What is not in the Hub's cache yet.
    pub download_bytes: u64,
    /// The bundle on disk, where identical files are hard links.
    pub distinct_bytes: u64,
    /// A plain copy of it.
    pub copied_bytes: u64,
    /// Core ML's compiled copies, where the check will run on it.
    pub compiled_bytes: u64,
    /// What calibration keeps in d3pack's cache while it runs.
    pub scratch_bytes: u64,
    pub memory: Memory,
    pub warnings: Vec<String>,
}

/// Plans `conversion` and builds its graphs in memory. A pinned member needs no network for that.
pub fn preview(conversion: &Conversion, progress: &dyn Progress) -> Result<Preview> {
    let adapter = conversion.open_adapter(progress)?;
    let (config, place, download_bytes, tokenizer_bytes, upstream_minimum) = match conversion.origin {
        Origin::Pinned(member) => {
            let tokenizer = member.files.get(names::TOKENIZER).and_then(|file| file.bytes);
            let place = pinned_location(member);
            let mut config = Description::of_member(Family::pinned(), member)?.config;
            config.model_name = conversion.name_for(&config.model_name)?;
            (config, Some(place), uncached_bytes(member), tokenizer, Some(member.upstream_minimum_gib))
        }
        _ => {
            let source = conversion.resolve(adapter.as_deref(), progress)?;
            let tokenizer =
                source.outline.folder.join(names::TOKENIZER).metadata().ok().map(|file| file.len());
            (
                source.outline.description.config.clone(),
                source.location(),
                source.bytes_to_download()?,
                tokenizer,
                None,
            )
        }
    };
    let targets = adapter.as_ref().map(|adapter| adapter.targets(&config)).transpose()?.unwrap_or_default();
    let plan = Plan::new(&config, &conversion.recipe)?;
    let writer = BundleWriter::hashing_only();
    let builder = GraphBuilder::prepare(progress)?;
    progress.begin("Building the graphs", 0);
    let footprints = model_files::write_graphs(&plan, &builder, &writer, progress)?;
    progress.end();
    let small = writer.records().values().map(|record| record.bytes).sum::<u64>()
        + tokenizer_bytes.unwrap_or_default()
        + files::json_bytes(&plan.tensor_map()).len() as u64
        + conversion.runtime_bytes()?;
    let (out, (repo, revision)): (PathBuf, (Option<String>, _)) =
        (conversion.destination(&config.model_name), place.clone().map(|at| (at.repo, at.revision)).unzip());
    let cautions = |adapter| adapted::cautions(adapter, &targets, repo.as_deref(), &plan);
    let mut warnings = adapter.as_deref().map(cautions).unwrap_or_default();
    warnings.extend(plan.caution());
    if conversion.search_fp16 {
        warnings.push("`--keep-fp16 auto` needs the weights, so these figures are for keeping none".into());
    }
    Ok(Preview {
        warnings,
        location: place,
        scratch_bytes: calibration::scratch_bytes(&plan),
        compiled_bytes: room::compiled_bytes(conversion, &plan),
        adapter: adapter.map(|adapter| adapter.folder().display().to_string()),
        adapted_tensors: targets.len(),
        name: config.model_name,
        repo,
        revision,
        out: out.display().to_string(),
        download_bytes,
        distinct_bytes: small + plan.files.iter().map(|file| file.bytes).sum::<u64>(),
        copied_bytes: small + plan.files.iter().map(|file| file.bytes * file.paths.len() as u64).sum::<u64>(),
        memory: memory::estimate(&plan.config, &footprints, upstream_minimum),
        recipe: plan.recipe,
    })
}

fn uncached_bytes(member: &Member) -> u64 {
    let cached = || {
        let settings = Settings { offline: true, ..Settings::from_env().ok()? };
        let snapshot = Hub::new(settings).ok()?.snapshot(&member.repo, &member.revision).ok()?;
        let files = member.files.keys().filter_map(|name| snapshot.file(name).ok()?);
        Some(files.map(|file| file.bytes.saturating_sub(snapshot.missing_bytes(&file))).sum())
    };
    member.download_bytes().saturating_sub(cached().unwrap_or(0))
}
