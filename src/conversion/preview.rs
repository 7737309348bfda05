//! `d3pack convert --dry-run`: the plan, with no weight downloaded and no bundle written.

use d3pack_base::{Progress, Result, files};
use d3pack_bundle::memory;
use d3pack_converter::calibration;
use d3pack_graphs::GraphBuilder;
use d3pack_mil::Graph;
use d3pack_mil::check::unproven_length;
use d3pack_packager::BundleWriter;
use d3pack_registry::format::Recipe;
use d3pack_registry::{HubLocation, Memory};
use serde::Serialize;

use super::plan::ConversionPlan;
use super::{fit, model_files, room};
use crate::source::Origin;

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

/// Builds the plan's graphs in memory, for their sizes.
pub fn preview(plan: &ConversionPlan, progress: &dyn Progress) -> Result<Preview> {
    let model = &plan.model;
    let writer = BundleWriter::hashing_only();
    let builder = GraphBuilder::prepare(progress)?.caching();
    fit::require(plan, &builder, progress)?;
    progress.begin("Building the graphs", 0);
    let footprints = model_files::write_graphs(model, &builder, &writer, progress)?;
    progress.end();
    let graph_bytes: u64 = writer.records().values().map(|record| record.bytes).sum();
    let small = graph_bytes + files::json_bytes(&model.tensor_map()).len() as u64 + plan.host_bytes;
    let mut warnings = plan.cautions();
    // An adapter adds three operations beside each of its weights. A conversion's own check says the same.
    for graph in model.config.graphs().filter(|_| model.recipe.unmerged) {
        let functions =
            builder.build(model, graph)?.program.into_iter().flat_map(|program| program.functions);
        let found = functions.filter_map(|(_, function)| unproven_length(&Graph::of_function(&function)));
        warnings.extend(found.map(|warning| format!("{}: {warning}", graph.package())));
    }
    if plan.arguments.search_fp16 {
        warnings.push("`--keep-fp16 auto` needs the weights, so these figures are for keeping none".into());
    }
    let upstream_minimum = match plan.arguments.origin {
        Origin::Pinned(member) => Some(member.upstream_minimum_gib),
        _ => None,
    };
    let (repo, revision) = plan.location.clone().map(|at| (at.repo, at.revision)).unzip();
    Ok(Preview {
        name: model.config.model_name.clone(),
        repo,
        revision,
        location: plan.location.clone(),
        adapter: plan.adapter.as_ref().map(|adapter| adapter.folder().display().to_string()),
        adapted_tensors: plan.targets.len(),
        recipe: model.recipe.clone(),
        out: plan.out.display().to_string(),
        download_bytes: plan.download_bytes,
        distinct_bytes: small + model.files.iter().map(|file| file.bytes).sum::<u64>(),
        copied_bytes: small
            + model.files.iter().map(|file| file.bytes * file.paths.len() as u64).sum::<u64>(),
        compiled_bytes: room::compiled_bytes(&plan.arguments.check, model),
        scratch_bytes: calibration::scratch_bytes(model),
        memory: memory::estimate(&model.config, &footprints, upstream_minimum),
        warnings,
    })
}
