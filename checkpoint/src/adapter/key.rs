//! What the name of an adapter's tensor says, however the backbone was wrapped for training.

use crate::wrappers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// New values for the whole tensor, as `modules_to_save` and `bias` give.
    Whole,
    A,
    B,
    EmbeddingA,
    EmbeddingB,
}

#[derive(Debug)]
pub struct Key {
    /// The path in the model that PEFT wrapped, which its patterns are matched against.
    pub module: String,
    parameter: String,
    pub part: Part,
}

impl Key {
    pub fn parse(name: &str) -> Self {
        let segments = wrappers::segments(name.strip_prefix("base_model.model.").unwrap_or(name));
        let (module, parameter, part) = match &segments[..] {
            [module @ .., "lora_A", "weight"] => (module, "weight", Part::A),
            [module @ .., "lora_B", "weight"] => (module, "weight", Part::B),
            [module @ .., "lora_embedding_A"] => (module, "weight", Part::EmbeddingA),
            [module @ .., "lora_embedding_B"] => (module, "weight", Part::EmbeddingB),
            [module @ .., "base_layer", parameter] | [module @ .., parameter] => {
                (module, *parameter, Part::Whole)
            }
            [] => (&[][..], "", Part::Whole),
        };
        Self { module: module.join("."), parameter: parameter.into(), part }
    }

    /// The name that a checkpoint would have for the tensor. None if the path leads to no part of the model.
    pub fn target(&self) -> Option<String> {
        Some(format!("{}.{}", wrappers::unwrapped(&self.module)?, self.parameter))
    }

    /// Whether this is the weight of a module that PEFT was told to save whole.
    pub fn is_saved_module(&self, modules_to_save: &[String]) -> bool {
        (self.part, self.parameter.as_str()) == (Part::Whole, "weight")
            && modules_to_save.iter().any(|saved| self.module.ends_with(saved))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(path: &str) -> Option<String> {
        Key::parse(&format!("base_model.model.{path}")).target()
    }

    #[test]
    fn wrappers_are_seen_through() {
        for path in [
            "module._orig_mod.encoder.language_model.layers.3._checkpoint_wrapped_module.mlp.up_proj.lora_B.weight",
            "model.layers.3.mlp.up_proj.base_layer.weight",
        ] {
            assert_eq!(target(path).unwrap(), "language_model.layers.3.mlp.up_proj.weight");
        }
        assert_eq!(target("merger.norm.bias").unwrap(), "visual.merger.norm.bias");
        assert_eq!(target("model.norm.weight").unwrap(), "language_model.norm.weight");
    }

    #[test]
    fn other_parts_are_not_taken_for_the_backbone() {
        for path in ["mtp.layers.0.mlp.up_proj.lora_A.weight", "head.norm.weight", "lm_head.weight", ""] {
            assert_eq!(target(path), None, "{path}");
        }
    }
}
