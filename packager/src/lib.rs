//! A bundle on disk: writing it, its card, archives, signatures and subsets.

pub mod archive;
pub mod card;
pub mod destination;
pub mod disk;
pub mod executable;
pub mod install;
pub mod inventory;
pub mod keys;
mod lenders;
pub mod own_files;
pub mod served;
pub mod signature;
pub mod staging;
pub mod subset;
pub mod tuned;
mod writer;

pub use writer::BundleWriter;
