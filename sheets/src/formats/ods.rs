//! What calamine does not tell of an ods workbook: its merged cells, and its size before repeats are written out.

use std::collections::HashMap;
use std::io::BufRead;

use calamine::Dimensions;
use d3pack_base::Result;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::unwinding::damaged;
use crate::limits::Size;

/// Each tab's merged cells, by its place among the tabs. `content` is the workbook's `content.xml`.
pub fn survey(content: impl BufRead) -> Result<HashMap<usize, Vec<Dimensions>>> {
    let mut reader = Reader::from_reader(content);
    reader.config_mut().expand_empty_elements = true;
    let mut merges = HashMap::<_, Vec<_>>::new();
    let mut tabs = 0;
    let mut cursor = Cursor::default();
    // calamine holds all the tabs at once, each as a full rectangle.
    let mut size = Size::default();
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        let bytes = match reader.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Eof => return Ok(merges),
            Event::Text(text) => text.len() as u64,
            Event::Start(element) => match element.name().as_ref() {
                "table:table" => {
                    tabs += 1;
                    cursor = Cursor::default();
                    0
                }
                "table:table-row" => {
                    cursor.row = cursor.row.saturating_add(cursor.row_repeats);
                    cursor.row_repeats = count(&element, "table:number-rows-repeated");
                    cursor.column = 0;
                    cursor.column_repeats = 0;
                    0
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    let merge = cursor.enter_cell(&element, &mut size)?;
                    merges.entry(tabs.max(1) - 1).or_default().extend(merge);
                    // Their values are attributes.
                    if is_filled(&element) { element.len() as u64 } else { 0 }
                }
                "text:s" => count(&element, "text:c").into(),
                _ => 0,
            },
            _ => 0,
        };
        let copies = u64::from(cursor.row_repeats) * u64::from(cursor.column_repeats);
        size.add(0, 0, bytes.saturating_mul(copies))?;
    }
}

/// The cell that is being read, and how far the filled cells of its tab reach.
#[derive(Default)]
struct Cursor {
    row: u32,
    row_repeats: u32,
    column: u32,
    column_repeats: u32,
    height: u64,
    width: u64,
}

impl Cursor {
    fn enter_cell(&mut self, cell: &BytesStart, size: &mut Size) -> Result<Option<Dimensions>> {
        self.column = self.column.saturating_add(self.column_repeats);
        self.column_repeats = count(cell, "table:number-columns-repeated");
        if !is_filled(cell) {
            return Ok(None);
        }
        let area = self.height.saturating_mul(self.width);
        self.height = u64::from(self.row) + u64::from(self.row_repeats);
        self.width = self.width.max(u64::from(self.column) + u64::from(self.column_repeats));
        size.add(0, self.height.saturating_mul(self.width).saturating_sub(area), 0)?;
        Size { rows: self.height, ..Size::default() }.check()?;
        let [down, across] = ["table:number-rows-spanned", "table:number-columns-spanned"]
            .map(|name| count(cell, name).saturating_sub(1));
        let end = (self.row.saturating_add(down), self.column.saturating_add(across));
        Ok((down > 0 || across > 0).then_some(Dimensions { start: (self.row, self.column), end }))
    }
}

fn is_filled(cell: &BytesStart) -> bool {
    let holds_value = |name: &str| name.starts_with("office:") || name == "table:formula";
    cell.attributes().flatten().any(|attribute| holds_value(attribute.key.as_ref()))
}

/// An attribute that is 1 where it is absent.
fn count(element: &BytesStart, name: &str) -> u32 {
    let given = element.try_get_attribute(name).ok().flatten();
    given.map_or(1, |attribute| attribute.value.parse().unwrap_or(u32::MAX))
}
