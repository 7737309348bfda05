//! What both command lines share: output, progress, and the flags that they have in common.

pub mod check_flags;
pub mod flags;
pub mod installed;
mod output;
pub mod size;

pub use output::{INTERRUPTED, Terminal, exit_code, print, print_json_line, print_summary, table};
