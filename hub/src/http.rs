//! Requests: TLS, redirects, who gets the token, and what a message may show.

use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use d3pack_base::{Error, Fault, Result, files, text};
use flate2::read::MultiGzDecoder;
use reqwest::blocking::{Client, Response};
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderMap, HeaderValue, RANGE};
use reqwest::{Certificate, Method, Url, redirect};

use crate::Settings;
use crate::retry::{Attempt, Failure, Retries};

const MAX_REDIRECTS: usize = 10;
const MAX_API_REPLY_BYTES: u64 = 64 << 20;
const MAX_CERTIFICATE_FILE_BYTES: u64 = 16 << 20;
const MAX_QUOTED_CHARS: usize = 300;
/// Deadlines are computed from the timeout, and would overflow on an absurd one.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// The advice for a server that breaks the protocol.
pub(crate) const ENDPOINT_HINT: &str = "check that HF_ENDPOINT is the Hub or a faithful mirror of it";

pub(crate) struct Http {
    client: Client,
    endpoint: Url,
    token: Option<String>,
    authorization: Option<HeaderValue>,
    withholds_token: bool,
    /// The Hub has turned the token down, so reads go without it.
    is_token_refused: AtomicBool,
    pub stall_timeout: Duration,
    pub retries: Retries,
}

/// The reply at the end of any redirects.
pub(crate) struct Reply {
    pub response: Response,
    /// The headers of every reply from the Hub's own origin on the way. The first of each name counts.
    pub hub_headers: HeaderMap,
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

impl Reply {
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(self.response.headers(), name)
    }

    /// The offset at which the body starts, and the whole file's length where the reply gives it.
    pub fn extent(&self) -> Option<(u64, Option<u64>)> {
        if self.is_compressed() {
            // Its length and range are those of the compressed bytes.
            return (self.status() != 206).then_some((0, None));
        }
        if self.status() != 206 {
            return Some((0, stated_length(self.header("content-length"))));
        }
        let (range, total) = self.header("content-range")?.strip_prefix("bytes ")?.split_once('/')?;
        Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
    }

    /// Some mirrors compress text although they were asked not to. The client's own decoder would hide that.
    fn is_compressed(&self) -> bool {
        self.header("content-encoding").is_some_and(|coding| coding.to_ascii_lowercase().ends_with("gzip"))
    }

    /// The body, as the file has it.
    pub fn content(&mut self) -> Box<dyn Read + '_> {
        match self.is_compressed() {
            true => Box::new(MultiGzDecoder::new(&mut self.response)),
            false => Box::new(&mut self.response),
        }
    }
}

/// A mirror that does not know a file's length may say 0.
pub(crate) fn stated_length(value: Option<&str>) -> Option<u64> {
    value?.parse().ok().filter(|&length| length > 0)
}

