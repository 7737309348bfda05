//! Threaded SIMD matrix products and element-wise loops.
//!
//! Shapes that do not fit together are the caller's bug and panic; check untrusted shapes first.

pub mod activation;
mod matrix;
mod product;
pub mod quantise;
mod rounding;
pub mod rows;
mod simd;
mod stored;
mod transpose;

pub use matrix::{Matrix, MatrixMut};
pub use product::{QuantisedRows, Right, Update, matmul, matmul_int16};
pub use rounding::Rounding;
pub use simd::Simd;
#[doc(hidden)]
pub use simd::run_vectorised;
pub use stored::{Float, NIBBLE_BLOCK, Stored};
pub use transpose::transpose;
