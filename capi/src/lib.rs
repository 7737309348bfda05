//! The C interface. `include/d3.h` is generated from it, and says who owns what.

// These names are C's.
#![allow(non_camel_case_types)]
// Every function has one contract, at the top of the header: its pointers are valid, or null where it says so.
#![allow(clippy::missing_safety_doc)]

mod cancellation;
mod error;
mod install;
mod model;
mod picture;
mod text;
