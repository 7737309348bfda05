//! Whether a conversion has somewhere to go.

use std::path::Path;

use d3pack_base::{Result, files, text};
use d3pack_checkpoint::names;
use d3pack_converter::Plan;
use d3pack_converter::calibration::scratch_bytes;
use d3pack_packager::disk;
use d3pack_packager::staging::Staging;
use d3pack_registry::format::{Recipe, Weights};
use d3pack_verify::parity;

use super::Conversion;
use crate::source::Source;

/// Refuses, before any long work, an output that is taken or that the disks have no room for.
pub fn check(conversion: &Conversion, source: &Source, out: &Path) -> Result<()> {
    /// Graphs are not built yet. One of 4096 tokens takes about this much for each of its layers.
    const GRAPH_BYTES_PER_LAYER: usize = 100 << 10;
    Staging::check_destination(out, conversion.force)?;
    Staging::clear_leftovers(out);
    // A search may end by keeping every projection.
    let weights = if conversion.search_fp16 { Weights::Fp16 } else { conversion.recipe.weights };
    let plan =
        Plan::new(&source.outline.description.config, &Recipe { weights, ..conversion.recipe.clone() })?;
    let layers: usize = plan.config.graphs().map(|graph| plan.config.layers_of(graph).len()).sum();
    let graphs = layers * GRAPH_BYTES_PER_LAYER;
    let tokenizer = source.outline.folder.join(names::TOKENIZER).metadata().map_or(0, |file| file.len());
    let tensors: u64 = plan.files.iter().map(|file| file.bytes).sum();
    let bundle = tensors + graphs as u64 + tokenizer + conversion.runtime_bytes()?;
    let mut own = vec![(out, bundle), (&source.outline.folder, source.bytes_to_download()?)];
    let scratch = scratch_bytes(&Plan::new(&source.outline.description.config, &conversion.recipe)?);
    let cache = (scratch > 0).then(files::cache_dir).transpose()?;
    own.extend(cache.as_deref().map(|cache| (cache, scratch)));
    disk::require(&own)?;
    let compiled = compiled_bytes(conversion, &plan);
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
pub fn compiled_bytes(conversion: &Conversion, plan: &Plan) -> u64 {
    let compiled =
        |_| parity::compiled_bytes(&plan.config, conversion.check.level, |graph| plan.weight_bytes(graph));
    conversion.check.device_host.as_ref().map_or(0, compiled)
}
