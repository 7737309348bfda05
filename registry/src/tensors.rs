//! The tensors that have a name of their own, and the files that graphs share.

use crate::BundleConfig;
use crate::layout::Graph;

/// A package's weight files: that of the base, and that of any unmerged adapter.
pub const WEIGHT_FILES: [&str; 2] = ["weight.bin", "weight_1.bin"];
/// Where they lie in it.
pub const WEIGHTS_FOLDER: &str = "Data/com.apple.CoreML/weights/";

/// The name given to the only tensor of `readout.safetensors`.
pub const READOUT: &str = "readout.weight";
pub const EMBEDDINGS: &str = "language_model.embed_tokens.weight";
/// The vision tower's position table.
pub const POSITION_ROWS: &str = "visual.pos_embed.weight";

/// The names under which an unmerged adapter's A and B for this weight are stored.
pub fn factors_of(weight: &str) -> [String; 2] {
    ["A", "B"].map(|factor| format!("{}.lora_{factor}.weight", weight.trim_end_matches(".weight")))
}

/// The layer or the tower's block that a tensor belongs to.
pub fn layer_of(name: &str) -> Option<usize> {
    name.split('.').find_map(|part| part.parse().ok())
}

/// The patterns of the [`WEIGHT_FILES`] that `graph` shares with the graphs that differ from it only in size.
pub fn weights_of(graph: Graph) -> [String; 2] {
    WEIGHT_FILES.map(|file| format!("{}.mlpackage/{WEIGHTS_FOLDER}{file}", graph.name_with('*')))
}

/// Whether the file at this path in a bundle is one of a package's [`WEIGHT_FILES`].
pub fn is_weight_file(path: &str) -> bool {
    let file = path.split_once('/').and_then(|(_, rest)| rest.strip_prefix(WEIGHTS_FOLDER));
    file.is_some_and(|file| WEIGHT_FILES.contains(&file))
}

/// The real paths that `file` stands for in a bundle with these graphs.
pub fn paths_of(file: &str, graphs: impl Iterator<Item = Graph>) -> Vec<String> {
    if !file.contains('*') {
        return vec![file.to_owned()];
    }
    let sharing = graphs.filter(|&graph| weights_of(graph).iter().any(|own| own == file));
    sharing.map(|graph| file.replace('*', &graph.size().to_string())).collect()
}

impl BundleConfig {
    /// Those of [`weights_of`] that the graph has.
    pub fn weight_files(&self, graph: Graph) -> impl Iterator<Item = String> + use<> {
        let holds = |name: &String| match (graph, name.starts_with("visual.")) {
            (Graph::Vision(_), is_in_tower) => is_in_tower,
            (text, is_in_tower) => {
                !is_in_tower && layer_of(name).is_some_and(|own| self.layers_of(text).contains(&own))
            }
        };
        weights_of(graph).into_iter().take(1 + usize::from(self.d3pack.unmerged.keys().any(holds)))
    }
}
