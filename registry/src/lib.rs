//! The d3 family table and the JSON formats of a bundle. The formats are stable; these types are d3pack's own parts.

pub mod bundle_config;
pub mod decision;
pub mod device;
pub mod family;
pub mod format;
mod graph_spec;
pub mod layout;
mod location;
pub mod memory;
#[cfg(test)]
mod schemas;
pub mod tensors;
pub mod text_graph;
pub mod tuned;
mod validation;

pub use bundle_config::BundleConfig;
pub use family::{Family, Member};
pub use graph_spec::{GraphSpec, Input};
pub use location::HubLocation;
pub use memory::Memory;
