//! A d3 checkpoint's configs, tokenizer and tensors, with any adapter applied.
//! No code in a checkpoint is ever run, and no pickle read.

mod adapter;
mod added_tokens;
pub mod architecture;
mod assumptions;
mod bpe;
mod config;
mod decision;
mod folder;
mod identity;
mod lexicon;
mod low_rank;
mod manifest;
pub mod names;
mod outline;
mod processor;
mod shard;
mod tensor;
mod tokenizer;
mod tokenizer_class;
mod tokenizer_file;
mod wrappers;

pub use adapter::Adapter;
pub use config::Description;
pub use folder::Checkpoint;
pub use identity::model_sha256;
pub use low_rank::Factors;
pub use outline::Outline;
pub use shard::WeightFile;
pub use tensor::{LowRank, SourceTensor};
pub use tokenizer::EffectiveTokenizer;
pub use tokenizer_file::{Tokenizer, parse_tokenizer};
