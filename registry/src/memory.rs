//! The memory that a bundle needs, estimated from its graphs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::layout::Graph;

/// Core ML and the host process. A 0.8B model of this family was reported with a 0.67 GB footprint beside its weights.
const OVERHEAD_BYTES: u64 = 700_000_000;

/// The memory sizes that Apple Silicon Macs are sold with, in GiB.
const MAC_SIZES: [u64; 13] = [8, 16, 18, 24, 32, 36, 48, 64, 96, 128, 192, 256, 512];

/// The entry's `memory`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Memory {
    /// Always true: no figure here was measured on a Mac.
    pub estimate: bool,
    /// With one graph loaded at a time, or all the parts of one that is split.
    pub d3run: Need,
    /// With every graph loaded at once, and no weights shared between them. Null if it cannot load the bundle.
    pub d3manager: Option<Need>,
    pub graphs: BTreeMap<String, GraphMemory>,
    /// The embeddings, the readout and the position table.
    pub host_tables_bytes: u64,
    pub overhead_bytes: u64,
    /// What upstream's router asks for, for a pinned member.
    pub upstream_minimum_bytes: Option<u64>,
}

/// The memory for one way of running.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Need {
    pub minimum_bytes: u64,
    /// The same on a device that widens the weights, as it loads them, to the type that their graph computes in.
    pub expanded_bytes: u64,
    /// The least memory of a Mac whose GPU may use `minimum_bytes`; null if none has enough.
    pub smallest_mac_gib: Option<u64>,
}

/// One graph's figures, and the need of running it alone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GraphMemory {
    #[serde(flatten)]
    pub measured: Footprint,
    #[serde(flatten)]
    pub alone: Need,
}

/// What is read off a graph.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Footprint {
    /// All constants.
    pub weight_bytes: u64,
    /// What widening them adds: for int8 its own bytes, and for int4 three times as many.
    pub int8_bytes: u64,
    /// The most bytes of tensors alive at once.
    pub peak_live_bytes: u64,
}

impl Memory {
    pub fn new(
        graphs: &BTreeMap<Graph, Footprint>,
        host_tables_bytes: u64,
        upstream_minimum_gib: Option<u64>,
        loads_in_d3manager: bool,
    ) -> Self {
        let need = |loaded: &[Footprint]| {
            let sum = |parts: &mut dyn Iterator<Item = u64>, start| parts.fold(start, u64::saturating_add);
            let fixed = host_tables_bytes.saturating_add(OVERHEAD_BYTES);
            let minimum_bytes =
                sum(&mut loaded.iter().flat_map(|graph| [graph.weight_bytes, graph.peak_live_bytes]), fixed);
            let expanded_bytes = sum(&mut loaded.iter().map(|graph| graph.int8_bytes), minimum_bytes);
            Need { minimum_bytes, expanded_bytes, smallest_mac_gib: smallest_mac(minimum_bytes) }
        };
        let all: Vec<_> = graphs.values().copied().collect();
        let mut wholes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        graphs.iter().for_each(|(graph, measured)| wholes.entry(graph.whole()).or_default().push(*measured));
        let graphs = graphs
            .iter()
            .map(|(graph, &measured)| (graph.to_string(), GraphMemory { measured, alone: need(&[measured]) }))
            .collect();
        let largest = |figure: fn(Need) -> u64| {
            wholes.values().map(|parts| figure(need(parts))).max().unwrap_or_default()
        };
        let minimum_bytes = largest(|need| need.minimum_bytes);
        Self {
            estimate: true,
            d3run: Need {
                minimum_bytes,
                expanded_bytes: largest(|need| need.expanded_bytes),
                smallest_mac_gib: smallest_mac(minimum_bytes),
            },
            d3manager: loads_in_d3manager.then(|| need(&all)),
            graphs,
            host_tables_bytes,
            overhead_bytes: OVERHEAD_BYTES,
            upstream_minimum_bytes: upstream_minimum_gib.map(|gib| gib << 30),
        }
    }

    /// The host that an app would use, and its need: `D3Manager`, if that can load the bundle there.
    pub fn in_an_app(&self, is_on_a_mac: bool) -> (&'static str, Need) {
        self.d3manager.filter(|_| is_on_a_mac).map_or(("d3run", self.d3run), |need| ("D3Manager", need))
    }

