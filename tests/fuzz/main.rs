//! Mutation fuzzing of every parser. `README.md`, beside this file, describes it.

mod bundle;
mod harness;
mod mutate;
mod outside;
mod package;
mod sandbox;
mod source;
mod text;
mod watchdog;
