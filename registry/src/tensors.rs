//! The tensors that have a name of their own, and the files that graphs share.

use crate::layout::Graph;

/// Stands for the weight file of any vision graph, which is the same in all of them.
pub const VISION_WEIGHTS: &str = "vision_P*.mlpackage/Data/com.apple.CoreML/weights/weight.bin";

/// The name given to the only tensor of `readout.safetensors`.
pub const READOUT: &str = "readout.weight";
pub const EMBEDDINGS: &str = "language_model.embed_tokens.weight";
/// The vision tower's position table.
pub const POSITION_ROWS: &str = "visual.pos_embed.weight";

/// The weight file pattern that `graph` shares with the graphs that differ from it only in size.
pub fn weights_of(graph: Graph) -> String {
    format!("{}.mlpackage/Data/com.apple.CoreML/weights/weight.bin", graph.name_with('*'))
}

/// The real paths that `file` stands for in a bundle with these graphs.
pub fn paths_of(file: &str, graphs: impl Iterator<Item = Graph>) -> Vec<String> {
    if !file.contains('*') {
        return vec![file.to_owned()];
    }
    let sharing = graphs.filter(|&graph| weights_of(graph) == file);
    sharing.map(|graph| file.replace('*', &graph.size().to_string())).collect()
}
