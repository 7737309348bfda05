//! The commands that look into a bundle.

mod destination;
pub mod eval;
pub mod html;
pub mod inspect;
