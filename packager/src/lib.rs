//! A bundle on disk: assembling it, hashing it, and proving that it answers like its source.

pub mod card;
pub mod disk;
pub mod memory;
pub mod parity;
pub mod staging;
pub mod verify;
mod writer;

pub use writer::BundleWriter;
