//! The d3 family table and the JSON formats of a bundle.

pub mod bundle_config;
pub mod decision;
pub mod family;
#[doc(hidden)]
pub mod format;
mod graph_spec;
pub mod layout;
mod location;
pub mod memory;
mod release_1;
#[cfg(test)]
mod schemas;
mod tensor_names;
pub mod text_graph;

pub use bundle_config::BundleConfig;
pub use family::{Family, Member};
pub use format::{Parent, Publication};
#[doc(hidden)]
pub use graph_spec::{GraphSpec, Input};
pub use location::HubLocation;
pub use memory::Memory;
pub use release_1::entry::{self, Entry};
pub use release_1::index::{Index, IndexItem};
pub use release_1::tensors::{self, TensorMap};
