//! What one conversion is asked for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use d3pack_base::{Result, files, text};
use d3pack_converter::calibration::Requests;
use d3pack_packager::destination::Destinations;
use d3pack_packager::staging::Staging;
use d3pack_registry::device::Device;
use d3pack_registry::format::Recipe;
use d3pack_verify::Options;

use super::adapted;
use crate::source::Origin;

/// What to convert, and how.
pub struct Arguments {
    pub origin: Origin,
    /// The folder of a PEFT LoRA adapter to merge.
    pub adapter: Option<PathBuf>,
    pub recipe: Recipe,
    /// Those of the recipe's calibration.
    pub calibration: Option<Arc<Requests>>,
    /// Also keep in fp16 the projections that a search finds to be needed for the tolerance.
    pub search_fp16: bool,
    /// What the bundle must fit.
    pub device: Option<Device>,
    /// Replaces the model's own name.
    pub name: Option<String>,
    /// The bundle's folder; by default, one in `parent` that is named after the model.
    pub out: Option<PathBuf>,
    pub parent: PathBuf,
    /// Replace a bundle that is already there.
    pub force: bool,
    pub check: Options<'static>,
    /// Keep a bundle that fails its checks, as `<out>.failed`.
    pub keep_failed: bool,
    /// The `d3run` to bundle for each target triple.
    pub runtimes: BTreeMap<String, PathBuf>,
    /// An index to add the bundle to, once it has passed its checks.
    pub registry: Option<PathBuf>,
    /// All that the command reads and writes, but for the bundles.
    pub destinations: Destinations,
}

/// Where a bundle that was meant for `out` is kept if it fails its checks.
pub fn failed_destination(out: &Path) -> PathBuf {
    let mut failed = files::resolved(out);
    failed.as_mut_os_string().push(".failed");
    failed
}

impl Arguments {
    /// Where the bundle of a model with this name goes. A name from a manifest cannot lead out of `parent`.
    pub fn destination(&self, name: &str) -> PathBuf {
        self.out.clone().unwrap_or_else(|| self.parent.join(text::file_name(name)))
    }

    /// Refuses outputs that cannot be written or would destroy something. `out` is the bundle's folder, once known.
    pub fn check_outputs(&self, out: Option<&Path>) -> Result<()> {
        let failed = out.filter(|_| self.keep_failed).map(failed_destination);
        failed.iter().try_for_each(|failed| Staging::check_destination(failed, true))?;
        self.destinations.clone().bundle(out, self.force).bundle(failed, true).check()
    }

    /// The bundle's name, given the source's. An adapted model is named after its adapter's folder too.
    pub fn name_for(&self, source: &str) -> Result<String> {
        let Some(folder) = &self.adapter else { return Ok(self.name.as_deref().unwrap_or(source).into()) };
        let name = self.name.clone().unwrap_or_else(|| adapted::default_name(source, folder));
        adapted::refuse_stock_name(&name).map(|()| name)
    }
}
