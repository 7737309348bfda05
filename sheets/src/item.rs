//! One request of a file, and where it stands.

use std::fmt;

use d3pack_base::Result;
use d3pack_runtime::Request;
use serde::Serialize;
use serde_json::Value;

/// One request of a file, or why it cannot be read.
pub struct Item {
    pub position: Position,
    /// Null if it has none that can be read.
    pub id: Value,
    /// An error names the position.
    pub request: Result<Request>,
    /// What is not used, and no earlier item has named.
    pub warnings: Vec<String>,
}

/// Where a request starts, from 1. In JSON it is the number alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Position {
    Line(usize),
    /// As a spreadsheet numbers it.
    Row(usize),
}

impl Position {
    pub fn number(self) -> usize {
        let (Self::Line(number) | Self::Row(number)) = self;
        number
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Row(number) => write!(f, "row {number}"),
        }
    }
}
