//! `verify` must pass every honest bundle, fail every wrong one, and say why.

mod checker;
mod downloads;
mod files;
mod honest;
mod limits;
mod outside;
mod planted;
mod shared_state;
mod specimen;
