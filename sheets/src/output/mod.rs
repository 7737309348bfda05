//! A sheet written back, with the answers beside its rows.

mod headings;
mod parquet;
mod text;
mod xlsx;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;

use d3pack_base::{Error, IoContext, Result};
use serde_json::Value;

use self::headings::ERROR;
pub use self::headings::ends_answers;
pub use self::text::remove_guards;
use crate::row::{Cell, Row};
use crate::sheet::Sheet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputFormat {
    Xlsx,
    Delimited(u8),
    Parquet,
    JsonLines,
}

/// What became of one request.
#[derive(Default)]
pub struct Answered {
    /// Each with its place among the new columns.
    pub values: Vec<(usize, Value)>,
    /// Empty if there is none.
    pub error: String,
}

impl OutputFormat {
    /// The one that the file's name has.
    pub fn of(file: &Path) -> Result<Self> {
        match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("xlsx") => Ok(Self::Xlsx),
            Some("csv") => Ok(Self::Delimited(b',')),
            Some("tsv") => Ok(Self::Delimited(b'\t')),
            Some("parquet") => Ok(Self::Parquet),
            Some("jsonl") => Ok(Self::JsonLines),
            _ => Err(Error::input(format!("`{}` has the name of no format that is written", file.display()))
                .with_hint("end it in .xlsx, .csv, .tsv, .parquet or .jsonl")),
        }
    }
}

impl Sheet {
    /// Refuses what the format has no room for, before any question is asked.
    pub fn require_fit(&self, format: OutputFormat, new_columns: usize) -> Result<()> {
        if format == OutputFormat::Xlsx {
            xlsx::require_fit(self, self.width() + new_columns + 1)
        } else {
            Ok(())
        }
    }

    /// Writes `file`, which errors call `path`, and returns any warnings. There is an outcome for each item.
    /// The new columns have these `headings`, and then `error`.
    pub fn write(
        mut self,
        headings: &[String],
        outcomes: Vec<Answered>,
        format: OutputFormat,
        (file, path): (&mut File, &Path),
    ) -> Result<Vec<String>> {
        let own_width = self.width();
        let mut warnings = self.add_headings(own_width, headings);
        for (&place, Answered { values, error }) in self.cases.iter().zip(outcomes) {
            let row = &mut self.rows[place];
            row.set(own_width + headings.len(), Cell::text(error));
            values
                .iter()
                .for_each(|(column, value)| row.set(own_width + column, Cell::of_json(&value.to_string())));
        }
        match format {
            OutputFormat::Xlsx => xlsx::write(&self, own_width, file).map_err(io::Error::other),
            OutputFormat::Delimited(delimiter) => {
                text::delimited(&self, delimiter, file).map(|warning| warnings.extend(warning))
            }
            OutputFormat::JsonLines => text::json_lines(&self, &self.names(), file),
            OutputFormat::Parquet => {
                parquet::write(&self, &self.names(), own_width, file).map_err(io::Error::other)
            }
        }
        .writing(path)?;
        Ok(warnings)
    }

    /// A column of the user's keeps its heading, and the warnings say what ours is called instead.
    fn add_headings(&mut self, own_width: usize, headings: &[String]) -> Vec<String> {
        let mut taken = self.header.texts().map(String::from).collect();
        let mut warnings = Vec::new();
        for (column, wanted) in (own_width..).zip(headings.iter().map(String::as_str).chain([ERROR])) {
            let name = unique(wanted, &mut taken);
            if name != wanted {
                warnings.push(format!("the input has a column `{wanted}`, so the new one is `{name}`"));
            }
            self.header.set(column, Cell::text(name));
        }
        warnings
    }

    fn width(&self) -> usize {
        self.rows.iter().map(|row| row.cells.len()).fold(self.header.cells.len(), usize::max)
    }

    /// The headings, for a format in which each column needs a name of its own.
    fn names(&self) -> Vec<String> {
        let mut taken = HashSet::new();
        let name = |(number, cell): (usize, &Cell)| match cell.is_empty() {
            true => unique(&format!("column_{number}"), &mut taken),
            false => unique(&cell.text, &mut taken),
        };
        (1..).zip(&self.header.cells).map(name).collect()
    }

    /// Every row with its place from the top, which is the one that it had unless that is taken.
    fn placed_rows(&self) -> impl Iterator<Item = (usize, &Row)> + Clone {
        self.above.iter().chain([&self.header]).chain(&self.rows).scan(0, |free, row| {
            let place = row.number.saturating_sub(1).max(*free);
            *free = place + 1;
            Some((place, row))
        })
    }
}

fn unique(wanted: &str, taken: &mut HashSet<String>) -> String {
    let mut names = [wanted.to_owned()].into_iter().chain((2..).map(|number| format!("{wanted}_{number}")));
    names.find(|name| taken.insert(name.clone())).expect("the numbers never end")
}
