//! The d3 family table and the JSON formats of a bundle.

pub mod bundle_config;
pub mod entry;
pub mod family;
pub mod layout;
pub mod memory;
pub mod tensors;

pub use bundle_config::BundleConfig;
pub use entry::Entry;
pub use family::{Family, Member};
pub use memory::Memory;
pub use tensors::TensorMap;
