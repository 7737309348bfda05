//! Requests that carry a body.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;

use d3pack_base::{Error, Result, text};
use reqwest::blocking::{Body, RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use reqwest::{Method, Url};

use crate::http::{
    Http, LONGEST_TIMEOUT, MAX_API_REPLY_BYTES, MAX_REDIRECTS, Reply, header, origin, redirect_target,
    too_many_redirects,
};
use crate::retry::{Attempt, Failure};

/// Small, because a link that does not take one block within the timeout counts as stalled.
const BLOCK_BYTES: u64 = 64 << 10;
/// The reply may take this many timeouts: buffers have yet to drain, and the server has work to do.
const REPLY_PATIENCE: u32 = 4;

pub(super) const JSON: &str = "application/json";
pub(super) const JSON_LINES: &str = "application/x-ndjson";
pub(super) const LFS_JSON: &str = "application/vnd.git-lfs+json";

/// Fills a block with the body from an offset on. It is asked in order, and from zero for each try.
pub(super) type Fill<'a> = dyn FnMut(u64, &mut [u8]) -> Result<()> + 'a;

/// A request but for its body.
pub(super) struct Outgoing<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub content_type: Option<&'static str>,
    /// The URL is its own credential, so the token stays behind even on the Hub.
    pub signed: bool,
}

pub(super) struct Answer {
    pub reply: Reply,
    pub body: Vec<u8>,
}

impl<'a> Outgoing<'a> {
    pub fn post(url: &'a Url, content_type: &'static str) -> Self {
        Self { method: Method::POST, url, content_type: Some(content_type), signed: false }
    }

    /// Sends `length` bytes, following the redirects that keep the method. Any status is an answer.
    pub fn send(&self, http: &Http, length: u64, fill: &mut Fill) -> Attempt<Answer> {
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = http.request(&self.method, &url, !self.signed);
            if let Some(content_type) = self.content_type {
                let accepted = if content_type == LFS_JSON { LFS_JSON } else { JSON };
                request = request.header(CONTENT_TYPE, content_type).header(ACCEPT, accepted);
            }
            let (response, body) = exchange(http, &url, request, length, fill)?;
            if !matches!(response.status().as_u16(), 307 | 308) {
                return Ok(Answer { reply: Reply { response, hub_headers: HeaderMap::new() }, body });
            }
            url = redirect_target(&url, header(response.headers(), "location"))?;
        }
        Err(too_many_redirects(&url).into())
    }
}

enum Event {
    WantsBlock,
    Done(Box<io::Result<(Response, Vec<u8>)>>),
}

/// The client's timeout covers all of a request's body, which would cut off every long upload. So the request
/// runs on a thread of its own without one, while this thread feeds it and watches for a stall.
fn exchange(
    http: &Http,
    url: &Url,
    request: RequestBuilder,
    length: u64,
    fill: &mut Fill,
) -> Attempt<(Response, Vec<u8>)> {
    let (report, events) = mpsc::channel();
    let (feed, blocks) = mpsc::channel();
    let body = FedBody { report: report.clone(), blocks, block: Cursor::default() };
    let request = request.timeout(LONGEST_TIMEOUT).body(Body::sized(body, length));
    let no_thread = || Error::environment("the upload's thread could not run").with_hint("try again");
    let worker = move || report.send(Event::Done(Box::new(complete(request)))).ok();
    thread::Builder::new().spawn(worker).map_err(|_| no_thread())?;

    let mut offset = 0;
    loop {
        let patience = http.stall_timeout * if offset < length { 1 } else { REPLY_PATIENCE };
        match events.recv_timeout(patience) {
            Ok(Event::WantsBlock) => {
                let mut block = vec![0; BLOCK_BYTES.min(length - offset) as usize];
                fill(offset, &mut block)?;
                offset += block.len() as u64;
                feed.send(block).ok();
            }
            Ok(Event::Done(result)) => {
                return result.map_err(|cause| match http.network_fault(url, &cause) {
                    Failure::Passing(error, wait) => {
                        Failure::Passing(error.with_hint(super::RERUN_HINT), wait)
                    }
                    failure => failure,
                });
            }
            Err(RecvTimeoutError::Timeout) => {
                let message = format!("{} was silent for {}", origin(url), text::duration(patience));
                let hint = format!("{}; HF_HUB_DOWNLOAD_TIMEOUT allows more seconds", super::RERUN_HINT);
                return Err(Failure::Passing(Error::environment(message).with_hint(hint), None));
            }
            Err(RecvTimeoutError::Disconnected) => return Err(no_thread().into()),
        }
    }
}

fn complete(request: RequestBuilder) -> io::Result<(Response, Vec<u8>)> {
    let mut response = request.send().map_err(|cause| io::Error::other(cause.without_url()))?;
    let mut body = Vec::new();
    response.by_ref().take(MAX_API_REPLY_BYTES).read_to_end(&mut body)?;
    Ok((response, body))
}

/// A body that asks for each block in turn. It fails once the feeder has gone, which ends the request.
struct FedBody {
    report: Sender<Event>,
    blocks: Receiver<Vec<u8>>,
    block: Cursor<Vec<u8>>,
}

impl Read for FedBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 {
            self.report.send(Event::WantsBlock).ok();
            self.block = Cursor::new(self.blocks.recv().map_err(io::Error::other)?);
        }
        self.block.read(buffer)
    }
}
