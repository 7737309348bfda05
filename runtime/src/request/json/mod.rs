//! JSON values as Python's `json` module reads and prints them, since that text goes into prompts.

mod parse;
mod print;
mod value;

pub(crate) use parse::{Extent, Parsed, extent, parse, parse_items};
pub(crate) use print::escaped;
pub(crate) use value::{Json, Object};