impl Http {
    pub fn new(settings: &Settings) -> Result<Self> {
        let endpoint = parse_endpoint(&settings.endpoint)?;
        let token = settings.token.clone().filter(|_| !settings.withholds_token);
        let authorization = token.as_deref().map(bearer).transpose()?;
        let stall_timeout = settings.stall_timeout.min(LONGEST_TIMEOUT);

        // This fails only when the program has already chosen a provider, which then serves.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
        rustls::crypto::ring::default_provider().install_default().ok();
        // The blocking client applies its timeout to each read, not to the whole body.
        let mut builder = Client::builder()
            .user_agent(concat!("d3pack/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(stall_timeout);
        if is_loopback(&endpoint) {
            builder = builder.no_proxy();
        }
        // Only on Linux does the system's verifier read SSL_CERT_FILE by itself.
        if let Some(path) = &settings.certificates {
            builder = builder.tls_certs_merge(read_certificates(path)?);
        }
        let client = builder.build().map_err(|cause| {
            Error::environment(format!("cannot set up HTTPS: {}", root_cause(&cause)))
                .with_hint("install the system's CA certificates, or point SSL_CERT_FILE at a PEM file")
        })?;
        Ok(Self {
            client,
            endpoint,
            token,
            authorization,
            withholds_token: settings.withholds_token,
            is_token_refused: AtomicBool::new(false),
            stall_timeout,
            retries: Retries::new(settings),
        })
    }

    /// The endpoint followed by `segments`, each of them percent-encoded whole.
    pub fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        url
    }

    pub fn is_hub(&self, url: &Url) -> bool {
        url.origin() == self.endpoint.origin()
    }

    /// Whether the Hub is on this machine, and so is reached by no proxy.
    pub fn is_local(&self) -> bool {
        is_loopback(&self.endpoint)
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// How to get at a repository that is private or gated.
    pub fn access_advice(&self) -> &'static str {
        match self.has_token() {
            _ if self.withholds_token => {
                "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, and set HF_TOKEN to a token that may read it"
            }
            true if self.is_token_refused.load(Ordering::Relaxed) => {
                "replace your token, which the Hub refuses; it may have expired"
            }
            true => "check that your token may read it",
            false => "set HF_TOKEN to a token that may read it",
        }
    }

    /// Sends one request and follows its redirects. Any status is a reply.
    pub fn send(&self, method: &Method, url: &Url, range: Option<&str>) -> Attempt<Reply> {
        let with_token = self.has_token() && !self.is_token_refused.load(Ordering::Relaxed);
        let reply = self.follow(method, url, range, with_token)?;
        if !(with_token && reply.status() == 401 && self.is_hub(reply.response.url())) {
            return Ok(reply);
        }
        // The Hub answers an expired token with 401 even where it needs none.
        self.is_token_refused.store(true, Ordering::Relaxed);
        let anonymous = self.follow(method, url, range, false)?;
        Ok(if anonymous.status() == 401 { reply } else { anonymous })
    }

    fn follow(&self, method: &Method, url: &Url, range: Option<&str>, with_token: bool) -> Attempt<Reply> {
        let mut url = url.clone();
        let mut hub_headers = HeaderMap::new();
        for _ in 0..=MAX_REDIRECTS {
            let mut request =
                self.client.request(method.clone(), url.clone()).header(ACCEPT_ENCODING, "identity");
            // This is the only place that attaches the token, and only for the Hub's origin.
            if let Some(authorization) =
                self.authorization.as_ref().filter(|_| with_token && self.is_hub(&url))
            {
                request = request.header(AUTHORIZATION, authorization);
            }
            if let Some(range) = range {
                request = request.header(RANGE, range);
            }
            let response = request.send().map_err(|cause| self.network_fault(&url, &cause.without_url()))?;
            let redirected = matches!(response.status().as_u16(), 301 | 302 | 303 | 307 | 308);
            if self.is_hub(&url) {
                // A redirect's own ETag describes its few bytes of text, not the file.
                for (name, value) in
                    response.headers().iter().filter(|(name, _)| !redirected || *name != "etag")
                {
                    hub_headers.entry(name).or_insert_with(|| value.clone());
                }
            }
            if !redirected {
                return Ok(Reply { response, hub_headers });
            }
            url = redirect_target(&url, header(response.headers(), "location"))?;
        }
        let message = format!("{} redirects more than {MAX_REDIRECTS} times", origin(&url));
        Err(Error::environment(message).with_hint(ENDPOINT_HINT).into())
    }

    /// Reads the body of an API reply.
    pub fn read_body(&self, reply: &mut Reply) -> Attempt<Vec<u8>> {
        let mut body = Vec::new();
        let read = reply.content().take(MAX_API_REPLY_BYTES + 1).read_to_end(&mut body);
        if read.map_err(|cause| self.network_fault(reply.response.url(), &cause))? as u64
            > MAX_API_REPLY_BYTES
        {
            let message = format!("the server's reply is over {}", text::size(MAX_API_REPLY_BYTES));
            return Err(Error::environment(message).with_hint(ENDPOINT_HINT).into());
        }
        Ok(body)
    }

    /// Describes a failure to talk to `url`, naming only its origin since the rest may be signed.
    pub fn network_fault(&self, url: &Url, cause: &dyn std::error::Error) -> Failure {
        let origin = origin(url);
        let cause = self.quote(&root_cause(cause));
        if cause.contains("timed out") {
            let error = Error::environment(format!(
                "{origin} sent nothing for {}",
                text::duration(self.stall_timeout)
            ));
            let hint = "try again, or allow more seconds with HF_HUB_DOWNLOAD_TIMEOUT; downloads resume";
            return Failure::Passing(error.with_hint(hint), None);
        }
        let error = Error::environment(format!("the connection to {origin} failed: {cause}"));
        if cause.contains("certificate") {
            return error
                .with_hint("if a proxy signs your traffic, point SSL_CERT_FILE at its certificate")
                .into();
        }
        let hint =
            "check the network and try again (downloads resume), or set HF_HUB_OFFLINE=1 to use the cache";
        Failure::Passing(error.with_hint(hint).because(Fault::Unreachable), None)
    }

    /// Someone else's words made fit to show: short, printable, and with no token or URL query.
    pub fn quote(&self, words: &str) -> String {
        let words = self.token.as_ref().map_or(words.into(), |token| words.replace(token, "[token]"));
        let words = words.split_whitespace().map(|word| match word.split_once('?') {
            Some((before, query)) if !query.is_empty() => before,
            _ => word,
        });
        text::join(words, " ").chars().filter(|c| !c.is_control()).take(MAX_QUOTED_CHARS).collect()
    }
}

pub(crate) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

pub(crate) fn is_plain_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn parse_endpoint(endpoint: &str) -> Result<Url> {
    // The value is not echoed: the likeliest thing wrong with it is a secret inside.
    let usable = |url: &Url| is_plain_http(url) && url.query().is_none() && url.fragment().is_none();
    Url::parse(endpoint.trim_end_matches('/')).ok().filter(usable).ok_or_else(|| {
        Error::input("the Hub endpoint is not a plain http or https URL")
            .with_hint("set HF_ENDPOINT to https://HOST with no password or query, or unset it")
    })
}

fn redirect_target(from: &Url, location: Option<&str>) -> Result<Url> {
    let problem = match location.and_then(|location| from.join(location).ok()).filter(is_plain_http) {
        Some(to) if from.scheme() == "https" && to.scheme() == "http" => "from https to http",
        Some(to) => return Ok(to),
        None => "to something that is not a plain http or https URL",
    };
    Err(Error::environment(format!("{} redirects {problem}", origin(from))).with_hint(ENDPOINT_HINT))
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let printable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let mut value =
        HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| printable).ok_or_else(|| {
            Error::input("the Hugging Face token is empty, or has spaces or unprintable characters")
                .with_hint("copy it again into HF_TOKEN or the token file")
        })?;
    value.set_sensitive(true);
    Ok(value)
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate>> {
    let hint = "point SSL_CERT_FILE at a PEM file of certificates, or unset it";
    let pem = files::read(path, MAX_CERTIFICATE_FILE_BYTES).map_err(|error| error.with_hint(hint))?;
    let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    certificates
        .ok_or_else(|| Error::input(format!("`{}` holds no certificate", path.display())).with_hint(hint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_scheme_host_or_port_is_not_the_hub() {
        let http = Http::new(&Settings::new("https://localhost/mirror", "")).unwrap();
        let urls = [
            "https://localhost:443/a",
            "http://localhost:443",
            "https://localhost:444",
            "https://a.localhost",
        ];
        assert_eq!(urls.map(|url| http.is_hub(&Url::parse(url).unwrap())), [true, false, false, false]);
        assert_eq!(http.url(["refs/pr/1", "a b"]).path(), "/mirror/refs%2Fpr%2F1/a%20b");
    }

    #[test]
    fn a_redirect_may_not_drop_tls() {
        let from = Url::parse("https://localhost/a/b").unwrap();
        assert_eq!(redirect_target(&from, Some("../c?d")).unwrap().as_str(), "https://localhost/c?d");
        let error = redirect_target(&from, Some("http://localhost/c?secret")).unwrap_err();
        assert_eq!(error.to_string(), "https://localhost redirects from https to http");
    }
}
