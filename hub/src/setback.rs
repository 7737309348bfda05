//! Why a call to the official client failed, and the error with a next step that users see of it.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use d3pack_base::Error;
use reqwest::Url;
use serde::Deserialize;

use crate::http::{ENDPOINT_HINT, origin};
use crate::refusal::{facts, requested_wait};
use crate::remote::Remote;
use crate::retry::Failure;

const RERUN_HINT: &str = "check the network and run it again; finished uploads are not sent twice";
const IDENTITY_HINT: &str = "make this CI job a trusted publisher of the repository that HF_OIDC_RESOURCE names, \
                             or unset that and set HF_TOKEN";

/// What `python/d3pack_upload.py` makes of an exception.
#[derive(Deserialize)]
#[serde(tag = "cause", rename_all = "lowercase")]
pub(crate) enum Setback {
    Reply {
        url: String,
        status: u16,
        headers: HashMap<String, String>,
        reason: Option<String>,
    },
    Network {
        url: String,
        reason: String,
    },
    /// Trusted publishing was asked for, and CI gave no identity.
    Identity {
        reason: String,
    },
    Other {
        reason: String,
    },
}

impl Setback {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Reply { status, .. } => Some(*status),
            _ => None,
        }
    }

    pub fn requested_wait(&self) -> Option<Duration> {
        let Self::Reply { status, headers, .. } = self else { return None };
        requested_wait(*status, &headers.try_into().ok()?)
    }

    pub fn explain(&self, Remote { http, repo }: &Remote) -> Failure {
        let parse = |url: &str| Url::parse(url).unwrap_or_else(|_| http.url([]));
        let passing = |error: Error| Failure::Passing(error.with_hint(RERUN_HINT), self.requested_wait());
        let (url, status, facts) = match self {
            Self::Reply { url, status, headers, reason } => {
                let request = headers.get("x-request-id").map(String::as_str);
                (parse(url), *status, facts(http, *status, reason.as_deref(), request))
            }
            Self::Network { url, reason } => {
                return match http.network_fault(&parse(url), &io::Error::other(reason.as_str())) {
                    Failure::Passing(error, _) => passing(error),
                    lasting => lasting,
                };
            }
            Self::Identity { reason } => {
                return Error::input(http.quote(reason)).with_hint(IDENTITY_HINT).into();
            }
            Self::Other { reason } => {
                return passing(Error::environment(format!(
                    "`huggingface_hub` failed: {}",
                    http.quote(reason)
                )));
            }
        };
        let environment = |what: &str| Error::environment(format!("{} {what} ({facts})", origin(&url)));
        let input = |what: String| Error::input(format!("{what} ({facts})"));
        let error = match status {
            429 => return passing(environment("is limiting requests")),
            408 | 500 | 502 | 503 | 504 => return passing(environment("is failing")),
            // Its URL may have expired, or bytes were damaged on the way. Another try gets a fresh one.
            _ if !http.is_hub(&url) || url.query().is_some() => {
                return passing(environment("refused the upload"));
            }
            // The Hub takes one write to a repository at a time.
            409 => return passing(environment("is busy")),
            _ if url.path().ends_with("/oauth/token") => {
                input("the Hub gave no token for this CI job".into()).with_hint(IDENTITY_HINT)
            }
            401 | 403 => input(format!("writing to `{repo}` was refused")).with_hint(
                "set HF_TOKEN to a token that may write there, and check the owner's storage quota",
            ),
            400 | 402 | 413 | 422 => input(format!("`{repo}` did not take the upload"))
                .with_hint("correct what the Hub names, and run it again"),
            _ => environment("gave an unexpected reply")
                .with_hint(format!("check that the branch is not a tag; {ENDPOINT_HINT}")),
        };
        error.into()
    }
}
