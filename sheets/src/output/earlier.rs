//! Telling a sheet that was written here from one of the user's own.

use std::io::Read;
use std::path::Path;

use d3pack_base::{Error, IoContext, Result, files};
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Map, Value};

use super::{ERROR, OutputFormat};
use crate::formats::unwinding::{caught, damaged};
use crate::formats::{csv, workbook};
use crate::header::MOST_ROWS_ABOVE;
use crate::limits::MAX_FILE_BYTES;
use crate::row::Row;

/// Of a text file, enough for its header.
const START_BYTES: u64 = 16 << 20;

/// Whether this is the last heading of those that answers add.
pub fn ends_answers(headings: &[&str], column: usize) -> bool {
    // A heading that the user had already gets a number.
    let plain =
        |column: usize| headings[column].trim_end_matches(|own: char| own.is_ascii_digit() || own == '_');
    column > 0
        && plain(column) == ERROR
        && ["_probability", "_tuned"].iter().any(|end| plain(column - 1).ends_with(end))
}

impl OutputFormat {
    /// Refuses to replace `file` unless it is empty or holds only earlier answers.
    pub fn require_replaceable(self, file: &Path) -> Result<()> {
        let is_header = |headings: &Vec<String>| {
            let headings = Vec::from_iter(headings.iter().map(String::as_str));
            headings.iter().rposition(|own| !own.is_empty()).is_some_and(|last| ends_answers(&headings, last))
        };
        let is_empty = !file.metadata().is_ok_and(|own| own.len() > 0);
        if is_empty || caught(|| self.first_rows(file)).is_ok_and(|rows| rows.iter().any(is_header)) {
            return Ok(());
        }
        let message = format!("`{}` already exists, and holds more than earlier answers", file.display());
        Err(Error::input(message).with_hint("name another file, or delete that one"))
    }

    fn first_rows(self, file: &Path) -> Result<Vec<Vec<String>>> {
        let start = || {
            let mut bytes = Vec::new();
            files::open(file)?.take(START_BYTES).read_to_end(&mut bytes).reading(file)?;
            Ok::<_, Error>(String::from_utf8_lossy(&bytes).into_owned())
        };
        let texts = |row: &Row| Vec::from_iter(row.texts().map(String::from));
        Ok(match self {
            Self::Xlsx => {
                let rows = workbook::only_tab(&files::read(file, MAX_FILE_BYTES)?)?;
                rows.iter().take(MOST_ROWS_ABOVE).map(texts).collect()
            }
            Self::Delimited(delimiter) => {
                let start = start()?;
                let records = csv::records(&start, Some(delimiter.into())).take(MOST_ROWS_ABOVE);
                records.map(|record| texts(&record)).collect()
            }
            Self::JsonLines => {
                let first = serde_json::from_str::<Map<String, Value>>(start()?.lines().next().unwrap_or(""));
                vec![first.map_err(damaged)?.keys().cloned().collect()]
            }
            Self::Parquet => {
                let reader = SerializedFileReader::new(files::open(file)?).map_err(damaged)?;
                let fields = reader.metadata().file_metadata().schema().get_fields();
                vec![fields.iter().map(|field| field.name().into()).collect()]
            }
        })
    }
}
