//! Reading requests with jiter, which takes `NaN` and long integers as Python does.
//!
//! Values are pulled one by one, so that the limits hold before memory is spent, and repeated keys are seen.

use d3pack_base::{Error, Fault, Result};
use indexmap::IndexSet;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::{Json, Object};
use crate::limits::{MAX_INTEGER_DIGITS, MAX_JSON_DEPTH, MAX_JSON_VALUES};

/// One request's JSON.
pub(crate) struct Parsed {
    /// Where it starts.
    pub line: usize,
    pub value: Result<Json>,
    /// Its `id`, even where a fault follows that.
    pub id: Option<Json>,
    pub repeats: Repeats,
}

/// Keys that are written again with another value, of which only the last is kept.
#[derive(Default)]
pub(crate) struct Repeats {
    outermost: IndexSet<String>,
    first_inner: Option<Error>,
}

impl Parsed {
    pub fn failed(line: usize, error: Error) -> Self {
        Self { line, value: Err(error), id: None, repeats: Repeats::default() }
    }
}

impl Repeats {
    /// Refuses any but those of the request's own keys that nothing reads.
    pub fn refuse(self, is_unused: impl Fn(&str) -> bool) -> Result<()> {
        let outermost = self.outermost.iter().find(|key| !is_unused(key)).map(|key| Self::error(key));
        outermost.or(self.first_inner).map_or(Ok(()), Err)
    }

    /// `keys` lead to the object that has `key` twice.
    fn note(&mut self, keys: &[&str], key: &str) {
        if keys.is_empty() {
            self.outermost.insert(key.into());
        } else if self.first_inner.is_none() {
            let inside = |error: Error, outer| error.at(format_args!("`{outer}`"));
            self.first_inner = Some(keys.iter().take(2).rev().fold(Self::error(key), inside));
        }
    }

    fn error(key: &str) -> Error {
        Error::input(format!("the key `{key}` is written twice, with different values"))
            .with_hint("rename or remove one of the two")
    }
}

/// Parses one value. `first_line` is the number that errors give to the text's first line.
pub(crate) fn parse(text: &str, first_line: usize) -> Parsed {
    let mut parser = Parser::new(text, first_line);
    let value = parser.jiter.peek().map_err(Flaw::from).and_then(|peek| parser.value(peek, &[], 0));
    let value = value.and_then(|value| Ok(parser.jiter.finish().map(|()| value)?));
    parser.take(first_line, value)
}

/// Parses an array into its items.
pub(crate) fn parse_items(text: &str, first_line: usize) -> Result<Vec<Parsed>> {
    let mut parser = Parser::new(text, first_line);
    parser.items().map_err(|flaw| parser.locate(flaw))
}

/// How far the first value of some text reaches.
pub(crate) enum Extent {
    EndsAt(usize),
    Unfinished,
    InvalidAt(usize),
}

pub(crate) fn extent(text: &[u8]) -> Extent {
    let mut jiter = Jiter::new(text).with_allow_inf_nan();
    match jiter.next_skip() {
        Ok(()) => Extent::EndsAt(jiter.current_index()),
        Err(cause) if cause.index >= text.len() => Extent::Unfinished,
        Err(cause) => Extent::InvalidAt(cause.index),
    }
}

/// An error, and the byte that it is about.
struct Flaw(Box<Error>, usize);

impl From<JiterError> for Flaw {
    fn from(JiterError { error_type, index }: JiterError) -> Self {
        use JiterErrorType::JsonError;
        use JsonErrorType::*;
        let invalid = |hint| (format!("not valid JSON: {error_type}"), hint);
        let (message, hint) = match error_type {
            JsonError(NumberOutOfRange) => {
                (format!("a number has more than {MAX_INTEGER_DIGITS} digits"), "send it as a string")
            }
            JsonError(LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape) => (
                "an escape is half of a surrogate pair, which is no character".into(),
                "cut text between characters, not between UTF-16 units",
            ),
            JsonError(
                EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
            ) => ("not valid JSON: it is unfinished at the end of the text".into(), "complete it"),
            JsonError(InvalidEscape) => invalid(r"write a backslash as \\"),
            JsonError(ControlCharacterWhileParsingString) => {
                invalid(r"close the string, or write the character as an escape such as \n")
            }
            _ => invalid("correct the JSON there"),
        };
        Self(Error::input(message).with_hint(hint).into(), index)
    }
}

