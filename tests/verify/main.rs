//! `verify` must pass every honest bundle, fail every wrong one, and say why.

mod checker;
mod files;
mod honest;
mod outside;
mod planted;
mod shared_state;
mod specimen;
