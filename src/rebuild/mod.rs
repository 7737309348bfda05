//! The commands that trace a bundle to its source, and look after the machine.

mod cache;
mod doctor;
mod executable;
mod outdated;
mod place;
mod rebuilt;
mod recorded;
mod reproduce;
mod streamed;
mod target;

pub use cache::{Cached, Caches, Part, caches, clear_caches};
pub use doctor::{Diagnosis, doctor};
pub use executable::check_runtime;
pub use outdated::{Standing, State, outdated};
pub use reproduce::{Difference, Reproduction, Sourcing, reproduce};
pub use target::{Subject, label, subjects};
