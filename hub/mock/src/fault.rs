//! The ways in which the mock can misbehave.

/// A fault or a variation of the Hub. Faults combine.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Closes the connection after this fraction of a file reply's body or of an upload.
    Cut(f64),
    /// Goes quiet where [`Self::Cut`] would close, keeping the connection open.
    Stall(f64),
    /// Answers a `Range` request with the whole file.
    IgnoreRange,
    /// Inverts the middle byte of a file reply's body or of an upload.
    FlipByte,
    /// Accepts a request and never answers.
    Silence,
    /// Keeps a request waiting until [`MockHub::release`](crate::MockHub::release).
    Hold,
    /// Closes the connection without an answer.
    HangUp,
    /// Carries out a request, then closes the connection without an answer.
    LoseReply,
    /// Answers 429.
    RateLimit {
        /// The `Retry-After` header, in seconds.
        retry_after: u64,
    },
    /// Answers with this status, such as 500.
    Status(u16),
    /// Answers with exactly this.
    Reply {
        /// The status code.
        status: u16,
        /// Names and values.
        headers: Vec<(&'static str, String)>,
        /// The content.
        body: String,
    },
    /// Lists this many entries a page, instead of 1,000.
    PageSize(usize),
    /// Wants large files in parts of this many bytes, instead of 5 MiB.
    PartSize(u64),
    /// Tells an uploader that a file is ignored, as a `.gitignore` would.
    Ignore {
        /// Its path in the repository.
        path: String,
    },
    /// Accepts a commit, but leaves out what it says about one file.
    DropFromCommit {
        /// Its path in the repository.
        path: String,
    },
    /// A mirror with no revision look-up and no listing.
    NoApi,
    /// A mirror that sends neither `ETag` nor any `X-` header.
    NoHubHeaders,
    /// A mirror that refuses `HEAD`.
    NoHead,
    /// A mirror that compresses every small file with gzip, whatever the client accepts.
    Gzip,
    /// A mirror that gives every length as 0 in its listing and in reply to `HEAD`.
    ZeroLengths,
    /// Answers 401 to every request that has a token.
    ExpiredToken,
    /// Gives files, and the hashes of large ones, only to the bearer of `token`.
    Gated {
        /// The token that has access.
        token: String,
    },
}

#[derive(Default)]
pub(crate) struct Faults(Vec<Rule>);

struct Rule {
    part: String,
    times: usize,
    fault: Fault,
}

impl Faults {
    pub fn add(&mut self, part: &str, times: usize, fault: Fault) {
        self.0.push(Rule { part: part.into(), times, fault });
    }

    pub fn release(&mut self) {
        self.0.retain(|rule| !matches!(rule.fault, Fault::Hold));
    }

    /// Uses up one turn of the first fault at `target` that `select` accepts.
    pub fn take<T>(&mut self, target: &str, select: impl Fn(&Fault) -> Option<T>) -> Option<T> {
        self.0.iter_mut().filter(|rule| rule.times > 0 && target.contains(&rule.part)).find_map(|rule| {
            let selected = select(&rule.fault)?;
            rule.times -= 1;
            Some(selected)
        })
    }

    /// After how many of `length` bytes a body stops, and whether it stalls there instead of being cut.
    pub fn interruption(&mut self, target: &str, length: u64) -> Option<(u64, bool)> {
        let (fraction, stall) = self.take(target, |fault| match fault {
            Fault::Cut(fraction) => Some((*fraction, false)),
            Fault::Stall(fraction) => Some((*fraction, true)),
            _ => None,
        })?;
        Some((length.min((length as f64 * fraction) as u64), stall))
    }

    /// [`Self::take`] for a fault that carries no value.
    pub fn strikes(&mut self, target: &str, fault: &Fault) -> bool {
        let same = |other: &Fault| std::mem::discriminant(other) == std::mem::discriminant(fault);
        self.take(target, |other| same(other).then_some(())).is_some()
    }
}
