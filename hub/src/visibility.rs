//! Whether anyone may download a repository's files.

use d3pack_base::Result;
use serde_json::Value;

use crate::remote::Lookup;
use crate::wait::Waiter;
use crate::{Hub, names};

impl Hub {
    /// Whether the server calls `repo` neither private nor gated, and gives this client its file `path` at
    /// `revision`. Ask a client with no token. The cache is never asked, so offline it is false.
    pub fn is_public(&self, repo: &str, revision: &str, path: &str) -> Result<bool> {
        names::check_repo(repo)?;
        names::check_revision(revision)?;
        names::check_path(path)?;
        let Some(remote) = self.remote(repo) else { return Ok(false) };
        let waiter = Waiter::silent();
        // A company's mirror may add a token of its own, so getting the file is not enough.
        let answer = remote.ask_api(&remote.api_url("revision", revision), revision, &waiter)?;
        let info: Value = answer.and_then(|(_, body)| serde_json::from_slice(&body).ok()).unwrap_or_default();
        if info["private"] != false || !matches!(info["gated"], Value::Null | Value::Bool(false)) {
            return Ok(false);
        }
        Ok(matches!(remote.look_up(revision, path)?, Lookup::Found(_)))
    }
}
