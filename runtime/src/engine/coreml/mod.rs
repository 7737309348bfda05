//! Runs a bundle's graphs through Core ML. Only `apple.rs` calls it; the rest is tested on any system.

#[cfg(target_vendor = "apple")]
mod apple;
#[cfg_attr(not(target_vendor = "apple"), allow(dead_code, reason = "only Core ML has such arrays"))]
mod array;
mod cache;
mod deaths;
mod fallback;
mod framework;
mod package;
mod runner;
mod self_test;
#[cfg(test)]
mod tests;

#[cfg(target_vendor = "apple")]
pub(crate) use self::apple::Apple;
pub use self::array::{Complaint, Element, Input};
pub use self::cache::{NOTES as COMPILED_NOTES, WORK_PREFIX as COMPILING};
pub(crate) use self::fallback::CoreMlEngine;
pub use self::framework::Framework;
pub(crate) use self::runner::CoreMlRunner;
pub(crate) use self::self_test::SelfTest;
