//! Turns an unsuccessful reply into an error with a next step.

use std::time::Duration;

use d3pack_base::Error;
use reqwest::header::HeaderMap;

use crate::http::{ENDPOINT_HINT, Http, Reply, header, origin};
use crate::retry::Failure;

/// The status, with the server's reason and its name for the request.
pub(crate) fn facts(http: &Http, status: u16, reason: Option<&str>, request: Option<&str>) -> String {
    let mut facts = format!("HTTP {status}");
    for (value, lead) in [(reason, ": "), (request, "; request ")] {
        if let Some(value) = value {
            facts += &format!("{lead}{}", http.quote(value));
        }
    }
    facts
}

/// Explains `reply`, which answered a request about `repo` at `revision`.
pub(crate) fn explain(http: &Http, reply: &Reply, repo: &str, revision: &str) -> Failure {
    let status = reply.status();
    let url = reply.response.url();
    let facts = facts(http, status, reply.header("x-error-message"), reply.header("x-request-id"));
    let input = |what: String| Error::input(format!("{what} ({facts})"));
    let environment = |what: &str| Error::environment(format!("{} {what} ({facts})", origin(url)));
    let passing = |error| Failure::Passing(error, requested_wait(status, reply.response.headers()));
    let access = http.access_advice();

    let error = match (reply.header("x-error-code").unwrap_or_default(), status) {
        ("EgressLimitReached", _) => environment("says that the download allowance is used up")
            .with_hint("wait for the allowance to renew, or use another account's HF_TOKEN"),
        (_, 429) => {
            let hint = if http.has_token() { "" } else { "; HF_TOKEN gives a higher limit" };
            return passing(
                environment("is limiting requests").with_hint(format!("try again in five minutes{hint}")),
            );
        }
        (_, 408 | 500 | 502 | 503 | 504) => {
            return passing(environment("is failing").with_hint("try again later; downloads resume"));
        }
        // Storage never saw the token or the names, so its refusal says nothing about them.
        _ if !http.is_hub(url) => environment("refused the download that the Hub sent there")
            .with_hint("try again, and check that your network allows that host"),
        ("GatedRepo", _) => input(format!("`{repo}` is gated"))
            .with_hint(format!("accept its terms at {}, and {access}", http.url(repo.split('/')))),
        ("RevisionNotFound", _) => input(format!("`{repo}` has no revision `{revision}`"))
            .with_hint("give a branch, a tag or a commit hash of that repository"),
        ("RepoNotFound", _) => input(format!("`{repo}` does not exist, or is private"))
            .with_hint(format!("check the name; if it is private, {access}")),
        ("EntryNotFound", _) | (_, 404) => {
            input(format!("{} has no such file in `{repo}` at `{revision}`", origin(url)))
                .with_hint("check the names; a mirror may hold only part of the Hub")
        }
        (_, 401 | 403) => input(format!("{} refused access to `{repo}`", origin(url)))
            .with_hint(format!("check the name; if it is private or gated, {access}")),
        _ => environment("gave an unexpected reply").with_hint(ENDPOINT_HINT),
    };
    error.into()
}

/// The wait that a reply asks for: until a spent quota renews, else its `Retry-After`.
pub(crate) fn requested_wait(status: u16, headers: &HeaderMap) -> Option<Duration> {
    let until_renewal = |quota: &str| {
        let field =
            |name| quota.split(';').find_map(|field| field.trim().strip_prefix(name)?.parse::<u64>().ok());
        (field("r=")? == 0).then_some(field("t=")?.saturating_add(1))
    };
    let quotas = header(headers, "ratelimit").filter(|_| status == 429).unwrap_or_default();
    let seconds = quotas.split(',').filter_map(until_renewal).max();
    seconds.or_else(|| header(headers, "retry-after")?.parse().ok()).map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_quota_outranks_retry_after() {
        let wait = |status, quota: &str, retry_after: &str| {
            let mut headers = HeaderMap::new();
            headers.insert("ratelimit", quota.parse().unwrap());
            headers.insert("retry-after", retry_after.parse().unwrap());
            requested_wait(status, &headers).map(|wait| wait.as_secs())
        };
        assert_eq!(wait(429, "\"api\";r=0;t=55", "7"), Some(56));
        assert_eq!(wait(429, "\"api\";r=3;t=55", "7"), Some(7));
        assert_eq!(wait(503, "\"api\";r=0;t=55", "7"), Some(7));
        assert_eq!(wait(429, "", "Wed, 21 Oct 2026 07:28:00 GMT"), None);
    }
}
