//! What the README, the docs and `--help` tell people to type.

mod commands;
mod formats;
mod help;
