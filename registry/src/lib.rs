//! The d3 family table and the JSON formats of a bundle.

mod adapter;
pub mod bundle_config;
pub mod decision;
pub mod entry;
pub mod family;
mod index;
pub mod layout;
mod location;
pub mod memory;
#[cfg(test)]
mod schemas;
pub mod tensors;
pub mod text_graph;

pub use bundle_config::BundleConfig;
pub use entry::{Entry, Parent};
pub use family::{Family, Member};
pub use index::{Index, IndexItem, Publication};
pub use location::HubLocation;
pub use memory::Memory;
pub use tensors::TensorMap;
