//! Parquet's values as cells.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, TimeDelta};
use d3pack_base::hash::hex;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde_json::Value;

use crate::row::{Cell, INLINE, Kind};

/// `schema` is the value's own.
pub fn cell(field: &Field, schema: &Type) -> Cell {
    let logical = schema.get_basic_info().logical_type_ref();
    if let Some(time) = logical.and_then(|logical| time(field, logical)) {
        return time;
    }
    match field {
        Field::Null => Cell::default(),
        Field::Str(text) => Cell::string(text),
        Field::Bool(value) => Cell::new(Kind::Boolean, value),
        Field::Double(value) => Cell::number(*value),
        // By the fewest digits that give it back, so that 0.1 stays 0.1.
        Field::Float(value) => Cell::number(value.to_string().parse().unwrap_or(f64::NAN)),
        Field::Float16(value) => Cell::number(value.to_f64()),
        Field::Decimal(_) => {
            let digits = field.to_string();
            let short = if digits.contains('.') {
                digits.trim_end_matches('0').trim_end_matches('.')
            } else {
                &digits
            };
            Cell::new(Kind::Number, short)
        }
        Field::Date(days) => moment(TimeDelta::days((*days).into()), false),
        Field::TimestampMillis(count) => moment(TimeDelta::milliseconds(*count), false),
        Field::TimestampMicros(count) => moment(TimeDelta::microseconds(*count), false),
        Field::TimeMillis(count) => Cell::span(TimeDelta::milliseconds((*count).into())),
        Field::TimeMicros(count) => Cell::span(TimeDelta::microseconds(*count)),
        Field::Bytes(bytes) => Cell::text(match (bytes.data(), logical) {
            (bytes, Some(LogicalType::Uuid)) if bytes.len() == 16 => {
                [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-")
            }
            (bytes, _) => str::from_utf8(bytes)
                .map_or_else(|_| format!("{INLINE}{}", BASE64_STANDARD.encode(bytes)), String::from),
        }),
        Field::Group(record) => {
            let members = record.get_column_iter().zip(schema.get_fields());
            object(members.map(|((name, field), schema)| (name.clone(), json(field, schema))))
        }
        Field::ListInternal(list) => {
            let schema = contained(schema).last().map_or(schema, |own| own);
            let items = Vec::from_iter(list.elements().iter().map(|item| json(item, schema)));
            Cell::new(Kind::Json, format!("[{}]", items.join(", ")))
        }
        Field::MapInternal(map) => {
            let schemas = contained(schema);
            let entry = |(key, value): &(Field, Field)| {
                (cell(key, schemas[0]).text.into(), json(value, schemas[schemas.len() - 1]))
            };
            object(map.entries().iter().map(entry))
        }
        whole => Cell::new(Kind::Number, whole),
    }
}

/// The schema of a list's items, or those of a map's keys and values.
fn contained(schema: &Type) -> Vec<&Type> {
    let kind = schema.get_basic_info().converted_type();
    if !schema.is_group() || kind == ConvertedType::NONE {
        return vec![schema];
    }
    let repeated = &schema.get_fields()[0];
    let is_wrapper = repeated.is_group() && (repeated.get_fields().len() == 1 || kind != ConvertedType::LIST);
    if is_wrapper { repeated.get_fields().iter().map(AsRef::as_ref).collect() } else { vec![repeated] }
}

/// Inside a list or a record, an empty string is not null.
fn json(field: &Field, schema: &Type) -> String {
    match field {
        Field::Str(text) => Value::from(text.as_str()).to_string(),
        _ => cell(field, schema).to_json(),
    }
}

fn object(members: impl Iterator<Item = (String, String)>) -> Cell {
    let members = members.map(|(name, json)| format!("{}: {json}", Value::from(name)));
    Cell::new(Kind::Json, format!("{{{}}}", Vec::from_iter(members).join(", ")))
}

/// The reader leaves nanoseconds as plain integers, and does not say which moments are in UTC.
fn time(field: &Field, logical: &LogicalType) -> Option<Cell> {
    let (Field::Long(count) | Field::TimestampMillis(count) | Field::TimestampMicros(count)) = *field else {
        return None;
    };
    let span = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => TimeDelta::try_milliseconds(count).unwrap_or(TimeDelta::MAX),
        TimeUnit::MICROS => TimeDelta::microseconds(count),
        TimeUnit::NANOS => TimeDelta::nanoseconds(count),
    };
    match logical {
        LogicalType::Timestamp(own) => Some(moment(span(&own.unit), own.is_adjusted_to_u_t_c)),
        LogicalType::Time(own) => Some(Cell::span(span(&own.unit))),
        _ => None,
    }
}

fn moment(since_1970: TimeDelta, is_utc: bool) -> Cell {
    match DateTime::UNIX_EPOCH.naive_utc().checked_add_signed(since_1970) {
        Some(moment) if is_utc => Cell::new(Kind::Time, moment.format("%FT%T%.fZ")),
        Some(moment) => Cell::moment(moment),
        None => Cell::new(Kind::Error, "#DATE!"),
    }
}
