//! The most that a sheet may hold.

use d3pack_base::{Error, Fault, Result, text};

use crate::row::Row;

pub const MAX_FILE_BYTES: u64 = 256 << 20;
/// Of a workbook's parts or a Parquet file's pages, and again of the text of all the cells.
pub const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// As in Excel.
pub const MAX_ROWS: u64 = 1 << 20;
/// Empty cells count too, up to the last that is filled in each row.
pub const MAX_CELLS: u64 = 20_000_000;

/// What a sheet has taken so far. A few bytes of a file can stand for many cells, so this is asked before they exist.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub rows: u64,
    pub cells: u64,
    pub bytes: u64,
}

impl Size {
    pub fn check(self) -> Result<()> {
        let over = |unit, limit, what: String| {
            Err(Error::input(format!("it is over the limit of {what}"))
                .with_hint("split it, or delete stray cells and unused tabs; JSON Lines has no limit")
                .because(Fault::OverLimit { unit, limit }))
        };
        match self {
            _ if self.rows > MAX_ROWS => over("rows", MAX_ROWS, format!("{MAX_ROWS} rows")),
            _ if self.cells > MAX_CELLS => over("cells", MAX_CELLS, format!("{MAX_CELLS} cells")),
            _ if self.bytes > MAX_UNPACKED_BYTES => {
                over("bytes", MAX_UNPACKED_BYTES, format!("{} unpacked", text::size(MAX_UNPACKED_BYTES)))
            }
            _ => Ok(()),
        }
    }

    pub fn add(&mut self, rows: u64, cells: u64, bytes: u64) -> Result<()> {
        self.rows = self.rows.saturating_add(rows);
        self.cells = self.cells.saturating_add(cells);
        self.bytes = self.bytes.saturating_add(bytes);
        self.check()
    }

    pub fn add_row(&mut self, row: &Row) -> Result<()> {
        self.add(1, row.cells.len() as u64, row.cells.iter().map(|cell| cell.text.len() as u64).sum())
    }
}
