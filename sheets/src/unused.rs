//! Naming what a file holds and nothing reads, once.

use std::collections::HashSet;
use std::path::Path;

use d3pack_base::text;
use d3pack_runtime::Request;

const MOST_NAMED_AT_ONCE: usize = 100;
/// A file may have a new key on every line.
const MOST_WARNINGS: usize = 10;

/// The warning for these keys or columns of the file at `path`, if there are any.
pub fn warning(path: &Path, noun: &str, names: &[impl AsRef<str>]) -> Option<String> {
    let listed = text::abridged_names(names.iter().map(AsRef::as_ref), MOST_NAMED_AT_ONCE);
    let plural = if names.len() == 1 { "" } else { "s" };
    (!names.is_empty()).then(|| format!("{} has the unused {noun}{plural} {listed}", subject(path)))
}

/// How a warning starts.
pub fn subject(path: &Path) -> String {
    if path == Path::new("-") { "the input".into() } else { format!("`{}`", path.display()) }
}

/// What has been said of a file of JSON requests so far.
#[derive(Default)]
pub struct UnusedKeys {
    named: HashSet<String>,
    warnings: usize,
    has_own_questions: bool,
}

impl UnusedKeys {
    /// What is new in `request`. `shared` has the questions of `--questions`.
    pub fn in_request(&mut self, path: &Path, request: &Request, shared: Option<&Request>) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.new_keys(path, request));
        if !self.has_own_questions && shared.is_some_and(|shared| !request.asks_as(shared)) {
            self.has_own_questions = true;
            let subject = subject(path);
            warnings.push(format!(
                "{subject} has cases with their own `questions`, for which `--questions` is unused"
            ));
        }
        warnings
    }

    fn new_keys(&mut self, path: &Path, request: &Request) -> Option<String> {
        let new: Vec<_> = request.unused_keys().filter(|key| !self.named.contains(*key)).collect();
        if new.is_empty() || self.warnings > MOST_WARNINGS {
            return None;
        }
        self.named.extend(new.iter().map(|&key| key.into()));
        self.warnings += 1;
        match self.warnings > MOST_WARNINGS {
            true => Some(format!("{} has still more unused keys", subject(path))),
            false => warning(path, "key", &new),
        }
    }
}
