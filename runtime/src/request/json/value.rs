//! A JSON value as Python holds it.

use indexmap::IndexMap;

/// A repeated key keeps its first position and takes its last value.
pub(crate) type Object = IndexMap<String, Json>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Json {
    Null,
    Bool(bool),
    /// The decimal digits, of any length, after an optional minus sign.
    Integer(String),
    /// May be infinite or NaN.
    Float(f64),
    String(String),
    Array(Vec<Json>),
    Object(Box<Object>),
}

impl Json {
    /// The value of a well-formed number, `NaN` or `Infinity`.
    pub fn of_number(text: &str) -> Self {
        if text.contains(['.', 'e', 'E', 'N', 'I']) {
            Self::Float(text.parse().unwrap_or(f64::NAN))
        } else {
            Self::Integer(if text == "-0" { "0" } else { text }.into())
        }
    }

    /// Whether Python's `bool()` is false.
    pub fn is_falsy(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Bool(value) => !value,
            Self::Integer(digits) => digits == "0",
            Self::Float(value) => *value == 0.0,
            Self::String(text) => text.is_empty(),
            Self::Array(items) => items.is_empty(),
            Self::Object(entries) => entries.is_empty(),
        }
    }

    /// Whether every number inside is finite.
    pub fn is_finite(&self) -> bool {
        match self {
            Self::Float(value) => value.is_finite(),
            Self::Array(items) => items.iter().all(Self::is_finite),
            Self::Object(entries) => entries.values().all(Self::is_finite),
            _ => true,
        }
    }

    /// The value of a number.
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Integer(digits) => digits.parse().ok(),
            Self::Float(value) => Some(*value),
            _ => None,
        }
    }

    /// The value's sort, for messages.
    pub fn sort(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Integer(_) | Self::Float(_) => "a number",
            Self::String(_) => "a string",
            Self::Array(_) => "an array",
            Self::Object(_) => "an object",
        }
    }

    /// `None` when arrays and objects nest more than `depth` deep.
    pub fn from_value(value: &serde_json::Value, depth: usize) -> Option<Self> {
        use serde_json::Value;
        Some(match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            // Through its text, which stays exact if the app has turned on `arbitrary_precision`.
            Value::Number(number) => Self::of_number(&number.to_string()),
            Value::String(text) => Self::String(text.clone()),
            Value::Array(items) => {
                let depth = depth.checked_sub(1)?;
                Self::Array(items.iter().map(|item| Self::from_value(item, depth)).collect::<Option<_>>()?)
            }
            Value::Object(entries) => {
                let depth = depth.checked_sub(1)?;
                let entries =
                    entries.iter().map(|(key, item)| Some((key.clone(), Self::from_value(item, depth)?)));
                Self::Object(Box::new(entries.collect::<Option<_>>()?))
            }
        })
    }

    /// An integer beyond 64 bits is rounded, and a non-finite number becomes null.
    pub fn to_value(&self) -> serde_json::Value {
        use serde_json::Value;
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Integer(digits) => digits.parse().map_or(Value::Null, Value::Number),
            Self::Float(value) => (*value).into(),
            Self::String(text) => text.as_str().into(),
            Self::Array(items) => items.iter().map(Self::to_value).collect(),
            Self::Object(entries) => {
                entries.iter().map(|(key, item)| (key.as_str(), item.to_value())).collect()
            }
        }
    }
}
