//! The files of a checkpoint.

use std::path::Path;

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
/// Where earlier releases of Transformers save tokens. They count only if `tokenizer_config.json` lists none.
pub const ADDED_TOKENS: &str = "added_tokens.json";
pub const SPECIAL_TOKENS_MAP: &str = "special_tokens_map.json";
/// Where those save the processor's chat template.
pub const PROCESSOR_CHAT_TEMPLATE: &str = "chat_template.json";
pub const ADAPTER_CONFIG: &str = "adapter_config.json";

/// Every checkpoint has these, beside its weights.
pub const REQUIRED: [&str; 4] = [CONFIG, DECISION_CONFIG, TOKENIZER, TOKENIZER_CONFIG];
/// Copied into the bundle where the source has them.
pub const NOTICES: [&str; 2] = ["LICENSE", "NOTICE"];
/// Looked at where the source has them, and recorded only if they change the model.
pub const CONDITIONAL: [&str; 4] =
    [PROCESSOR_CONFIG, ADDED_TOKENS, SPECIAL_TOKENS_MAP, PROCESSOR_CHAT_TEMPLATE];
/// Read or recorded where the source has them.
pub const OPTIONAL: [&str; 7] =
    [INDEX, MANIFEST, CHAT_TEMPLATE, PREPROCESSOR_CONFIG, VIDEO_PREPROCESSOR_CONFIG, NOTICES[0], NOTICES[1]];

/// The advice for one that is damaged.
pub(crate) const RESTORE: &str = "restore the file from the model's repository, or correct it";

/// A dangling link counts, so that it is reported and not passed over.
pub(crate) fn is_there(folder: &Path, file: &str) -> bool {
    folder.join(file).symlink_metadata().is_ok()
}
