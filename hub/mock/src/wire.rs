//! Just enough HTTP/1.1: one request a connection.
//!
//! The tests count the bytes before a cut or a stall, so the socket is written here and not through hyper's buffers.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::fault::Fault;
use crate::reply::{Body, Slice};
use crate::request::{Origin, Request};
use crate::routes::{self, Answer};
use crate::state::{Shared, locked};

const MAX_HEAD_BYTES: u64 = 64 << 10;
const BLOCK_BYTES: u64 = 256 << 10;
const POLL: Duration = Duration::from_millis(50);

pub(crate) fn serve(mut stream: TcpStream, origin: Origin, shared: &Shared) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream.try_clone()?);
    let (request, body_bytes) = read_request(&mut reader, origin)?;
    let logged = Arc::new(Mutex::new(request.clone()));
    locked(&shared.state).log.push(logged.clone());
    let Some(body) = receive(&mut reader, body_bytes, &logged, shared)? else { return Ok(()) };
    while locked(&shared.state).faults.strikes(&request.target, &Fault::Hold) && !shared.has_stopped() {
        thread::sleep(POLL);
    }
    let reply = match routes::answer(&logged, body, shared) {
        Answer::Reply(reply) => reply,
        Answer::Silence => {
            let ended = hold(&mut stream, shared);
            locked(&logged).is_abandoned = true;
            return ended;
        }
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

/// The request, and the length of its body.
fn read_request(reader: &mut impl BufRead, origin: Origin) -> io::Result<(Request, u64)> {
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
        is_abandoned: false,
        file: None,
        bytes_sent: 0,
        bytes_received: 0,
        delivered: Vec::new(),
    };
    Ok((request, header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)))
}

/// The request's body, unless it is cut off or stalls.
fn receive(
    reader: &mut impl Read,
    length: u64,
    logged: &Mutex<Request>,
    shared: &Shared,
) -> io::Result<Option<Vec<u8>>> {
    let Request { method, target, .. } = locked(logged).clone();
    let mut interruption = None;
    let mut is_flipped = false;
    if method == "PUT" {
        let faults = &mut locked(&shared.state).faults;
        interruption = faults.interruption(&target, length);
        is_flipped = faults.strikes(&target, &Fault::FlipByte);
    }
    let mut body = Vec::new();
    let received =
        reader.take(interruption.map_or(length, |(bytes, _)| bytes)).read_to_end(&mut body)? as u64;
    locked(logged).bytes_received = received;
    if is_flipped && let Some(middle) = body.get_mut(length as usize / 2) {
        *middle ^= 0xFF;
    }
    // Reading would take in more of the body, so a stall cannot notice a client that has left.
    while matches!(interruption, Some((_, true))) && !shared.has_stopped() {
        thread::sleep(POLL);
    }
    Ok((received == length).then_some(body))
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
    while sent < slice.stop_after && !shared.has_stopped() {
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
    while !shared.has_stopped() {
        match stream.read(&mut [0]) {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => {}
            closed => return closed.map(drop),
        }
    }
    Ok(())
}
