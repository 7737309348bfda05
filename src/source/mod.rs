//! Finding a checkpoint: in a folder, in the binary, or on the Hub.

mod demo;
pub mod recorded;
mod streamed;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use d3pack_base::hash::FileDigest;
use d3pack_base::jobs::{self, Job};
use d3pack_base::{Error, ErrorKind, Progress, Result, text};
use d3pack_checkpoint::{Checkpoint, Description, Outline, names};
use d3pack_hub::{Hub, RemoteFile, Settings, Snapshot};
use d3pack_packager::staging::Staging;
use d3pack_registry::{Family, HubLocation, Member};

pub const DOWNLOADS_AT_ONCE: usize = 4;

/// Where a checkpoint comes from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// The toy inside the binary.
    Demo,
    /// A member of the family at its pinned revision, every file compared with its pinned hash.
    Pinned(&'static Member),
    /// Any repository on the Hub, every file compared with the Hub's hash.
    Repo(HubLocation),
    /// A local folder.
    Folder(PathBuf),
}

impl Origin {
    /// What `--size` names. With a `revision`, a member's pins give way to the Hub's hashes.
    pub fn of_size(size: &str, revision: Option<&str>) -> Result<Self> {
        let family = Family::pinned();
        match (family.by_size(size), revision) {
            (Some(member), None) => Description::of_member(family, member).map(|_| Self::Pinned(member)),
            (Some(member), Some(revision)) => Self::of_repo(&member.repo, Some(revision)),
            (None, None) if demo::is_named(size) => Ok(Self::Demo),
            (None, _) if demo::is_named(size) => {
                Err(Error::input("the demo has no revisions").with_hint("leave out `--revision`"))
            }
            (None, _) => {
                let sizes = text::join(family.members.iter().map(Member::size).chain([demo::SIZE]), ", ");
                Err(Error::input(format!("there is no size {size:?}"))
                    .with_hint(format!("choose one of {sizes}")))
            }
        }
    }

    /// What `--repo` names: `OWNER/NAME`, perhaps with a sub-folder, or the same as an `hf://` place.
    pub fn of_repo(given: &str, revision: Option<&str>) -> Result<Self> {
        let mut location = HubLocation::parse(given)?.unwrap_or_else(|| {
            let parts: Vec<_> = given.trim_end_matches('/').split('/').collect();
            let (repo, folder) = parts.split_at(parts.len().min(2));
            HubLocation { repo: repo.join("/"), revision: "main".into(), folder: folder.join("/") }
        });
        if let Some(revision) = revision {
            if !["main", revision].contains(&location.revision.as_str()) {
                return Err(Error::input("`--repo` and `--revision` name different revisions")
                    .with_hint("keep one of them"));
            }
            location.revision = revision.into();
        }
        Ok(Self::Repo(location))
    }

    /// The model's name, unless its manifest gives another.
    pub fn name(&self) -> String {
        match self {
            Self::Demo => demo::NAME.into(),
            Self::Pinned(member) => member.name.clone(),
            Self::Repo(HubLocation { repo, folder, .. }) => {
                let path = if folder.is_empty() { repo } else { folder };
                path.rsplit('/').next().unwrap_or(path).into()
            }
            Self::Folder(folder) => Outline::default_name(folder),
        }
    }
}

/// A checkpoint whose small files have been read, and whose weights may still have to be downloaded.
pub struct Source {
    pub outline: Outline,
    remote: Option<Remote>,
    _unpacked: Option<Staging>,
}

struct Remote {
    /// With the full commit as its revision.
    location: HubLocation,
    snapshot: Snapshot,
    pins: Option<&'static Member>,
    /// Those of the files fetched so far.
    digests: Mutex<BTreeMap<String, FileDigest>>,
}

impl Source {
    /// Reads everything but the weights. A local checkpoint's tensors are checked too, as that takes no time.
    pub fn resolve(origin: &Origin, progress: &dyn Progress) -> Result<Self> {
        let local = |folder: &std::path::Path| {
            Ok(Checkpoint::open(Outline::read(folder, &origin.name())?)?.outline().clone())
        };
        let (given, pins) = match origin {
            Origin::Folder(folder) => {
                return local(folder).map(|outline| Self { outline, remote: None, _unpacked: None });
            }
            Origin::Demo => {
                let folder = demo::unpack()?;
                return local(&folder.path()).map(|outline| Self {
                    outline,
                    remote: None,
                    _unpacked: Some(folder),
                });
            }
            Origin::Pinned(member) => (pinned_location(member), Some(*member)),
            Origin::Repo(location) => (location.clone(), None),
        };
        let repo = &given.repo;
        progress.begin(&format!("Resolving {repo}"), 0);
        let snapshot =
            Hub::new(Settings::from_env()?)?.snapshot(repo, &given.revision)?.within(&given.folder)?;
        let location = HubLocation { revision: snapshot.commit().into(), ..given.clone() };
        let remote = Remote { location, snapshot, pins, digests: Mutex::default() };
        let is_pinned = |name: &str| pins.is_some_and(|member| member.files.contains_key(name));
        let find = |name: &str| {
            if is_pinned(name) || name == names::CONFIG {
                remote.require(name).map(Some)
            } else {
                remote.snapshot.file(name)
            }
        };
        // The pins say which files make a member, and anything else that its repository holds is left alone.
        let mut offered = Vec::new();
        for name in names::CONDITIONAL.into_iter().chain([names::SINGLE_SHARD]) {
            offered.extend(if pins.is_none() || is_pinned(name) { find(name)? } else { None }.map(|_| name));
        }
        let conditional = offered.iter().copied().filter(|name| *name != names::SINGLE_SHARD);
        let small = names::REQUIRED.into_iter().chain(names::OPTIONAL).chain(conditional);
        remote
            .fetch(&small.filter_map(|name| find(name).transpose()).collect::<Result<Vec<_>>>()?, progress)?;
        let outline =
            Outline::read_among(remote.snapshot.folder(), &origin.name(), |name| offered.contains(&name))?;
        let is_read = |name: &String, _: &mut _| outline.small_files.contains(name);
        remote.digests.lock().unwrap_or_else(PoisonError::into_inner).retain(is_read);
        let hashes =
            if pins.is_some() { "d3pack's pinned hashes" } else { "the Hub's hashes, not to pinned ones" };
        progress.status(
            "Resolved",
            &format!(
                "{repo} at {}; its files are compared with {hashes}",
                text::short_hash(remote.snapshot.commit())
            ),
        );
        Ok(Self { outline, remote: Some(remote), _unpacked: None })
    }