    /// The least memory for one graph alone, or for all the parts of one that is split.
    pub fn minimum_for(&self, whole: Graph) -> Option<u64> {
        let parts = self.by_graph().into_iter().filter(|(graph, _)| graph.whole() == whole);
        let fixed = self.host_tables_bytes.saturating_add(self.overhead_bytes);
        parts
            .map(|(_, part)| part.alone.minimum_bytes)
            .reduce(|sum, part| sum.saturating_add(part.saturating_sub(fixed)))
    }

    /// Each graph's figures: text first, smallest first.
    pub fn by_graph(&self) -> BTreeMap<Graph, GraphMemory> {
        self.graphs.iter().filter_map(|(name, figures)| Some((Graph::named(name)?, *figures))).collect()
    }
}

impl Footprint {
    /// `growth` is what a device adds by widening the weights.
    pub fn new(weight_bytes: u64, growth: u64, peak_live_bytes: u64) -> Self {
        Self { weight_bytes, int8_bytes: growth, peak_live_bytes }
    }

    /// What it takes when loaded, on a device that does or does not widen those.
    pub fn loaded_bytes(&self, is_expanded: bool) -> u64 {
        let expansion = if is_expanded { self.int8_bytes } else { 0 };
        self.weight_bytes.saturating_add(self.peak_live_bytes).saturating_add(expansion)
    }
}

impl Need {
    /// What tables call `expanded_bytes`.
    pub const EXPANDED: &str = "If weights are widened";

    /// The Mac that fits, in words.
    pub fn mac(&self) -> String {
        self.smallest_mac_gib.map_or("no Mac".into(), |gib| format!("{gib} GB Mac"))
    }
}

/// The part of a Mac's memory that Metal lets the GPU use: two thirds up to 32 GiB, three quarters above.
pub fn gpu_working_set(installed_bytes: u64) -> u64 {
    if installed_bytes <= 32 << 30 { installed_bytes / 3 * 2 } else { installed_bytes / 4 * 3 }
}

fn smallest_mac(bytes: u64) -> Option<u64> {
    MAC_SIZES.into_iter().find(|gib| gpu_working_set(gib << 30) >= bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_graph_at_a_time_needs_the_largest_and_all_at_once_the_sum() {
        const GB: u64 = 1_000_000_000;
        let text = Footprint { weight_bytes: 4 * GB, int8_bytes: 3 * GB, peak_live_bytes: GB };
        let vision = Footprint { weight_bytes: 2 * GB, int8_bytes: 0, peak_live_bytes: 4 * GB };
        let graphs = [(Graph::Text(64), text), (Graph::Vision(64), vision)].into();
        let memory = Memory::new(&graphs, 300_000_000, Some(4), true);
        let figures = |need: Need| (need.minimum_bytes, need.expanded_bytes, need.smallest_mac_gib);
        assert_eq!(figures(memory.d3run), (7 * GB, 9 * GB, Some(16)));
        // Metal reports 10.67 GiB on a 16 GB Mac, which is under 12 GB.
        assert_eq!(figures(memory.d3manager.unwrap()), (12 * GB, 15 * GB, Some(18)));
        assert_eq!(memory.upstream_minimum_bytes, Some(4_294_967_296));
    }

    #[test]
    fn the_parts_of_one_bucket_count_together() {
        let part = |tokens: usize, part| {
            let footprint = Footprint { weight_bytes: 1000, int8_bytes: 900, peak_live_bytes: tokens as u64 };
            (Graph::TextPart { tokens, part, parts: 2 }, footprint)
        };
        let memory =
            Memory::new(&[part(64, 1), part(64, 2), part(128, 1), part(128, 2)].into(), 0, None, false);
        assert_eq!(memory.d3run.minimum_bytes - memory.overhead_bytes, 2256);
        assert_eq!(memory.graphs["d3_E128_part2of2"].alone.minimum_bytes - memory.overhead_bytes, 1128);
        let needs =
            [64, 192].map(|tokens| Some(memory.minimum_for(Graph::Text(tokens))? - memory.overhead_bytes));
        assert_eq!(needs, [Some(2128), None]);
    }
}
