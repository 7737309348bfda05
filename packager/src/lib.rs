//! A bundle on disk: writing it, its card, archives, signatures and subsets.

pub mod archive;
pub mod card;
pub mod destination;
pub mod disk;
pub mod executable;
pub mod install;
pub mod inventory;
pub mod keys;
pub mod own_files;
pub mod served;
pub mod signature;
pub mod staging;
pub mod subset;
mod writer;

pub use writer::BundleWriter;
