//! `d3pack outdated`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Progress, Result, files, text};
use d3pack_checkpoint::names;
use d3pack_hub::{Hub, RemoteFile, Settings, Snapshot};
use d3pack_registry::format::Entry;
use d3pack_registry::{Family, Member};
use d3pack_terminal::{self as terminal, Terminal};
use serde::Serialize;

use crate::place::subject::{Subject, subjects};
use crate::source::recorded::is_part_of_model;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  d3pack outdated
  d3pack outdated index.json --json")]
pub struct Outdated {
    /// A bundle, its registry.json, an index, or hf://OWNER/REPO[@REVISION][/FOLDER] [default: the pinned family]
    target: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Outdated {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let subjects = self.target.as_ref().map(|target| subjects(target, None)).transpose()?;
        let standings = compare_all(subjects.as_deref(), terminal)?;
        if self.json {
            terminal::print_json_line(&standings)?;
        } else {
            let rows: Vec<_> = standings.iter().map(row).collect();
            terminal::print(&terminal::table(&["NAME", "DIGEST", "REVISION", "MAIN", "STATE"], &rows))?;
        }
        let outdated: Vec<_> =
            standings.iter().filter(|it| it.state == State::Outdated).map(|it| &it.name).collect();
        if outdated.is_empty() {
            return standings.iter().find_map(|it| Some(it.error.clone()?.at(&it.name))).map_or(Ok(()), Err);
        }
        let hint = match standings.iter().any(|it| it.state == State::Outdated && !it.adapter.is_empty()) {
            true => {
                "convert the new model with `--revision main`; an adapter fits only the weights that it was trained on"
            }
            false => "convert the new model with `--revision main`",
        };
        Err(Error::check(format!("upstream has changed {}", text::join(outdated, ", "))).with_hint(hint))
    }
}

fn row(standing: &Standing) -> Vec<String> {
    let short = |hash: &Option<String>| hash.as_deref().map_or("-", text::short_hash).to_owned();
    let state = match standing.state {
        State::Current if standing.latest == standing.revision => "current".into(),
        State::Current => "current: the weights, tokenizer and configs are the same".into(),
        State::Outdated => format!("outdated: {}", standing.changed.join(", ")),
        State::Superseded => "superseded by a current bundle".into(),
        State::Local => "local: it has no upstream".into(),
        State::Unknown => format!("unknown: {}", text::join(&standing.error, "")),
    };
    vec![
        standing.name.clone(),
        short(&standing.bundle_digest),
        short(&standing.revision),
        short(&standing.latest),
        if standing.adapter.is_empty() { state } else { format!("adapted; its base is {state}") },
    ]
}

/// How one model compares with its repository's `main`.
#[derive(Clone, Debug, Default, Serialize)]
struct Standing {
    name: String,
    /// Null for a member of the pinned family.
    bundle_digest: Option<String>,
    repo: Option<String>,
    revision: Option<String>,
    #[serde(skip)]
    folder: String,
    /// The SHA-256 of each file of a merged adapter. The verdict is then on its base.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    adapter: BTreeMap<String, String>,
    /// A newer base does not take the place of a tuned bundle.
    #[serde(skip)]
    is_tuned: bool,
    /// The commit that `main` is at.
    latest: Option<String>,
    state: State,
    /// The weights, tokenizer files and configs that were changed, added or removed.
    changed: Vec<String>,
    /// Why the state is unknown.
    #[serde(skip)]
    error: Option<Error>,
}

/// The verdict on one model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    /// `main` has the same model, perhaps at a later commit.
    Current,
    Outdated,
    /// Outdated, but the index also has a current bundle of that repository. For a fine-tune, that is one with
    /// the same adapter or name.
    Superseded,
    /// Converted from a folder, so there is no upstream.
    Local,
    /// Upstream could not be asked.
    #[default]
    Unknown,
}

/// Files that take one another's place, so that a source may have had one that its entry does not record.
const CONTESTED: [&str; 5] = [
    names::SINGLE_SHARD,
    names::INDEX,
    names::PROCESSOR_CONFIG,
    names::ADDED_TOKENS,
    names::SPECIAL_TOKENS_MAP,
];

/// A standing to fill in, and the SHA-256 of each of the source's files.
type Question<'a> = (Standing, BTreeMap<&'a str, &'a str>);

