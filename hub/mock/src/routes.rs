//! Which route answers a request, unless a fault does.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::fault::Fault;
use crate::reads::Exchange;
use crate::reply::{Body, Reply, Routed, bad, json_reply, refusal};
use crate::request::{Origin, Request, SIGNATURE};
use crate::state::{Shared, locked};
use crate::writes::Write;

pub(crate) enum Answer {
    Reply(Reply),
    Silence,
    HangUp,
}

pub(crate) fn answer(logged: &Mutex<Request>, body: Vec<u8>, shared: &Shared) -> Answer {
    let request = &locked(logged).clone();
    let state = &mut *locked(&shared.state);
    let forced = state.faults.take(&request.target, |fault| {
        Some(Answer::Reply(match fault {
            Fault::Silence => return Some(Answer::Silence),
            Fault::HangUp => return Some(Answer::HangUp),
            Fault::Status(status) => Reply::text(*status, ""),
            Fault::RateLimit { retry_after } => Reply::text(429, "").with("Retry-After", retry_after),
            Fault::NoHead if request.method == "HEAD" => Reply::text(405, ""),
            Fault::ExpiredToken if request.authorization.is_some() => {
                refusal(401, "RepoNotFound", "Invalid credentials in Authorization header")
            }
            Fault::NoApi if request.target.starts_with("/api/models/") => Reply::text(404, ""),
            Fault::Reply { status, headers, body } => {
                Reply { status: *status, headers: headers.clone(), body: Body::Bytes(body.clone().into()) }
            }
            _ => return None,
        }))
    });
    forced.unwrap_or_else(|| {
        let (Ok(mut reply) | Err(mut reply)) = if matches!(request.method.as_str(), "GET" | "HEAD") {
            let trusted = request.origin == Origin::Storage || state.admits(request);
            Exchange { request, repos: &state.repos, faults: &mut state.faults, shared, trusted }.route()
        } else {
            route_write(Write { request, logged, state, shared }, body)
        };
        if state.faults.strikes(&request.target, &Fault::LoseReply) {
            return Answer::HangUp;
        }
        if state.faults.strikes(&request.target, &Fault::NoHubHeaders) {
            reply.headers.retain(|(name, _)| !name.starts_with("X-") && *name != "ETag");
        }
        if request.method == "HEAD" && state.faults.strikes(&request.target, &Fault::ZeroLengths) {
            reply
                .headers
                .iter_mut()
                .filter(|(name, _)| *name == "X-Linked-Size")
                .for_each(|header| header.1 = "0".into());
            reply.body = Body::Bytes(Vec::new());
        }
        Answer::Reply(reply)
    })
}

fn route_write(mut write: Write, body: Vec<u8>) -> Routed {
    let request = write.request;
    let (parts, query) = request.split_target();
    let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
    let json = || serde_json::from_slice::<Value>(&body).map_err(|_| bad("The body is not JSON"));
    let repo = |owner: &str, name: &str| format!("{owner}/{}", name.trim_end_matches(".git"));
    if request.origin == Origin::Storage {
        return match parts[..] {
            ["xet", _, _, "v1", "xorbs", _, hash] => write.store_xorb(hash, &body),
            ["xet", owner, name, "v1", "shards"] => write.store_shard(&repo(owner, name), &body),
            // A signed URL admits no second credential.
            ["lfs", ..] if query != SIGNATURE || request.authorization.is_some() => Err(Reply::text(403, "")),
            ["lfs", owner, name, sha256] => write.store_object(&repo(owner, name), sha256, &body),
            ["lfs", _, _, sha256, "part", number] => write.store_part(sha256, number, body),
            _ => Err(Reply::text(404, "")),
        };
    }
    match parts[..] {
        ["api", "complete_multipart", owner, name] if query == SIGNATURE => {
            write.join_parts(&repo(owner, name), &json()?)
        }
        // Any identity from CI, and any login to be renewed, is worth the token that counts.
        ["oauth", "token"] => Ok(json_reply(&json!({"access_token": write.state.token, "expires_in": 3600}))),
        ["api", "validate-yaml"] => Ok(json_reply(&json!({"errors": [], "warnings": []}))),
        _ if !write.state.admits(request) => {
            let status = if request.authorization.is_some() { 403 } else { 401 };
            Err(Reply { status, ..bad("A token with write access is required") })
        }
        ["api", "repos", "create"] => write.create_repo(&json()?),
        ["api", "models", owner, name, "branch", branch] => {
            write.create_branch(&repo(owner, name), branch, &json()?)
        }
        ["api", "models", owner, name, "preupload", branch] => {
            write.preupload(&repo(owner, name), branch, &json()?)
        }
        ["api", "models", owner, name, "commit", branch] => write.commit(&repo(owner, name), branch, &body),
        [owner, name, "info", "lfs", "objects", "batch"] => write.offer_uploads(&repo(owner, name), &json()?),
        [owner, name, "info", "lfs", "objects", "verify"] => write.verify(&repo(owner, name), &json()?),
        _ => Err(Reply::text(404, "")),
    }
}
