//! The numbered lines of a UTF-8 or UTF-16 stream, each read only when asked for.
//!
//! A decoding crate would not do. Those tell UTF-16 only by its byte-order mark, which input need not
//! have, and they replace a bad byte where we must refuse its line, or the prompt would silently be another.

use std::io::{self, BufRead, Chain, Cursor, Read};

use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Utf8,
    Utf16Little,
    Utf16Big,
}

pub struct Line {
    pub number: usize,
    /// Without its line ending, or any byte-order mark before it.
    pub text: Result<String>,
}

pub struct Lines<R> {
    /// The bytes that were read to tell the encoding, then the rest.
    input: Chain<Cursor<Vec<u8>>, R>,
    encoding: Option<Encoding>,
    limit: usize,
    too_long: fn() -> Error,
    number: usize,
    /// The last line was refused for its length before its end was read.
    mid_line: bool,
    failed: bool,
    keeps_endings: bool,
}

impl<R: BufRead> Lines<R> {
    /// Lines of more than `limit` bytes, or UTF-16 units, give the error `too_long`.
    pub fn new(input: R, limit: usize, too_long: fn() -> Error) -> Self {
        let input = Cursor::default().chain(input);
        Self {
            input,
            encoding: None,
            limit,
            too_long,
            number: 0,
            mid_line: false,
            failed: false,
            keeps_endings: false,
        }
    }

    /// The whole text, with its line endings and any byte-order mark as they were written.
    pub fn into_text(self) -> Result<String> {
        Self { keeps_endings: true, ..self }.map(|line| line.text).collect()
    }

    /// JSON starts with an ASCII character, so UTF-16 shows even without its mark.
    fn detect(&mut self) -> io::Result<Encoding> {
        let (start, rest) = self.input.get_mut();
        rest.take(2).read_to_end(start.get_mut())?;
        Ok(match start.get_ref()[..] {
            [0, 0] => {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 or UTF-16 text"));
            }
            [0xFF, 0xFE] | [_, 0] => Encoding::Utf16Little,
            [0xFE, 0xFF] | [0, _] => Encoding::Utf16Big,
            _ => Encoding::Utf8,
        })
    }

    /// The next line's bytes with their line ending, or as many as make it too long. Empty at the end.
    fn raw_line(&mut self, encoding: Encoding) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let newline: &[u8] = match encoding {
            Encoding::Utf8 => b"\n",
            Encoding::Utf16Little => b"\n\0",
            Encoding::Utf16Big => b"\0\n",
        };
        let unit = newline.len();
        let mut input = self.input.by_ref().take(((self.limit + 1) * unit) as u64);
        let mut ended = false;
        while !ended && input.read_until(b'\n', &mut bytes)? > 0 {
            if !bytes.len().is_multiple_of(unit) {
                input.by_ref().take(1).read_to_end(&mut bytes)?;
            }
            ended = bytes.ends_with(newline);
        }
        self.mid_line = !ended && input.limit() == 0;
        Ok(bytes)
    }

    fn read(&mut self) -> io::Result<Option<Result<String>>> {
        let encoding = self.encoding.map_or_else(|| self.detect(), Ok)?;
        self.encoding = Some(encoding);
        while self.mid_line {
            self.raw_line(encoding)?;
        }
        let bytes = self.raw_line(encoding)?;
        Ok(if self.mid_line {
            Some(Err((self.too_long)()))
        } else {
            (!bytes.is_empty()).then(|| decode(bytes, encoding))
        })
    }
}

impl<R: BufRead> Iterator for Lines<R> {
    type Item = Line;

    fn next(&mut self) -> Option<Line> {
        if self.failed {
            return None;
        }
        let text = self.read().unwrap_or_else(|cause| {
            self.failed = true;
            let message = format!("cannot read the input: {cause}");
            Some(Err(match cause.kind() {
                io::ErrorKind::InvalidData => Error::input(message).with_hint("give a file of JSON requests"),
                _ => Error::environment(message),
            }))
        });
        self.failed |= text.is_none();
        self.number += 1;
        let number = self.number;
        let text = if self.keeps_endings { text? } else { text?.map(bare) };
        Some(Line { number, text: text.map_err(|error| error.at(format_args!("line {number}"))) })
    }
}

fn decode(bytes: Vec<u8>, encoding: Encoding) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
    };
    let (text, name) = match encoding {
        Encoding::Utf8 => (String::from_utf8(bytes).ok(), "UTF-8"),
        Encoding::Utf16Little => (utf16(&bytes, u16::from_le_bytes), "UTF-16"),
        Encoding::Utf16Big => (utf16(&bytes, u16::from_be_bytes), "UTF-16"),
    };
    text.ok_or_else(|| {
        Error::input(format!("the text is not valid {name}")).with_hint("save the file as UTF-8")
    })
}

fn bare(mut text: String) -> String {
    text.truncate(text.trim_end_matches(['\r', '\n']).len());
    // Files joined with `cat` keep their marks, so any line may start with one.
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    text
}
