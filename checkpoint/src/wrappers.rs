//! Where a module lies in the model, however the backbone was wrapped for training.

/// Segments that compiling, sharding and activation checkpointing put anywhere in a path.
const TRANSPARENT: [&str; 3] = ["_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"];
/// What holds the text model where its `norm` could not be that of some other part.
const HOLDERS: [&str; 3] = ["model", "module", "backbone"];
/// Heads of the text generator that d3 was trained from. `mtp` has layers of the backbone's shapes.
const LEFTOVERS: [&str; 2] = ["lm_head", "mtp"];

pub fn segments(path: &str) -> Vec<&str> {
    path.split('.').filter(|segment| !TRANSPARENT.contains(segment)).collect()
}

pub fn is_leftover(path: &str) -> bool {
    path.split('.').any(|segment| LEFTOVERS.contains(&segment))
}

/// The path as upstream's checkpoints spell it. None if it leads to no part of the model.
pub fn unwrapped(path: &str) -> Option<String> {
    let segments = segments(path);
    // The innermost counts, as a second save may put `language_model` before everything.
    let named = segments.iter().rposition(|part| ["language_model", "visual", "readout"].contains(part));
    let implied = |at: usize| match segments[at] {
        "layers" | "embed_tokens" => Some(("language_model.", at)),
        "norm" if segments[..at].iter().all(|holder| HOLDERS.contains(holder)) => {
            Some(("language_model.", at))
        }
        "blocks" | "merger" | "patch_embed" | "pos_embed" => Some(("visual.", at)),
        _ => None,
    };
    let (owner, at) = named.map(|at| ("", at)).or_else(|| (0..segments.len()).find_map(implied))?;
    (!is_leftover(path)).then(|| format!("{owner}{}", segments[at..].join(".")))
}
