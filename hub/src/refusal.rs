//! Turns an unsuccessful reply into an error with a next step.

use d3pack_base::Error;

use crate::http::{ENDPOINT_HINT, Http, Reply, origin};
use crate::retry::{Failure, requested_wait};

/// The status, with the server's reason and its name for the request. `said` is a reason from the body.
pub(crate) fn facts(http: &Http, reply: &Reply, said: Option<&str>) -> String {
    let mut facts = format!("HTTP {}", reply.status());
    let reason = reply.header("x-error-message").or(said);
    for (value, lead) in [(reason, ": "), (reply.header("x-request-id"), "; request ")] {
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
    let facts = facts(http, reply, None);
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
