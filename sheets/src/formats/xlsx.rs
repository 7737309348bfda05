//! A tab of an xlsx workbook, a cell at a time, and what all of calamine's cells become.

use std::collections::BTreeMap;
use std::io::{BufRead, Cursor};

use calamine::{Data, DataRef, Xlsx};
use d3pack_base::Result;
use quick_xml::events::Event;

use super::unwinding::damaged;
use crate::limits::Size;
use crate::row::{Cell, Kind, Row, parse_moment, parse_span};

/// The rows of a tab that hold anything.
#[derive(Default)]
pub struct Grid {
    rows: BTreeMap<u32, Row>,
    pub size: Size,
}

impl Grid {
    pub fn put(&mut self, (row, column): (u32, u32), cell: Cell) -> Result<()> {
        if cell.text.is_empty() {
            return Ok(());
        }
        let own = self.rows.entry(row).or_insert_with(|| Row { number: row as usize + 1, cells: Vec::new() });
        let widening = (u64::from(column) + 1).saturating_sub(own.cells.len() as u64);
        self.size.add(own.cells.is_empty().into(), widening, cell.text.len() as u64)?;
        own.set(column as usize, cell);
        Ok(())
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.rows.into_values().filter(|row| row.filled() > 0).collect()
    }
}

/// Whether `xl/workbook.xml` has the mark of a library that cannot calculate. A spreadsheet program removes it.
pub fn asks_for_calculation(settings: impl BufRead) -> bool {
    let mut reader = quick_xml::Reader::from_reader(settings);
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer) {
            Ok(Event::Empty(element) | Event::Start(element))
                if element.local_name().as_ref() == "calcPr" =>
            {
                let mark = element.try_get_attribute("fullCalcOnLoad").ok().flatten();
                return mark.is_some_and(|mark| ["1", "true"].contains(&&*mark.value));
            }
            Ok(Event::Eof) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

pub fn grid(workbook: &mut Xlsx<Cursor<&[u8]>>, tab: &str, is_uncalculated: bool) -> Result<Grid> {
    let mut cells = workbook.worksheet_cells_reader(tab).map_err(damaged)?;
    let mut grid = Grid::default();
    let uncalculated = |formula: String| Cell::new(Kind::Formula, format!("={formula}"));
    // XlsxWriter saves 0 for every formula, unless it is given their values.
    let mut placeholders = is_uncalculated.then(Vec::new);
    while let Some(found) = cells.next_cell_with_formula().map_err(damaged)? {
        let own = match (found.value, found.formula) {
            (DataRef::Empty, Some(formula)) => uncalculated(formula),
            (value, None) => cell(&value.into()),
            (value, Some(formula)) => {
                let own = cell(&value.into());
                placeholders.take_if(|_| !["0", "00:00:00"].contains(&&*own.text));
                if let Some(placeholders) = &mut placeholders {
                    placeholders.push((found.pos, formula));
                }
                own
            }
        };
        grid.put(found.pos, own)?;
    }
    for (place, formula) in placeholders.into_iter().flatten() {
        grid.put(place, uncalculated(formula))?;
    }
    Ok(grid)
}

pub fn cell(data: &Data) -> Cell {
    match data {
        Data::Empty => Cell::default(),
        Data::String(text) => Cell::text(text.as_str()),
        Data::Int(value) => Cell::new(Kind::Number, value),
        Data::Float(value) => Cell::number(*value),
        Data::Bool(value) => Cell::new(Kind::Boolean, value),
        Data::Error(error) => Cell::new(Kind::Error, error),
        Data::DateTime(time) => {
            /// 31 December 9999, after which a spreadsheet shows no date.
            const LAST_DAY: f64 = 2_958_466.0;
            let days = time.as_f64();
            let known = match days {
                _ if days.is_nan() || days.abs() >= LAST_DAY => None,
                _ if time.is_duration() || days < 1.0 => time.as_duration().map(Cell::span),
                _ => time.as_datetime().map(Cell::moment),
            };
            known.unwrap_or_else(|| Cell::number(days))
        }
        Data::DateTimeIso(text) | Data::DurationIso(text) => {
            let known = parse_moment(text).map(Cell::moment).or_else(|| parse_span(text).map(Cell::span));
            known.unwrap_or_else(|| Cell::new(Kind::Time, text))
        }
    }
}
