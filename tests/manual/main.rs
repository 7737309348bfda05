//! What the README, the docs and `--help` tell people to type.

mod commands;
mod format_1;
mod help;
mod release_1;
