//! Users' bytes as text: UTF-8, or UTF-16 after its byte-order mark.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::{Error, Result};

const HINT: &str = "save the file as UTF-8";

/// A stream in UTF-8, whose bytes [`Self::text`] has yet to check.
pub struct Decoder<R> {
    pub bytes: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    is_utf16: bool,
}

impl<R: BufRead> Decoder<R> {
    pub fn new(mut input: R) -> Result<Self> {
        // A failure to read comes again with the first line.
        let start = input.fill_buf().unwrap_or_default();
        if matches!(start, [0, ..] | [_, 0, ..]) {
            return Err(
                Error::input("it is not text, or is UTF-16 without a byte-order mark").with_hint(HINT)
            );
        }
        let is_utf16 = matches!(start, [0xFE | 0xFF, ..]);
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Ok(Self { bytes: BufReader::new(decoded), is_utf16 })
    }

    /// Some of its bytes, which start on `first_line`. A bad one is refused, or the prompt would silently be another.
    pub fn text<'a>(&self, bytes: &'a [u8], first_line: usize) -> Result<&'a str> {
        let refuse = |at: usize| {
            let line = first_line + bytes[..at].iter().filter(|&&byte| byte == b'\n').count();
            let encoding = if self.is_utf16 { "UTF-16" } else { "UTF-8" };
            Error::input(format!("line {line}: the text is not valid {encoding}")).with_hint(HINT)
        };
        let text = str::from_utf8(bytes).map_err(|cause| refuse(cause.valid_up_to()))?;
        let replaced = self.is_utf16.then(|| text.find(char::REPLACEMENT_CHARACTER)).flatten();
        replaced.map_or(Ok(text), |at| Err(refuse(at)))
    }
}

/// A whole file's text. Line endings stay as they are.
pub fn whole(file: &[u8]) -> Result<String> {
    let mut decoder = Decoder::new(file)?;
    let mut bytes = Vec::new();
    decoder.bytes.read_to_end(&mut bytes).expect("memory can be read");
    Ok(decoder.text(&bytes, 1)?.trim_start_matches('\u{feff}').into())
}
