//! Reads, writes, checks and executes Core ML packages. It knows MIL, and nothing about d3.

pub mod blob;
pub mod check;
mod execute;
mod graph;
mod limits;
mod liveness;
pub mod manifest;
mod model;
mod op;
mod package;
pub mod proto;
mod stages;
mod types;

pub use d3pack_kernels::Rounding;
pub use execute::{Executor, Input, Observer, Shortcuts};
pub use graph::{Data, Graph, Node, Var, VarId};
pub use model::{decode_model, encode_model, model_from_function};
pub use package::Package;
pub use types::{DataType, TensorType};
