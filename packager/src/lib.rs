//! A bundle on disk: assembling it, hashing it, and proving that it answers like its source.

pub mod archive;
pub mod card;
pub mod disk;
pub mod install;
pub mod inventory;
pub mod memory;
pub mod parity;
pub mod signature;
pub mod staging;
pub mod subset;
pub mod verify;
mod writer;

pub use writer::BundleWriter;
