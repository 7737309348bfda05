//! A request's keys as they were written, which its parsed value no longer shows.

use std::collections::HashMap;
use std::fmt;

use d3pack_base::{Error, Result};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// The `id` of a request that is not valid JSON, if it stands before the fault.
pub(crate) fn id(text: &str) -> Option<serde_json::Value> {
    let (_, id) = entries(text).into_iter().find(|(key, _)| key == "id")?;
    // A number that the text ends with may have been cut.
    serde_json::from_str(id).ok().filter(|id: &serde_json::Value| !id.is_number() || !ends_in_digit(text))
}

fn ends_in_digit(text: &str) -> bool {
    text.trim_end().ends_with(|last: char| last.is_ascii_digit())
}

/// Refuses a key that is written again with another value, of which a parser keeps only the last.
/// Inside the state, instructions and descriptions, the prompt shows what Python would read.
pub(crate) fn refuse_repeats(text: &str, is_unused: impl Fn(&str) -> bool) -> Result<()> {
    let used: Vec<_> = entries(text).into_iter().filter(|(key, _)| !is_unused(key)).collect();
    for (key, value) in distinct(used)? {
        let inside = |error: Error| error.at(format_args!("`{key}`"));
        match key.as_str() {
            "questions" => refuse_in_questions(value).map_err(inside)?,
            "assets" | "gold" => drop(distinct(entries(value)).map_err(inside)?),
            _ => {}
        }
    }
    Ok(())
}

fn refuse_in_questions(text: &str) -> Result<()> {
    for (id, question) in distinct(entries(text))? {
        let inside = |error: Error| error.at(format_args!("`{id}`"));
        let fields = distinct(entries(question)).map_err(inside)?;
        if let Some((_, criteria)) = fields.iter().find(|(key, _)| key == "criteria") {
            distinct(entries(criteria)).map_err(inside)?;
        }
    }
    Ok(())
}

type Entries<'a> = Vec<(String, &'a str)>;

fn distinct(entries: Entries) -> Result<Entries> {
    let mut seen = HashMap::new();
    match entries.iter().find(|(key, value)| seen.insert(key, value).is_some_and(|earlier| earlier != value))
    {
        Some((key, _)) => {
            Err(Error::input(format!("the key `{key}` is written twice, with different values"))
                .with_hint("rename or remove one of the two"))
        }
        None => Ok(entries),
    }
}

/// An object's keys with the text of each value, as far as it is strict JSON.
fn entries(text: &str) -> Entries<'_> {
    struct Collector<'a, 'b>(&'b mut Entries<'a>);

    impl<'a> Visitor<'a> for Collector<'a, '_> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                self.0.push((key, value.get()));
            }
            Ok(())
        }
    }

    let mut entries = Vec::new();
    // The parser reports any fault.
    serde_json::Deserializer::from_str(text).deserialize_map(Collector(&mut entries)).ok();
    entries
}
