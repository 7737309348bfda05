//! Reading memory figures off graphs.

use std::collections::BTreeMap;

use d3pack_mil::{Data, Graph, TensorType, proto};
use d3pack_registry::memory::Footprint;
use d3pack_registry::{BundleConfig, Memory, layout};

/// The figures of each graph of a bundle.
pub type Footprints = BTreeMap<layout::Graph, Footprint>;

/// The figures of one graph.
pub fn footprint(graph: &Graph) -> Footprint {
    let weights = || {
        graph
            .vars
            .iter()
            .filter(|var| matches!(var.data, Some(Data::Blob { .. })))
            .filter_map(|var| var.kind.as_ref())
    };
    // A graph computes in the type of its inputs.
    let computed =
        graph.inputs.first().and_then(|&id| graph.vars[id].kind.as_ref()).map(|kind| kind.data_type);
    let growth = |kind: &TensorType| {
        let widened = TensorType::new(computed.unwrap_or(kind.data_type), &kind.shape[..]);
        widened.bytes().saturating_sub(kind.bytes())
    };
    let sum = |figure: &dyn Fn(&TensorType) -> u64| weights().map(figure).fold(0, u64::saturating_add);
    Footprint::new(sum(&TensorType::bytes), sum(&growth), graph.peak_live_bytes())
}

/// The figures of a model that has one function.
pub fn footprint_of_model(model: &proto::Model) -> Footprint {
    let function = model.program.as_ref().and_then(|program| program.functions.values().next());
    footprint(&function.map(Graph::of_function).unwrap_or_default())
}

/// The entry's estimate for a bundle with this config and these graphs.
pub fn estimate(config: &BundleConfig, footprints: &Footprints, upstream_minimum_gib: Option<u64>) -> Memory {
    let loads_in_d3manager = config.suits_d3manager() && !config.vision_buckets.is_empty();
    Memory::new(
        footprints,
        config.tables().into_iter().map(|(_, bytes)| bytes).sum(),
        upstream_minimum_gib,
        loads_in_d3manager,
    )
}
