//! `verify` must pass every honest bundle, fail every wrong one, and say why.

mod blame;
mod checker;
mod compact;
mod downloads;
mod drift;
mod files;
mod honest;
mod limits;
mod narrow;
mod outside;
mod planted;
mod remembered;
mod search;
mod shared_state;
mod specimen;
mod trust;
