//! Plans a conversion, and calibrates and streams the weights.

pub mod calibration;
mod encode;
mod parts;
mod plan;
pub mod recipe;
mod stream;
mod survival;

pub use plan::{Plan, TensorFile};
pub use survival::survival;
