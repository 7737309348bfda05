//! Splits a file or a pipe into requests.
//!
//! It counts brackets to find where a request ends. serde_json's stream reader cannot take its place: that refuses
//! the `NaN` that Python reads, and cannot go on after a bad line, which here costs only itself.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use d3pack_base::lines::{Line, Lines};
use d3pack_base::{IoContext, Result};
use serde_json::value::RawValue;

use crate::limits::MAX_REQUEST_BYTES;
use crate::request::json::{self, Json, Object};
use crate::request::{too_large, written};
use crate::{MediaPolicy, Request};

/// One request of a file, or the reason that it could not be read.
#[derive(Debug)]
#[non_exhaustive]
pub struct RequestItem {
    /// The line that the request starts on, from 1.
    pub line: usize,
    /// Its `id`, if it has one that can be read, even when the request cannot.
    pub id: Option<serde_json::Value>,
    /// An error names the line and the cause.
    pub request: Result<Request>,
}

/// Reads JSON Lines, pretty-printed requests, or an array of requests, in UTF-8 or UTF-16.
///
/// Each request is yielded as soon as its last line has arrived. A bad line of JSON Lines is one item with
/// an error, and reading goes on. Other keys are kept, so a label file's `gold` is [`Request::extra`].
///
/// ```
/// use d3pack_runtime::{MediaPolicy, RequestReader};
///
/// let text = "{\"state\": oops}\n{\"questions\": {\"q\": {\"type\": \"noul\"}}, \"gold\": {\"q\": true}}\n";
/// let items: Vec<_> = RequestReader::new(text.as_bytes(), MediaPolicy::default()).collect();
/// assert!(items[0].request.is_err());
/// assert_eq!(items[1].request.as_ref().unwrap().extra("gold").unwrap()["q"], true);
/// ```
pub struct RequestReader<R> {
    lines: Lines<R>,
    policy: MediaPolicy,
    /// Its questions are those of requests that have none.
    shared: Option<Request>,
    limit: usize,
    /// Known to be JSON Lines, so no line waits for the next.
    one_per_line: bool,
    /// The lines so far of a value that is still open, and how many brackets are open.
    open: Vec<Line>,
    open_bytes: usize,
    depth: isize,
    ready: VecDeque<Parsed>,
    finished: bool,
}

/// One request's JSON.
struct Parsed {
    line: usize,
    /// As it was written, or empty where that is not known.
    text: String,
    value: Result<Json>,
}

impl Parsed {
    fn of(line: usize, text: Result<String>) -> Self {
        match text {
            Ok(text) => Self { line, value: json::parse(&text, line), text },
            Err(error) => Self { line, text: String::new(), value: Err(error) },
        }
    }
}

impl RequestReader<BufReader<File>> {
    /// Reads a file or a named pipe. Media paths are relative to its folder.
    pub fn open(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) };
        let folder = path.parent().unwrap_or(Path::new(""));
        Ok(Self::new(BufReader::new(file.reading(path)?), MediaPolicy::Files(folder.into())))
    }
}

impl<R: BufRead> RequestReader<R> {
    /// Reads a stream, giving each request `policy`.
    pub fn new(input: R, policy: MediaPolicy) -> Self {
        Self::with_limit(input, policy, MAX_REQUEST_BYTES)
    }

    pub(crate) fn with_limit(input: R, policy: MediaPolicy, limit: usize) -> Self {
        Self {
            lines: Lines::new(input, limit, too_large),
            policy,
            shared: None,
            limit,
            one_per_line: false,
            open: Vec::new(),
            open_bytes: 0,
            depth: 0,
            ready: VecDeque::new(),
            finished: false,
        }
    }

    /// Has a request without `questions` take those of `model`. Not a stable API.
    #[doc(hidden)]
    #[must_use]
    pub fn with_questions_of(self, model: Option<&Request>) -> Self {
        Self { shared: model.cloned(), ..self }
    }

    fn item(&self, Parsed { line, text, value }: Parsed) -> RequestItem {
        let id = match &value {
            Ok(Json::Object(fields)) => fields.get("id").map(Json::to_value),
            _ => written::id(&text),
        };
        let request = value.and_then(|value| {
            let request = match &self.shared {
                Some(shared) => shared.lend_questions(value),
                None => Request::from_json(value),
            };
            let request = request.and_then(|request| request.unless_repeated_in(&text));
            request.map_err(|error| error.at(format_args!("line {line}")))
        });
        RequestItem { line, id, request: request.map(|own| own.with_media_policy(self.policy.clone())) }
    }

