//! A tuned bundle, derived from its base without converting again.

use d3pack_base::Result;
use d3pack_bundle::parent::{PARENT_CONFIG, PARENT_TENSORS};
use d3pack_bundle::{Contents, memory};
use d3pack_registry::format::{Entry, Tuning};
use d3pack_registry::layout;

use crate::inventory::Inventory;

/// `rows` are those of the tuning's questions, in turn.
pub fn derive(
    base: &Inventory,
    contents: &dyn Contents,
    name: &str,
    tuning: Tuning,
    rows: &[f32],
) -> Result<Inventory> {
    let mut config = base.rewritable_config(contents).map_err(|error| error.or_hint("upgrade d3pack"))?;
    config.model_name = name.into();
    config.d3pack.tuned = Some(tuning.questions());
    let own = &base.entry.memory;
    let footprints = own.by_graph().into_iter().map(|(graph, figures)| (graph, figures.measured)).collect();
    let mut entry = Entry {
        name: name.into(),
        memory: memory::estimate(&config, &footprints, own.upstream_minimum_bytes.map(|bytes| bytes >> 30)),
        // A tuned subset is no part of the bundle that its base was cut from.
        parent: None,
        tuning: Some(tuning),
        ..base.entry.clone()
    };
    entry.format_version = entry.earliest_format();
    let mut kept = entry.files.clone();
    kept.retain(|path, _| ![PARENT_CONFIG, PARENT_TENSORS].contains(&path.as_str()));
    let table = (!rows.is_empty())
        .then(|| (layout::TUNED, rows.iter().flat_map(|value| value.to_le_bytes()).collect()));
    base.derived(
        entry,
        kept,
        [(layout::CONFIG, config.to_file())].into_iter().chain(table).collect(),
        contents,
    )
}
