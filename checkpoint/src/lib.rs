//! A d3 checkpoint's configs, tokenizer and tensors, with any adapter applied.
//! No code in a checkpoint is ever run, and no pickle read.

mod adapter;
pub mod architecture;
mod config;
mod decision;
mod folder;
mod identity;
mod low_rank;
mod manifest;
pub mod names;
mod shard;
mod tokenizer;
mod tokenizer_file;

pub use adapter::Adapter;
pub use config::Description;
pub use folder::{Checkpoint, Outline};
pub use identity::model_sha256;
pub use low_rank::{Factors, LowRank};
pub use shard::{SourceTensor, WeightFile};
pub use tokenizer::{EffectiveTokenizer, SPLIT_PATTERN};
pub use tokenizer_file::parse_tokenizer;
