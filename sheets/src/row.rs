//! A sheet's rows and cells, whatever file they came from.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use d3pack_base::text::python_float;
use d3pack_base::{Error, Result};
use serde_json::Value;

/// What starts a cell of bytes. A decoder goes by the content, whatever type is stated.
pub const INLINE: &str = "data:image/png;base64,";

#[derive(Clone, Default)]
pub struct Row {
    /// As a spreadsheet shows it.
    pub number: usize,
    pub cells: Vec<Cell>,
}

/// The model is shown a cell's text, so that a table reads the same in every format. Its kind is for writing it back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    pub text: Box<str>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Text,
    /// One of no length, from a format that tells that from a missing one.
    EmptyText,
    Number,
    Boolean,
    /// A date, a time or a duration, in ISO 8601.
    Time,
    /// A list or a record, as JSON.
    Json,
    /// The same, where the file holds it as a string.
    JsonText,
    /// Such as `#N/A`.
    Error,
    /// One with no cached value.
    Formula,
}

impl Row {
    /// Its text without the spaces around it.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", Cell::trimmed)
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter().map(Cell::trimmed)
    }

    /// How many of its cells hold anything.
    pub fn filled(&self) -> usize {
        self.texts().filter(|text| !text.is_empty()).count()
    }

    pub fn set(&mut self, column: usize, cell: Cell) {
        if self.cells.len() <= column {
            self.cells.resize_with(column + 1, Cell::default);
        }
        self.cells[column] = cell;
    }
}

impl Cell {
    pub fn new(kind: Kind, text: impl ToString) -> Self {
        Self { text: text.to_string().into(), kind }
    }

    pub fn text(text: impl Into<Box<str>>) -> Self {
        Self { text: text.into(), kind: Kind::Text }
    }

    /// A string of JSON or Parquet.
    pub fn string(text: &str) -> Self {
        Self { text: text.into(), kind: if text.is_empty() { Kind::EmptyText } else { Kind::Text } }
    }

    /// NaN is how pandas leaves a cell empty.
    pub fn number(value: f64) -> Self {
        match value {
            _ if value.is_nan() => Self::default(),
            _ if value.is_infinite() => Self::new(Kind::Text, value),
            // Adding zero drops the sign of -0.
            _ if value.fract() == 0.0 => Self::new(Kind::Number, value + 0.0),
            _ => Self::new(Kind::Number, python_float(value)),
        }
    }

    /// A spreadsheet does not tell a day from its midnight.
    pub fn moment(moment: NaiveDateTime) -> Self {
        let is_day = moment.time() == NaiveTime::MIN;
        Self::new(Kind::Time, moment.format(if is_day { "%F" } else { "%FT%T%.f" }))
    }

    /// Nor a time of day from a duration.
    pub fn span(span: TimeDelta) -> Self {
        match span >= TimeDelta::zero() && span < TimeDelta::days(1) {
            true => Self::new(Kind::Time, NaiveTime::MIN + span),
            false => {
                let sign = if span < TimeDelta::zero() { "-" } else { "" };
                let minutes = span.abs().num_minutes();
                let seconds = (span.abs() - TimeDelta::minutes(minutes)).as_seconds_f64();
                Self::new(Kind::Time, format!("{sign}PT{}H{}M{seconds}S", minutes / 60, minutes % 60))
            }
        }
    }

    /// From the text of any JSON value.
    pub fn of_json(json: &str) -> Self {
        match json {
            "null" | "NaN" => Self::default(),
            "true" | "false" => Self::new(Kind::Boolean, json),
            _ if json.starts_with(['{', '[']) => Self::new(Kind::Json, json),
            _ if json.starts_with('"') => {
                Self::string(&serde_json::from_str::<String>(json).unwrap_or_default())
            }
            _ if json.contains(['.', 'e', 'I']) => Self::number(json.parse().unwrap_or(f64::NAN)),
            _ => Self::new(Kind::Number, json),
        }
    }

    /// As the text of a JSON value.
    pub fn to_json(&self) -> String {
        match self.kind {
            _ if self.is_missing() => "null".into(),
            Kind::Number | Kind::Boolean | Kind::Json => self.text.to_string(),
            _ => Value::from(&*self.text).to_string(),
        }
    }

    pub fn trimmed(&self) -> &str {
        self.text.trim()
    }

    pub fn is_empty(&self) -> bool {
        self.trimmed().is_empty()
    }

    pub fn is_missing(&self) -> bool {
        self.text.is_empty() && self.kind != Kind::EmptyText
    }

    pub fn holds_json(&self) -> bool {
        matches!(self.kind, Kind::Json | Kind::JsonText)
    }

    /// As a part of a request.
    pub fn input(&self) -> Result<Value> {
        match self.kind {
            Kind::Error => Err(Error::input(format!("its cell holds the error {}", self.text))
                .with_hint("correct the formula, or type the value")),
            Kind::Formula => Err(Error::input("its cell holds a formula that was never calculated")
                .with_hint("open the workbook in a spreadsheet program, and save it")),
            _ => {
                let json = self.holds_json().then(|| serde_json::from_str(&self.text).ok());
                Ok(json.flatten().unwrap_or_else(|| self.trimmed().into()))
            }
        }
    }

    /// Its number, if a float would be written as the same text, here or by pandas.
    pub fn exact_number(&self) -> Option<f64> {
        /// A spreadsheet shows no more, so a longer id would change.
        const LARGEST_WHOLE: f64 = 1e15;
        let value = self.text.parse::<f64>().ok().filter(|value| value.abs() < LARGEST_WHOLE)?;
        (Self::number(value).text == self.text || python_float(value) == *self.text).then_some(value)
    }
}

/// A date with or without a time, and with no zone.
pub fn parse_moment(text: &str) -> Option<NaiveDateTime> {
    text.parse().ok().or_else(|| text.parse::<NaiveDate>().ok().map(Into::into))
}

/// A time of day, or a duration such as `PT36H00M00S`.
pub fn parse_span(text: &str) -> Option<TimeDelta> {
    if let Ok(time) = text.parse::<NaiveTime>() {
        return Some(time - NaiveTime::MIN);
    }
    let (sign, size) = text.strip_prefix('-').map_or((1.0, text), |size| (-1.0, size));
    let (hours, rest) = size.strip_prefix("PT")?.split_once('H')?;
    let (minutes, seconds) = rest.strip_suffix('S')?.split_once('M')?;
    let [hours, minutes, seconds] = [hours, minutes, seconds].map(|part| part.parse::<f64>().ok());
    let seconds = (hours? * 60.0 + minutes?) * 60.0 + seconds?;
    Some(TimeDelta::microseconds((sign * seconds * 1e6).round() as i64))
}
