//! The commands that look into a bundle.

pub mod html;