struct Parser<'a> {
    text: &'a str,
    first_line: usize,
    jiter: Jiter<'a>,
    values: usize,
    id: Option<Json>,
    repeats: Repeats,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, first_line: usize) -> Self {
        let jiter = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        Self { text, first_line, jiter, values: 0, id: None, repeats: Repeats::default() }
    }

    fn take(&mut self, line: usize, value: Result<Json, Flaw>) -> Parsed {
        let value = value.map_err(|flaw| self.locate(flaw));
        Parsed { line, value, id: self.id.take(), repeats: std::mem::take(&mut self.repeats) }
    }

    fn items(&mut self) -> Result<Vec<Parsed>, Flaw> {
        let mut items = Vec::new();
        let mut line = self.first_line;
        let mut counted = 0;
        let mut next = self.jiter.next_array()?;
        while let Some(peek) = next {
            let start = self.jiter.current_index();
            line += self.text[counted..start].matches('\n').count();
            counted = start;
            let value = self.value(peek, &[], 0)?;
            items.push(self.take(line, Ok(value)));
            next = self.jiter.array_step()?;
        }
        self.jiter.finish()?;
        Ok(items)
    }

    /// `keys` lead to the value, if there are as many as its `depth`.
    fn value(&mut self, peek: Peek, keys: &[&str], depth: usize) -> Result<Json, Flaw> {
        self.values += 1;
        self.check_limits(peek, depth)?;
        Ok(match peek {
            Peek::Null => self.jiter.known_null().map(|()| Json::Null)?,
            Peek::True | Peek::False => Json::Bool(self.jiter.known_bool(peek)?),
            Peek::String => Json::String(self.jiter.known_str()?.into()),
            Peek::Array => {
                let mut items = Vec::new();
                let mut next = self.jiter.known_array()?;
                while let Some(peek) = next {
                    items.push(self.value(peek, &[], depth + 1)?);
                    next = self.jiter.array_step()?;
                }
                Json::Array(items)
            }
            Peek::Object => Json::Object(self.object(keys, depth)?),
            _ => Json::of_number(&String::from_utf8_lossy(self.jiter.known_number_bytes(peek)?)),
        })
    }

    fn object(&mut self, keys: &[&str], depth: usize) -> Result<Box<Object>, Flaw> {
        // Inside the state, instructions and descriptions, the prompt shows what Python would read.
        let is_structure = keys.len() == depth
            && matches!(
                keys,
                [] | ["assets" | "gold" | "questions"] | ["questions", _] | ["questions", _, "criteria"]
            );
        let mut entries = Box::new(Object::new());
        let mut next = self.jiter.known_object()?.map(String::from);
        while let Some(key) = next {
            let peek = self.jiter.peek()?;
            let inner_keys = if is_structure { [keys, &[key.as_str()]].concat() } else { Vec::new() };
            let value = self.value(peek, &inner_keys, depth + 1)?;
            // A number that the text ends with may have been cut.
            let may_be_cut = value.number().is_some() && self.jiter.current_index() == self.text.len();
            if depth == 0 && key == "id" && !may_be_cut {
                self.id = Some(value.clone());
            }
            if is_structure && entries.get(&key).is_some_and(|earlier| *earlier != value) {
                self.repeats.note(keys, &key);
            }
            entries.insert(key, value);
            next = self.jiter.next_key()?.map(String::from);
        }
        Ok(entries)
    }

    fn check_limits(&self, peek: Peek, depth: usize) -> Result<(), Flaw> {
        let error = if self.values > MAX_JSON_VALUES {
            Error::input(format!("the JSON has more than the limit of {MAX_JSON_VALUES} values"))
                .with_hint("send less at once, one request per line")
        } else if depth == MAX_JSON_DEPTH && matches!(peek, Peek::Array | Peek::Object) {
            Error::input(format!("the JSON nests deeper than the limit of {MAX_JSON_DEPTH}"))
                .with_hint("flatten the value, or send it as a string")
        } else {
            return Ok(());
        };
        Err(Flaw(error.into(), self.jiter.current_index()))
    }

    /// jiter's own columns count bytes, and an editor's count characters.
    fn locate(&self, Flaw(error, index): Flaw) -> Error {
        let before = &self.text[..self.text.floor_char_boundary(index)];
        let line = self.first_line + before.matches('\n').count();
        let column = 1 + before.chars().rev().take_while(|&character| character != '\n').count();
        error.at(format_args!("line {line}, column {column}")).because(Fault::InvalidJson { line, column })
    }
}