/// Compares these bundles' sources, or with none the pinned family, with upstream. No weight is downloaded.
fn compare_all(subjects: Option<&[Subject]>, progress: &dyn Progress) -> Result<Vec<Standing>> {
    let questions: Vec<_> = match subjects {
        Some(subjects) => subjects.iter().map(|subject| of_entry(&subject.entry)).collect(),
        None => Family::pinned().members.iter().map(of_member).collect(),
    };
    let settings = Settings::from_env()?;
    if settings.offline && questions.iter().any(|(standing, _)| standing.repo.is_some()) {
        return Err(Error::environment("offline mode is on, and only the Hub knows what `main` holds now")
            .with_hint("unset HF_HUB_OFFLINE"));
    }
    let hub = Hub::new(settings)?;
    let mut heads = BTreeMap::new();
    let mut standings = Vec::new();
    for (mut standing, recorded) in questions {
        if let Some(repo) = standing.repo.clone() {
            progress.begin(&format!("Asking about {repo}"), 0);
            let folder = standing.folder.clone();
            let at = |revision: &str| hub.snapshot(&repo, revision)?.within(&folder);
            let head = heads.entry((repo.clone(), folder.clone())).or_insert_with(|| at("main"));
            let compared =
                head.as_ref().map_err(Error::clone).and_then(|head| standing.compare(&recorded, head, at));
            standing.error = compared.err();
            progress.end();
        }
        standings.push(standing);
    }
    let current: Vec<_> = standings.iter().filter(|it| it.state == State::Current).cloned().collect();
    for standing in standings.iter_mut().filter(|it| it.state == State::Outdated) {
        if current.iter().any(|newer| newer.replaces(standing)) {
            standing.state = State::Superseded;
        }
    }
    Ok(standings)
}

fn of_entry(entry: &Entry) -> Question<'_> {
    let source = &entry.source;
    let mut standing = Standing::new(&entry.name, source.repo.clone(), source.revision.clone());
    standing.folder = source.folder.clone().unwrap_or_default();
    standing.bundle_digest = Some(entry.bundle_digest.clone());
    let adapter = source.adapter.iter().flat_map(|adapter| &adapter.files);
    standing.adapter = adapter.map(|(name, file)| (name.clone(), file.sha256.clone())).collect();
    standing.is_tuned = entry.tuning.is_some();
    (standing, source.files.iter().map(|(name, file)| (name.as_str(), file.sha256.as_str())).collect())
}

fn of_member(member: &Member) -> Question<'_> {
    let standing = Standing::new(&member.name, Some(member.repo.clone()), Some(member.revision.clone()));
    (standing, member.files.iter().map(|(name, file)| (name.as_str(), file.sha256.as_str())).collect())
}

impl Standing {
    fn new(name: &str, repo: Option<String>, revision: Option<String>) -> Self {
        let name = name.into();
        let state = if repo.is_some() { State::Unknown } else { State::Local };
        Self { name, repo, revision, state, ..Self::default() }
    }

    /// An adapter fits only the base that it was trained on, so a fine-tune's successor is known by its name.
    fn replaces(&self, older: &Self) -> bool {
        let is_retrained = !self.adapter.is_empty() && !older.adapter.is_empty() && self.name == older.name;
        (&self.repo, &self.folder) == (&older.repo, &older.folder)
            && (!older.is_tuned || self.name == older.name)
            && (self.adapter == older.adapter || is_retrained)
    }

    fn compare(
        &mut self,
        recorded: &BTreeMap<&str, &str>,
        head: &Snapshot,
        at: impl Fn(&str) -> Result<Snapshot>,
    ) -> Result<()> {
        self.latest = Some(head.commit().into());
        if self.latest != self.revision {
            // New shards need no search, since they come with a new index.
            let all: BTreeSet<_> = recorded
                .keys()
                .copied()
                .chain(names::REQUIRED)
                .chain(names::OPTIONAL)
                .chain(CONTESTED)
                .collect();
            for name in all.into_iter().filter(|name| is_part_of_model(name)) {
                let now = head.file(name)?.map(|file| sha256(head, &file)).transpose()?;
                let mut then = recorded.get(name).map(|sha256| sha256.to_string());
                if then.is_none() && now.is_some() && CONTESTED.contains(&name) {
                    let older = at(self.revision.as_deref().unwrap_or_default())?;
                    then = older.file(name)?.map(|file| sha256(&older, &file)).transpose()?;
                }
                if now != then {
                    self.changed.push(name.into());
                }
            }
        }
        self.state = if self.changed.is_empty() { State::Current } else { State::Outdated };
        Ok(())
    }
}

fn sha256(head: &Snapshot, file: &RemoteFile) -> Result<String> {
    match &file.sha256 {
        Some(listed) => Ok(listed.clone()),
        None if file.path.ends_with(".safetensors") => {
            Err(Error::environment(format!("the server gives no SHA-256 for `{}`", file.path)).with_hint(
                "set HF_TOKEN if the repository is gated, and unset HF_ENDPOINT if it is a mirror",
            ))
        }
        None => Ok(sha256_hex(&head.read(file, files::MAX_JSON_BYTES)?)),
    }
}
