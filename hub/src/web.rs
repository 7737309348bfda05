//! A folder on any web server. It is not the Hub, and so never gets a token.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use d3pack_base::{Error, Fault, IoContext, Progress, Result};
use reqwest::{Method, Url};

use crate::Settings;
use crate::download::{BLOCK_BYTES, OFFLINE_HINT, read_block};
use crate::http::{Http, Reply, is_loopback, is_plain_http};
use crate::meter::Meter;
use crate::refusal::requested_wait;
use crate::retry::{Attempt, Failure};

const RESUME_HINT: &str = "check the address and the network, and try again; downloads resume";

pub struct WebFolder {
    http: Http,
    /// It goes with every file's address, and is never shown, since it may be a signature.
    query: Option<String>,
}

/// One file on its way.
struct Appending<'a> {
    path: &'a str,
    output: File,
    target: &'a Path,
    length: u64,
    limit: u64,
    meter: Meter<'a>,
}

impl WebFolder {
    /// None unless `address` starts with `http://` or `https://`. It may end in the name of `entry`, a file in it.
    pub fn open(address: &str, entry: &str) -> Result<Option<Self>> {
        let scheme = address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        if !matches!(scheme.as_deref(), Some("http" | "https")) {
            return Ok(None);
        }
        let is_safe = |url: &Url| is_plain_http(url) && (url.scheme() == "https" || is_loopback(url));
        let mut url = Url::parse(address).ok().filter(is_safe).ok_or_else(|| {
            Error::input(
                "the address is not plain https, so anyone on the way could change the bundle's programs",
            )
            .with_hint("write it as https://HOST/FOLDER, with no password")
        })?;
        let query = url.query().map(String::from);
        url.set_query(None);
        url.set_fragment(None);
        let endpoint = url.as_str().strip_suffix(&format!("/{entry}")).unwrap_or(url.as_str()).into();
        let settings = Settings { endpoint, token: None, ..Settings::from_env()? };
        if settings.offline {
            return Err(Error::environment(format!("cannot read `{url}`: offline mode is on"))
                .with_hint(OFFLINE_HINT));
        }
        Ok(Some(Self { http: Http::new(&settings)?, query }))
    }

    /// Without its query.
    pub fn location(&self) -> String {
        self.http.url([]).into()
    }

    /// Appends to `target` what it lacks of the file at `path`, which has at most `limit` bytes.
    pub fn append(&self, path: &str, target: &Path, limit: u64, progress: &dyn Progress) -> Result<()> {
        let output = File::options().append(true).open(target).writing(target)?;
        let length = output.metadata().writing(target)?.len();
        let mut file = Appending { path, output, target, length, limit, meter: Meter::new(progress, limit) };
        let mut retries = self.http.retries;
        loop {
            let furthest = file.meter.furthest();
            let failure = match self.request(&mut file) {
                Ok(()) => return Ok(()),
                Err(Failure::Passing(error, wait)) => Failure::Passing(error.with_hint(RESUME_HINT), wait),
                Err(last) => last,
            };
            if file.meter.furthest() > furthest {
                retries = self.http.retries;
            }
            retries.wait_after(failure, &file.meter.waiter)?;
        }
    }

    fn request(&self, file: &mut Appending) -> Attempt<()> {
        let mut url = self.http.url(file.path.split('/'));
        url.set_query(self.query.as_deref());
        let range = (file.length > 0).then(|| format!("bytes={}-", file.length));
        let mut reply = self.http.send(&Method::GET, &url, range.as_deref())?;
        match (reply.status(), reply.extent()) {
            (206, Some((start, _))) if start == file.length => {}
            (200, _) => file.start_over()?,
            (206 | 416, _) => {
                file.start_over()?;
                return Err(Failure::Passing(
                    Error::environment("the server cannot resume a download"),
                    None,
                ));
            }
            _ => return Err(self.refusal(&reply, file.path)),
        }
        let mut content = reply.content();
        let mut buffer = vec![0; BLOCK_BYTES];
        while let block @ [_, ..] =
            read_block(&mut content, &mut buffer).map_err(|cause| self.http.network_fault(&url, &cause))?
        {
            if file.length + block.len() as u64 > file.limit {
                let message =
                    format!("`{}` at `{}` has more than {} bytes", file.path, self.location(), file.limit);
                return Err(Error::check(message)
                    .with_hint("check the address, or upload the bundle again")
                    .into());
            }
            file.output.write_all(block).writing(file.target)?;
            file.length += block.len() as u64;
            file.meter.reach(file.length)?;
        }
        Ok(())
    }

    fn refusal(&self, reply: &Reply, path: &str) -> Failure {
        let status = reply.status();
        let message =
            format!("cannot fetch `{path}` from `{}`: the server answered {status}", self.location());
        if matches!(status, 408 | 429 | 500..) {
            return Failure::Passing(
                Error::environment(message),
                requested_wait(status, reply.response.headers()),
            );
        }
        // Object stores answer 403 for a file that is not there.
        Error::input(message)
            .with_hint("give the address of the folder that holds registry.json; no token is sent, so for the Hub use hf://OWNER/REPO")
            .because(Fault::File { path: path.into(), kind: io::ErrorKind::NotFound })
            .into()
    }
}

impl Appending<'_> {
    fn start_over(&mut self) -> Result<()> {
        self.length = 0;
        self.output.set_len(0).writing(self.target)
    }
}
