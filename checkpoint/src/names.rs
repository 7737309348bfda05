//! The files of a checkpoint.

pub const CONFIG: &str = "config.json";
pub const DECISION_CONFIG: &str = "decision_config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const READOUT: &str = "readout.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";
/// The backbone, where there is no index.
pub const SINGLE_SHARD: &str = "model.safetensors";
pub const MANIFEST: &str = "MODEL_MANIFEST.json";
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub const PREPROCESSOR_CONFIG: &str = "preprocessor_config.json";
pub const VIDEO_PREPROCESSOR_CONFIG: &str = "video_preprocessor_config.json";
/// Where Transformers 5 saves both of those. It is read, and recorded, only if it holds either.
pub const PROCESSOR_CONFIG: &str = "processor_config.json";
pub const ADAPTER_CONFIG: &str = "adapter_config.json";

/// Every checkpoint has these, beside its weights.
pub const REQUIRED: [&str; 4] = [CONFIG, DECISION_CONFIG, TOKENIZER, TOKENIZER_CONFIG];
/// Copied into the bundle where the source has them.
pub const NOTICES: [&str; 2] = ["LICENSE", "NOTICE"];
/// Read or recorded where the source has them.
pub const OPTIONAL: [&str; 7] =
    [INDEX, MANIFEST, CHAT_TEMPLATE, PREPROCESSOR_CONFIG, VIDEO_PREPROCESSOR_CONFIG, NOTICES[0], NOTICES[1]];
