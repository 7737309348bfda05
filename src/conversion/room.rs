//! Whether a conversion has somewhere to go.

use std::path::Path;

use d3pack_base::{Result, files, text};
use d3pack_converter::Plan;
use d3pack_converter::calibration::scratch_bytes;
use d3pack_packager::disk;
use d3pack_packager::staging::Staging;
use d3pack_registry::format::{Recipe, Weights};
use d3pack_verify::{Options, parity};

use super::plan::ConversionPlan;

/// Refuses, before any long work, an output that is taken or that the disks have no room for.
pub fn check(plan: &ConversionPlan, source_folder: &Path) -> Result<()> {
    /// Graphs are not built yet. One of 4096 tokens takes about this much for each of its layers.
    const GRAPH_BYTES_PER_LAYER: usize = 100 << 10;
    let ConversionPlan { arguments, model, out, .. } = plan;
    arguments.check_outputs(Some(out))?;
    Staging::check_destination(out, arguments.force)?;
    Staging::clear_leftovers(out);
    // A search may end by keeping every projection.
    let weights = if arguments.search_fp16 { Weights::Fp16 } else { model.recipe.weights };
    let largest = Plan::new(&model.config, &Recipe { weights, ..model.recipe.clone() })?;
    let layers: usize = largest.config.graphs().map(|graph| largest.config.layers_of(graph).len()).sum();
    let tensors: u64 = largest.files.iter().map(|file| file.bytes).sum();
    let bundle = tensors + (layers * GRAPH_BYTES_PER_LAYER) as u64 + plan.host_bytes;
    let mut own = vec![(out.as_path(), bundle), (source_folder, plan.download_bytes)];
    let scratch = scratch_bytes(model);
    let cache = (scratch > 0).then(files::cache_dir).transpose()?;
    own.extend(cache.as_deref().map(|cache| (cache, scratch)));
    disk::require(&own)?;
    let compiled = compiled_bytes(&arguments.check, &largest);
    if compiled == 0 {
        return Ok(());
    }
    disk::require(&[&own[..], &[(&files::cache_dir()?, compiled)]].concat()).map_err(|error| {
        error.with_hint(format!(
            "{} of that is for Core ML's compiled copies: D3PACK_CACHE moves them, and `--skip-device` needs none",
            text::size(compiled)
        ))
    })
}

/// The room that the device check takes in d3pack's cache.
pub fn compiled_bytes(check: &Options, plan: &Plan) -> u64 {
    let compiled = |_| parity::compiled_bytes(&plan.config, check.level, |graph| plan.weight_bytes(graph));
    check.device_host.as_ref().map_or(0, compiled)
}
