//! The d3 family table and the JSON formats of a bundle.

pub mod bundle_config;
pub mod layout;

pub use bundle_config::BundleConfig;
