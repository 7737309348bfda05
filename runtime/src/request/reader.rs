//! Splits a file or a pipe into requests.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use d3pack_base::decode::Decoder;
use d3pack_base::{Error, IoContext, Result};

use crate::limits::MAX_REQUEST_BYTES;
use crate::request::json::{self, Extent, Json, Parsed};
use crate::request::too_large;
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
    /// Each key with its value's JSON, if those were asked for. Not a stable API.
    #[doc(hidden)]
    pub fields: Vec<(String, String)>,
}

/// Reads JSON Lines, pretty-printed requests, or an array of requests, in UTF-8, or in UTF-16 with its mark.
///
/// A line of JSON Lines is yielded as soon as it has arrived, and a pretty-printed request at its unindented `}`.
/// A bad line is one item with an error, and reading goes on.
/// Other keys are kept, so a label file's `gold` is [`Request::extra`].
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
    /// None once it has ended.
    input: Option<Decoder<R>>,
    policy: MediaPolicy,
    /// Its questions are those of requests that have none.
    shared: Option<Request>,
    keeps_fields: bool,
    limit: usize,
    /// Known to be JSON Lines, so no line waits for the next.
    one_per_line: bool,
    /// The lines so far of an unfinished value, and the number of the first.
    pending: Vec<u8>,
    line: usize,
    /// How long `pending` must be before it is parsed again, which keeps the work linear.
    retry_at: usize,
    /// The last line was refused for its length before its end was read.
    is_mid_line: bool,
    ready: VecDeque<Parsed>,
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
        let mut ready = VecDeque::new();
        let input = Decoder::new(input).map_err(|error| ready.push_back(Parsed::failed(1, error))).ok();
        let pending = Vec::new();
        Self {
            input,
            policy,
            shared: None,
            keeps_fields: false,
            limit,
            one_per_line: false,
            pending,
            line: 1,
            retry_at: 0,
            is_mid_line: false,
            ready,
        }
    }

    /// Has a request without `questions` take those of `shared`, and can keep what was written. Not a stable API.
    #[doc(hidden)]
    #[must_use]
    pub fn for_sheet(self, shared: Option<&Request>, keeps_fields: bool) -> Self {
        Self { shared: shared.cloned(), keeps_fields, ..self }
    }

    fn item(&self, parsed: Parsed) -> RequestItem {
        let line = parsed.line;
        let id = parsed.id.as_ref().map(|id| id.to_value());
        let names_line = parsed.value.is_err();
        let fields = match &parsed.value {
            Ok(Json::Object(all)) if self.keeps_fields => {
                all.iter().map(|(key, value)| (key.clone(), value.dumped())).collect()
            }
            _ => Vec::new(),
        };
        let request =
            Request::from_parsed(parsed, |value| Request::from_json_with(value, self.shared.as_ref()));
        let place = |error: Error| if names_line { error } else { error.at(format_args!("line {line}")) };
        RequestItem {
            line,
            id,
            fields,
            request: request.map(|own| own.with_media_policy(self.policy.clone())).map_err(place),
        }
    }

    /// Reads one line, and says whether any may follow.
    fn read_line(&mut self, input: &mut Decoder<R>) -> io::Result<bool> {
        if std::mem::take(&mut self.is_mid_line) {
            input.bytes.skip_until(b'\n')?;
        }
        let start = self.pending.len();
        let room = (self.limit + 1).saturating_sub(start).max(1);
        let is_last = input.bytes.by_ref().take(room as u64).read_until(b'\n', &mut self.pending)? == 0;
        if self.pending.len() > self.limit && (start > 0 || !self.pending.ends_with(b"\n")) {
            self.ready
                .push_back(Parsed::failed(self.line, too_large().at(format_args!("line {}", self.line))));
            self.pending.clear();
            self.line += 1;
            self.is_mid_line = true;
            // After several lines, there is no telling where the next request starts.
            return Ok(start == 0);
        }
        // Files joined with `cat` keep their marks.
        if self.pending[start..].starts_with(MARK) {
            self.pending.drain(start..start + MARK.len());
        }
        let boundaries: &[u8] = if is_array(&self.pending) { b"]" } else { b"{}" };
        let is_boundary = self.pending.get(start).is_some_and(|first| boundaries.contains(first));
        if is_last || start == 0 || (is_boundary && self.pending.len() >= self.retry_at) {
            self.split(input, is_last);
            self.retry_at = if start == 0 { 0 } else { 2 * self.pending.len() };
        }
        Ok(!is_last)
    }

    /// Parses all of `pending` but a value that later lines may finish.
    fn split(&mut self, input: &Decoder<R>, is_last: bool) {
        let pending = std::mem::take(&mut self.pending);
        let mut rest = &pending[..];
        while let Some(lines) = self.first_length(rest, is_last).and_then(|length| rest.split_off(..length)) {
            let line = self.line;
            self.line += lines.iter().filter(|&&byte| byte == b'\n').count();
            let parsed = input.text(lines.trim_ascii_end(), line).and_then(|text| match text {
                "" => Ok(Vec::new()),
                _ if is_array(lines) && !self.one_per_line => json::parse_items(text, line),
                _ => Ok(vec![json::parse(text, line)]),
            });
            self.ready.extend(parsed.unwrap_or_else(|error| vec![Parsed::failed(line, error)]));
            let text = lines.trim_ascii();
            self.one_per_line |= text.starts_with(b"{") && !text.contains(&b'\n');
        }
        self.pending = rest.into();
    }

    /// The bytes of the lines that hold the first value of `text`, if that can be told yet.
    fn first_length(&self, text: &[u8], is_last: bool) -> Option<usize> {
        let end_of_line = |from: usize| {
            text[from..].iter().position(|&byte| byte == b'\n').map_or(text.len(), |at| from + at + 1)
        };
        let first_line = Some(end_of_line(0)).filter(|&length| length > 0)?;
        if self.one_per_line || text[..first_line].trim_ascii().is_empty() {
            return Some(first_line);
        }
        Some(match json::extent(text) {
            Extent::EndsAt(end) => end_of_line(end),
            Extent::Unfinished if !is_last => return None,
            Extent::InvalidAt(fault) if fault < first_line => first_line,
            _ if is_array(text) => text.len(),
            // So a line of JSON Lines that was cut off costs only itself.
            _ => text.windows(2).position(|pair| pair == b"\n{").map_or(text.len(), |at| at + 1),
        })
    }
}

const MARK: &[u8] = "\u{feff}".as_bytes();

fn is_array(text: &[u8]) -> bool {
    text.trim_ascii_start().starts_with(b"[")
}

impl<R: BufRead> Iterator for RequestReader<R> {
    type Item = RequestItem;

    fn next(&mut self) -> Option<RequestItem> {
        while self.ready.is_empty() {
            let mut input = self.input.take()?;
            match self.read_line(&mut input) {
                Ok(goes_on) => self.input = goes_on.then_some(input),
                Err(cause) => {
                    let error = Error::environment(format!("cannot read the input: {cause}"));
                    self.ready.push_back(Parsed::failed(self.line, error));
                }
            }
        }
        self.ready.pop_front().map(|parsed| self.item(parsed))
    }
}