    /// Its repository, commit and sub-folder, unless it is local.
    pub fn location(&self) -> Option<HubLocation> {
        self.remote.as_ref().map(|remote| remote.location.clone())
    }

    /// The bytes that are not in the cache yet.
    pub fn bytes_to_download(&self) -> Result<u64> {
        let Some(remote) = &self.remote else { return Ok(0) };
        self.outline
            .weight_files
            .iter()
            .map(|name| Ok(remote.snapshot.missing_bytes(&remote.require(name)?)))
            .sum()
    }

    /// Downloads what is missing. The digests are those of the files that have been hashed on the way.
    pub fn open(&self, progress: &dyn Progress) -> Result<(Checkpoint, BTreeMap<String, FileDigest>)> {
        let Some(remote) = &self.remote else {
            return Ok((Checkpoint::open(self.outline.clone())?, BTreeMap::new()));
        };
        let start = Instant::now();
        let missing = self.bytes_to_download()?;
        remote.fetch(
            &self.outline.weight_files.iter().map(|name| remote.require(name)).collect::<Result<Vec<_>>>()?,
            progress,
        )?;
        let digests = remote.digests.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let moved = if missing == 0 {
            "weights already cached".into()
        } else {
            format!("{} downloaded", text::size(missing))
        };
        progress.status(
            "Fetched",
            &format!(
                "{} in {}, all hashes match ({moved})",
                text::count(digests.len(), "file"),
                text::duration(start.elapsed())
            ),
        );
        Ok((Checkpoint::open(self.outline.clone())?, digests))
    }

    /// A file that the pins do not know, such as an index that names other shards, would change the identity.
    pub fn check_identity(&self, model_sha256: &str) -> Result<()> {
        match self
            .remote
            .as_ref()
            .and_then(|remote| remote.pins)
            .filter(|member| member.model_sha256 != model_sha256)
        {
            Some(member) => Err(Error::check(format!(
                "the files give the identity {model_sha256}, not {}'s pinned one",
                member.name
            ))
            .with_hint(UNPINNED)),
            None => Ok(()),
        }
    }
}

/// Where a member's pinned files are.
pub fn pinned_location(member: &Member) -> HubLocation {
    HubLocation { repo: member.repo.clone(), revision: member.revision.clone(), folder: String::new() }
}

const UNPINNED: &str =
    "if HF_ENDPOINT is a mirror, check it; to accept other files than the pinned ones, pass `--revision`";

impl Remote {
    fn require(&self, name: &str) -> Result<RemoteFile> {
        self.snapshot.file(name)?.ok_or_else(|| {
            let message = format!(
                "`{}` is missing from {} at {}",
                self.location.path_of(name),
                self.location.repo,
                text::short_hash(self.snapshot.commit())
            );
            match self.snapshot.files() {
                Some(_) if self.pins.is_some() => {
                    Error::check(format!("{message}, but it is pinned")).with_hint(UNPINNED)
                }
                Some(files) => {
                    let folders = files
                        .iter()
                        .filter_map(|file| file.path.strip_suffix(names::DECISION_CONFIG)?.strip_suffix('/'));
                    let flags: Vec<_> = folders
                        .take(5)
                        .map(|folder| {
                            format!("`--repo {}/{}`", self.location.repo, self.location.path_of(folder))
                        })
                        .collect();
                    Error::input(message).with_hint(match flags.is_empty() {
                        true => "name a repository that holds a complete d3 checkpoint".into(),
                        false => {
                            format!("name the sub-folder that holds the checkpoint: {}", flags.join(" or "))
                        }
                    })
                }
                None => Error::environment(format!(
                    "{message}, or from the cache or mirror that stands in for it"
                ))
                .with_hint("unset HF_HUB_OFFLINE and HF_ENDPOINT"),
            }
        })
    }

    fn fetch(&self, files: &[RemoteFile], progress: &dyn Progress) -> Result<()> {
        let jobs = files.iter().map(|file| -> Job {
            Box::new(move |progress| {
                let pin = self
                    .pins
                    .and_then(|member| member.files.get(&file.path))
                    .map(|pinned| pinned.sha256.as_str());
                let is_refused = |error: &Error| pin.is_some() && error.kind() == ErrorKind::Check;
                let fetched = self
                    .snapshot
                    .fetch(file, pin, progress)
                    .map_err(|error| if is_refused(&error) { error.with_hint(UNPINNED) } else { error })?;
                self.digests
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .insert(file.path.clone(), fetched.digest);
                Ok(())
            })
        });
        progress.begin("Fetching", files.iter().map(|file| file.bytes).sum());
        let fetched = jobs::run(jobs.collect(), DOWNLOADS_AT_ONCE, progress);
        progress.end();
        fetched
    }
}
