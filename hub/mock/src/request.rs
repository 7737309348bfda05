//! What a client asked, as the log keeps it.

use std::borrow::Cow;

use d3pack_base::hash::FileDigest;
use percent_encoding::percent_decode_str;

/// The query of every storage URL. A client must keep it out of its messages.
pub const SIGNATURE: &str = "signature=mock-secret-signature";

/// Which of the two servers a request reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The endpoint.
    Hub,
    /// Where large files redirect to.
    Storage,
}

/// One line of the request log.
#[derive(Clone, Debug)]
pub struct Request {
    /// The server that was asked.
    pub origin: Origin,
    /// Such as `GET`.
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    /// The `Authorization` header.
    pub authorization: Option<String>,
    /// The `Range` header.
    pub range: Option<String>,
    /// The reply's status, or zero if there was none.
    pub status: u16,
    /// Whether the client left while it was given [`Fault::Silence`](crate::Fault::Silence).
    pub is_abandoned: bool,
    /// The repository path of the file whose content the reply carried.
    pub file: Option<String>,
    /// The bytes of body sent so far.
    pub bytes_sent: u64,
    /// The bytes of the request's own body that have arrived.
    pub bytes_received: u64,
    /// The files that a commit carried inside it, or that a Xet shard completed.
    pub delivered: Vec<FileDigest>,
}

impl Request {
    /// The decoded parts of the target's path, and its query.
    pub(crate) fn split_target(&self) -> (Vec<Cow<'_, str>>, &str) {
        let (path, query) = self.target.split_once('?').unwrap_or((&self.target, ""));
        (path.split('/').skip(1).map(|part| percent_decode_str(part).decode_utf8_lossy()).collect(), query)
    }
}
