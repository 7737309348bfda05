//! The Arrow schema that pandas and Polars keep in a Parquet file. Only it knows of durations, categories and zones.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::TimeDelta;
use parquet::file::metadata::{FileMetaData, KeyValue};
use polars_arrow_format::ipc::planus::{Builder, ReadAsRoot};
use polars_arrow_format::ipc::{Field, Message, MessageHeader, MessageRef, TimeUnit, Type};

const KEY: &str = "ARROW:schema";
/// Before the message's length.
const MARKER: [u8; 4] = [0xFF; 4];

pub struct ArrowSchema(Message);

impl ArrowSchema {
    /// None if the file has none that fits its columns.
    pub fn of(file: &FileMetaData) -> Option<Self> {
        let note = file.key_value_metadata()?.iter().find(|note| note.key == KEY)?;
        let bytes = BASE64_STANDARD.decode(note.value.as_ref()?).ok()?;
        let message = MessageRef::read_as_root(bytes.strip_prefix(&MARKER)?.get(4..)?).ok()?;
        let own = Self(message.try_into().ok()?);
        (own.fields().len() == file.schema().get_fields().len()).then_some(own)
    }

    fn fields(&self) -> &[Field] {
        match &self.0.header {
            Some(MessageHeader::Schema(schema)) => schema.fields.as_deref().unwrap_or_default(),
            _ => &[],
        }
    }

    /// What `count` stands for, if this column holds durations.
    pub fn duration(&self, column: usize, count: i64) -> Option<TimeDelta> {
        let Some(Type::Duration(duration)) = &self.fields()[column].type_ else { return None };
        match duration.unit {
            TimeUnit::Second => TimeDelta::try_seconds(count),
            TimeUnit::Millisecond => TimeDelta::try_milliseconds(count),
            TimeUnit::Microsecond => Some(TimeDelta::microseconds(count)),
            TimeUnit::Nanosecond => Some(TimeDelta::nanoseconds(count)),
        }
    }

    /// The note for a file that also has these columns, and of its own notes only those that are `kept`.
    pub fn extended(mut self, columns: impl Iterator<Item = (String, Type)>, kept: &str) -> KeyValue {
        if let Some(MessageHeader::Schema(schema)) = &mut self.0.header {
            schema.fields.get_or_insert_default().extend(columns.map(|(name, kind)| Field {
                name: Some(name),
                nullable: true,
                type_: Some(kind),
                children: Some(Vec::new()),
                ..Field::default()
            }));
            let notes = schema.custom_metadata.get_or_insert_default();
            notes.retain(|note| note.key.as_deref() == Some(kept));
        }
        let mut message = Builder::new().finish(&self.0, None).to_vec();
        message.resize(message.len().next_multiple_of(8), 0);
        let bytes = [&MARKER[..], &(message.len() as u32).to_le_bytes(), &message].concat();
        KeyValue::new(KEY.into(), BASE64_STANDARD.encode(bytes))
    }
}
