//! A sheet as Parquet. Columns that came from Parquet are copied, so that they keep their types and their bytes.

use std::fs::File;
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use polars_arrow_format::ipc as arrow;

use crate::formats::parquet::arrow::ArrowSchema;
use crate::row::{Cell, Kind, Row, parse_moment};
use crate::sheet::Sheet;

/// Its notes restore an index and time zones. Other programs' describe every column, and would now be wrong.
const PANDAS: &str = "pandas";

/// The type that holds every cell of a column.
#[derive(Clone, Copy)]
enum Holds {
    Booleans,
    Integers,
    Floats,
    Moments,
    Texts,
}

/// The first `own_width` columns are the user's.
pub fn write(sheet: &Sheet, names: &[String], own_width: usize, file: &mut File) -> Result<()> {
    let read = |bytes| Ok::<_, ParquetError>((bytes, ParquetMetaDataReader::new().parse_and_finish(bytes)?));
    let source = sheet.parquet.as_ref().map(read).transpose()?;
    let described = source.as_ref().map(|(_, metadata)| metadata.file_metadata());
    let first_new = if source.is_some() { own_width } else { 0 };
    // They may all be 1, or all be missing.
    let is_probability = |column: usize| column >= own_width && names[column].ends_with("_probability");
    let holds = |column| if is_probability(column) { Holds::Floats } else { Holds::of(&sheet.rows, column) };
    let new = Vec::from_iter((first_new..names.len()).map(|column| (column, holds(column))));
    let mut fields = described.map(|own| own.schema().get_fields().to_vec()).unwrap_or_default();
    for &(column, holds) in &new {
        fields.push(holds.field(&names[column])?.into());
    }
    let notes = described.and_then(|own| own.key_value_metadata()).into_iter().flatten();
    let added = new.iter().map(|&(column, holds)| (names[column].clone(), holds.arrow_type()));
    let schema = described.and_then(ArrowSchema::of).map(|schema| schema.extended(added, PANDAS));
    let notes = notes.filter(|note| note.key == PANDAS).cloned().chain(schema).collect();
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(Some(notes));
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
    let groups = match &source {
        Some((bytes, metadata)) => metadata.row_groups().iter().map(|group| Some((*bytes, group))).collect(),
        None => vec![None],
    };
    let mut rest = &sheet.rows[..];
    for copied in groups {
        let count = copied.map_or(rest.len(), |(_, group)| group.num_rows() as usize);
        let rows = rest.split_off(..count).ok_or(ParquetError::General("rows are missing".into()))?;
        let mut group = writer.next_row_group()?;
        for (bytes, chunk) in
            copied.iter().flat_map(|(bytes, own)| own.columns().iter().map(move |chunk| (*bytes, chunk)))
        {
            let copy = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: count as u64,
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(bytes, copy)?;
        }
        for &(column, holds) in &new {
            let mut output = group.next_column()?.expect("the schema has it");
            holds.write(rows, column, &mut output)?;
            output.close()?;
        }
        group.close()?;
    }
    writer.close().map(drop)
}

fn filled(row: &Row, column: usize) -> Option<&Cell> {
    row.cells.get(column).filter(|cell| !cell.is_missing())
}

fn microseconds(cell: &Cell) -> Option<i64> {
    Some(parse_moment(&cell.text)?.and_utc().timestamp_micros())
}

impl Holds {
    fn of(rows: &[Row], column: usize) -> Self {
        let cells = || rows.iter().filter_map(|row| filled(row, column)).filter(|cell| !cell.text.is_empty());
        let all = |kind: Kind, fits: fn(&Cell) -> bool| cells().all(|cell| cell.kind == kind && fits(cell));
        match cells().next() {
            Some(_) if all(Kind::Boolean, |_| true) => Self::Booleans,
            Some(_) if all(Kind::Number, |cell| cell.text.parse::<i64>().is_ok()) => Self::Integers,
            Some(_) if all(Kind::Number, |cell| cell.exact_number().is_some()) => Self::Floats,
            Some(_) if all(Kind::Time, |cell| microseconds(cell).is_some()) => Self::Moments,
            _ => Self::Texts,
        }
    }

    fn field(self, name: &str) -> Result<Type> {
        let (physical, logical) = match self {
            Self::Booleans => (Physical::BOOLEAN, None),
            Self::Integers => (Physical::INT64, None),
            Self::Floats => (Physical::DOUBLE, None),
            Self::Moments => (Physical::INT64, Some(LogicalType::timestamp(false, TimeUnit::MICROS))),
            Self::Texts => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let field = Type::primitive_type_builder(name, physical).with_logical_type(logical);
        field.with_repetition(Repetition::OPTIONAL).build()
    }

    fn arrow_type(self) -> arrow::Type {
        match self {
            Self::Booleans => arrow::Type::Bool(Box::default()),
            Self::Integers => arrow::Type::Int(Box::new(arrow::Int { bit_width: 64, is_signed: true })),
            Self::Floats => arrow::Type::FloatingPoint(Box::new(arrow::FloatingPoint {
                precision: arrow::Precision::Double,
            })),
            Self::Moments => arrow::Type::Timestamp(Box::new(arrow::Timestamp {
                unit: arrow::TimeUnit::Microsecond,
                timezone: None,
            })),
            Self::Texts => arrow::Type::Utf8(Box::default()),
        }
    }

    fn write(self, rows: &[Row], column: usize, output: &mut SerializedColumnWriter) -> Result<()> {
        let cells = Vec::from_iter(rows.iter().map(|row| filled(row, column)));
        match self {
            Self::Booleans => put::<BoolType>(&cells, |cell| cell.text.parse().ok(), output),
            Self::Integers => put::<Int64Type>(&cells, |cell| cell.text.parse().ok(), output),
            Self::Floats => put::<DoubleType>(&cells, |cell| cell.text.parse().ok(), output),
            Self::Moments => put::<Int64Type>(&cells, microseconds, output),
            Self::Texts => put::<ByteArrayType>(&cells, |cell| Some((&*cell.text).into()), output),
        }
    }
}

fn put<T: DataType>(
    cells: &[Option<&Cell>],
    value: fn(&Cell) -> Option<T::T>,
    output: &mut SerializedColumnWriter,
) -> Result<()> {
    let values = Vec::from_iter(cells.iter().map(|cell| cell.and_then(value)));
    let are_there = Vec::from_iter(values.iter().map(|value| i16::from(value.is_some())));
    output
        .typed::<T>()
        .write_batch(&Vec::from_iter(values.into_iter().flatten()), Some(&are_there), None)
        .map(drop)
}
