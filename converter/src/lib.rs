//! Plans a conversion, streams the weights and builds the graphs.

mod encode;
mod graphs;
mod parts;
mod plan;
pub mod python;
pub mod recipe;
mod stream;
mod survival;

pub use graphs::GraphBuilder;
pub use plan::{Plan, TensorFile};
pub use survival::survival;