    fn accept(&mut self, line: Line) {
        let text = line.text.as_deref().unwrap_or_default();
        if self.open.is_empty() && is_blank(&line) {
            return;
        }
        // A whole request inside an open object means that the lines before it were cut-off JSON Lines.
        if self.open.first().is_some_and(|first| !starts_with(first, '[')) && self.is_whole_request(text) {
            self.one_per_line = true;
            self.close_each_line();
        }
        if self.one_per_line {
            return self.close_line(line);
        }
        let (change, in_string) = brackets(text);
        let is_first = self.open.is_empty();
        self.depth += change;
        self.open_bytes += text.len() + 1;
        self.one_per_line = is_first && self.depth == 0 && starts_with(&line, '{');
        self.open.push(line);
        if self.depth <= 0 || (is_first && in_string) {
            self.close_value();
        } else if self.open_bytes > self.limit {
            // With no end in sight, there is no telling where the next request starts.
            let number = self.take_open()[0].number;
            self.ready.push_back(Parsed::of(number, Err(too_large().at(format_args!("line {number}")))));
            self.finished = true;
        }
    }

    fn is_whole_request(&self, text: &str) -> bool {
        let key = if self.shared.is_some() { "state" } else { "questions" };
        let is_request = |fields: &Object| fields.contains_key("questions") || fields.contains_key(key);
        text.starts_with('{')
            && matches!(json::parse(text, 1), Ok(Json::Object(fields)) if is_request(&fields))
    }

    fn take_open(&mut self) -> Vec<Line> {
        (self.depth, self.open_bytes) = (0, 0);
        std::mem::take(&mut self.open)
    }

    fn close_line(&mut self, Line { number, text }: Line) {
        self.ready.push_back(Parsed::of(number, text));
    }

    fn close_each_line(&mut self) {
        self.take_open().into_iter().filter(|line| !is_blank(line)).for_each(|line| self.close_line(line));
    }

    fn close_value(&mut self) {
        let lines = self.take_open();
        let Some(first) = lines.first() else { return };
        let number = first.number;
        let is_array = starts_with(first, '[');
        let text =
            lines.into_iter().map(|line| line.text).collect::<Result<Vec<_>>>().map(|own| own.join("\n"));
        if !is_array {
            return self.ready.push_back(Parsed::of(number, text));
        }
        match text.and_then(|text| items(&text, number)) {
            Ok(items) => self.ready.extend(items),
            Err(error) => self.ready.push_back(Parsed::of(number, Err(error))),
        }
    }
}

/// The requests of an array.
fn items(text: &str, first_line: usize) -> Result<Vec<Parsed>> {
    let values = json::parse_items(text, first_line)?;
    let mut texts = serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default().into_iter();
    let parsed = |(line, value)| Parsed {
        line,
        text: texts.next().map_or("", RawValue::get).into(),
        value: Ok(value),
    };
    Ok(values.into_iter().map(parsed).collect())
}

impl<R: BufRead> Iterator for RequestReader<R> {
    type Item = RequestItem;

    fn next(&mut self) -> Option<RequestItem> {
        while self.ready.is_empty() && !self.finished {
            if let Some(line) = self.lines.next() {
                self.accept(line);
                continue;
            }
            self.finished = true;
            if self.open.iter().all(|line| starts_with(line, '{') || is_blank(line)) {
                self.close_each_line();
            } else {
                self.close_value();
            }
        }
        let parsed = self.ready.pop_front()?;
        Some(self.item(parsed))
    }
}

fn is_blank(line: &Line) -> bool {
    line.text.as_ref().is_ok_and(|text| text.trim_ascii().is_empty())
}

fn starts_with(line: &Line, bracket: char) -> bool {
    line.text.as_ref().is_ok_and(|text| text.trim_ascii_start().starts_with(bracket))
}

/// How many more brackets a line opens than it closes, and whether it ends inside a string.
fn brackets(text: &str) -> (isize, bool) {
    let mut change = 0;
    let mut in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) => change += 1,
            (b'}' | b']', false) => change -= 1,
            _ => {}
        }
    }
    (change, in_string)
}
