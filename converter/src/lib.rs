//! Plans a conversion, streams the weights and builds the graphs.

mod encode;
mod graphs;
mod parts;
mod plan;
pub mod python;
pub mod recipe;
mod stream;

pub use graphs::GraphBuilder;
pub use plan::{Plan, TensorFile};
