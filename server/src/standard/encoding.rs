//! Undoing a body's `Content-Encoding`, in bounded memory and time.
//!
//! tower-http's decompression is not used: it would give strangers' bytes to a decoder in C, on the one thread that
//! serves every connection.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, header};
use d3pack_base::{Error, text};
use flate2::read::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::refusal::Refusal;

/// Millions of empty frames or blocks take long and give nothing. The largest honest body needs a tenth of this.
const MAX_TIME: Duration = Duration::from_secs(3);

/// It stops as soon as the result is over `limit`.
pub fn decompress(headers: &HeaderMap, body: Vec<u8>, limit: usize) -> Result<Vec<u8>, Refusal> {
    let names =
        headers.get_all(header::CONTENT_ENCODING).iter().map(|name| String::from_utf8_lossy(name.as_bytes()));
    let name = text::join(names, ", ").to_lowercase();
    let source = Timed { rest: &body, deadline: Instant::now() + MAX_TIME };
    let plain = match name.as_str() {
        "" | "identity" => return Ok(body),
        "zstd" => zstd(source, limit),
        "gzip" | "x-gzip" => gzip(source, limit),
        _ => return Err(Refusal::Encoding(name)),
    };
    let invalid = |cause| {
        Error::input(format!("the body is not valid {name}: {cause}")).with_hint("check `Content-Encoding`")
    };
    plain.map_err(invalid)?.ok_or(Refusal::TooLarge(limit))
}

struct Timed<'a> {
    rest: &'a [u8],
    deadline: Instant,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::Error::other(format!("it takes over {} to unpack", text::duration(MAX_TIME))));
        }
        self.rest.read(buffer)
    }
}

fn gzip(source: Timed, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut plain = Vec::new();
    MultiGzDecoder::new(source).take(limit as u64 + 1).read_to_end(&mut plain)?;
    Ok((plain.len() <= limit).then_some(plain))
}

/// The crate's streaming reader would first fill the window that a frame asks for. Here no more is decoded than may
/// be kept, so any window will do.
fn zstd(mut source: Timed, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut plain = Vec::new();
    while !source.rest.is_empty() {
        // One that is used again would reserve its whole window.
        let mut frame = FrameDecoder::new();
        frame.set_max_window_size(u64::MAX);
        match frame.init(&mut source) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length, ..
            })) => {
                source.rest.split_off(..length as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
                continue;
            }
            started => started.map_err(io::Error::other)?,
        }
        let room = BlockDecodingStrategy::UptoBytes(limit - plain.len() + 1);
        let is_whole = frame.decode_blocks(&mut source, room).map_err(io::Error::other)?;
        if !is_whole || plain.len() + frame.can_collect() > limit {
            return Ok(None);
        }
        frame.collect_to_writer(&mut plain)?;
        if frame.get_checksum_from_data().is_some_and(|sum| Some(sum) != frame.get_calculated_checksum()) {
            return Err(io::Error::other("its checksum is wrong"));
        }
    }
    Ok(Some(plain))
}
