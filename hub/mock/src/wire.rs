//! Just enough HTTP/1.1: one request a connection, with control over every byte of the reply.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::receive::{self, Received};
use crate::{Origin, Request, Shared, locked, routes};

const MAX_HEAD_BYTES: u64 = 64 << 10;
const BLOCK_BYTES: u64 = 256 << 10;
const POLL: Duration = Duration::from_millis(50);

pub(crate) enum Answer {
    Reply(Reply),
    Silence,
    HangUp,
}

pub(crate) struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Body,
}

pub(crate) enum Body {
    Bytes(Vec<u8>),
    File(Box<Slice>),
}

/// Part of a file, and what goes wrong while it is sent.
pub(crate) struct Slice {
    pub path: String,
    pub source: PathBuf,
    pub start: u64,
    pub length: u64,
    /// Less than `length` when the reply is cut or stalls.
    pub stop_after: u64,
    pub stall: bool,
    pub flip_at: Option<u64>,
}

impl Reply {
    pub fn text(status: u16, text: impl Into<String>) -> Self {
        Self { status, headers: Vec::new(), body: Body::Bytes(text.into().into()) }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

pub(crate) fn serve(mut stream: TcpStream, origin: Origin, shared: &Shared) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream.try_clone()?);
    let (request, body_bytes) = read_request(&mut reader, origin)?;
    let logged = Arc::new(Mutex::new(request.clone()));
    locked(&shared.state).log.push(logged.clone());
    let body =
        match body_bytes.map(|length| receive::body(&mut reader, length, &logged, shared)).transpose()? {
            None => None,
            Some(Received::Whole(body)) => Some(body),
            Some(Received::Cut) => return Ok(()),
            Some(Received::Stalled) => {
                // Reading would take in more of the body, so this cannot notice a client that has left.
                while !shared.stopped.load(Ordering::SeqCst) {
                    thread::sleep(POLL);
                }
                return Ok(());
            }
        };
    let answer = routes::answer(&logged, body, shared);
    let reply = match answer {
        Answer::Reply(reply) => reply,
        Answer::Silence => return hold(&mut stream, shared),
        Answer::HangUp => return Ok(()),
    };
    locked(&logged).status = reply.status;

    let length = match &reply.body {
        Body::Bytes(bytes) => bytes.len() as u64,
        Body::File(slice) => slice.length,
    };
    let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let status = reply.status;
    let head =
        format!("HTTP/1.1 {status} \r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n");
    stream.write_all(head.as_bytes())?;
    match reply.body {
        _ if request.method == "HEAD" => Ok(()),
        Body::Bytes(bytes) => {
            locked(&logged).bytes_sent = length;
            stream.write_all(&bytes)
        }
        Body::File(slice) => send_slice(&mut stream, &slice, &logged, shared),
    }
}

/// The request, and the length of its body if it states one.
fn read_request(reader: &mut impl BufRead, origin: Origin) -> io::Result<(Request, Option<u64>)> {
    let mut reader = reader.take(MAX_HEAD_BYTES);
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).map_err(io::Error::other)?;
    let header = |name: &str| {
        let header = parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(header.value).into_owned())
    };
    let request = Request {
        origin,
        method: parsed.method.unwrap_or_default().into(),
        target: parsed.path.unwrap_or_default().into(),
        authorization: header("authorization"),
        range: header("range"),
        status: 0,
        file: None,
        bytes_sent: 0,
        content_type: header("content-type"),
        bytes_received: 0,
        inline: Vec::new(),
    };
    Ok((request, header("content-length").and_then(|length| length.parse().ok())))
}

fn send_slice(
    stream: &mut TcpStream,
    slice: &Slice,
    logged: &Mutex<Request>,
    shared: &Shared,
) -> io::Result<()> {
    locked(logged).file = Some(slice.path.clone());
    let mut file = File::open(&slice.source)?;
    file.seek(SeekFrom::Start(slice.start))?;
    let mut buffer = vec![0; BLOCK_BYTES as usize];
    let mut sent = 0;
    while sent < slice.stop_after && !shared.stopped.load(Ordering::SeqCst) {
        let end = slice.stop_after.min(sent + BLOCK_BYTES);
        let block = &mut buffer[..(end - sent) as usize];
        file.read_exact(block)?;
        if let Some(at) = slice.flip_at.filter(|at| (sent..end).contains(at)) {
            block[(at - sent) as usize] ^= 0xFF;
        }
        // Counted first, so that a client never holds bytes that the log lacks.
        locked(logged).bytes_sent = end;
        stream.write_all(block)?;
        sent = end;
    }
    if slice.stall { hold(stream, shared) } else { Ok(()) }
}

/// Keeps the connection open until the client gives up or the mock stops.
fn hold(stream: &mut TcpStream, shared: &Shared) -> io::Result<()> {
    stream.set_read_timeout(Some(POLL))?;
    while !shared.stopped.load(Ordering::SeqCst) {
        match stream.read(&mut [0]) {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => {}
            closed => return closed.map(drop),
        }
    }
    Ok(())
}
