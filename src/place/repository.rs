//! What a repository holds before a release, and its root card.

use std::collections::{BTreeMap, BTreeSet};

use d3pack_base::text::{self, markdown};
use d3pack_base::{Error, Result, files};
use d3pack_bundle::{GIT_PATHS, is_finders};
use d3pack_hub::{Publisher, RemoteFile, Snapshot, blame_network};
use d3pack_packager::card;
use d3pack_packager::own_files::OwnFiles;
use d3pack_registry::format::Entry;
use d3pack_registry::{HubLocation, layout};

use super::published::{bundle_folders, within};

const MARK: &str = "<!-- d3pack publish rewrites this list. Delete this line to keep your own edits. -->";

const ATTRIBUTES: &str = ".gitattributes";
/// Keeps git from changing line endings, and so hashes, in a clone on Windows.
const NO_CONVERSION: &str = "* -text";

/// A bundle as the root card lists it.
pub struct Listed {
    pub entry: Entry,
    pub licence: Option<String>,
}

/// The commit that a release builds on.
#[derive(Default)]
pub struct Repository {
    name: String,
    branch: String,
    /// None when the repository does not exist yet.
    snapshot: Option<Snapshot>,
    files: Vec<RemoteFile>,
    has_foreign_card: bool,
    /// Whether it exists, and is not private.
    pub is_public: bool,
}

impl Repository {
    /// What `publisher` finds on `branch` of the repository `name`.
    pub fn read(publisher: &mut Publisher, name: &str, branch: &str) -> Result<Self> {
        let base = publisher.base()?;
        let Some(parent) = base.parent else { return Ok(Self::absent(name, branch)) };
        let snapshot = publisher.hub()?.snapshot(name, &parent)?;
        let files = snapshot.files().unwrap_or_default();
        let mut repository =
            Self { snapshot: Some(snapshot), files, is_public: !base.private, ..Self::absent(name, branch) };
        repository.has_foreign_card = repository.text(layout::CARD)?.is_some_and(|card| !card.contains(MARK));
        Ok(repository)
    }

    pub fn absent(name: &str, branch: &str) -> Self {
        Self { name: name.into(), branch: branch.into(), ..Self::default() }
    }

    pub fn commit(&self) -> Option<String> {
        self.snapshot.as_ref().map(|snapshot| snapshot.commit().into())
    }

    fn text(&self, path: &str) -> Result<Option<String>> {
        let found = self.snapshot.as_ref().zip(self.files.iter().find(|file| file.path == path));
        found
            .map(|(snapshot, file)| {
                Ok(String::from_utf8_lossy(
                    &snapshot.read(file, files::MAX_JSON_BYTES).map_err(blame_network)?,
                )
                .into())
            })
            .transpose()
    }

    /// The files of the bundle in `folder`, if there is one. An index, or a file of some other tool, may also be
    /// called `registry.json`.
    fn bundle_in(&self, folder: &str) -> Result<Option<OwnFiles>> {
        let entry = self.text(format!("{folder}/{}", layout::ENTRY).trim_start_matches('/'))?;
        let is_entry = |entry: &String| {
            serde_json::from_str::<serde_json::Value>(entry)
                .is_ok_and(|entry| entry["bundle_digest"].is_string())
        };
        Ok(entry.filter(is_entry).map(|entry| OwnFiles::of_entry(entry.as_bytes())))
    }

    /// The files that a bundle in `folder` replaces: all but the bundles below it and Git's files. Any of them that
    /// is no part of a bundle is refused.
    pub fn claim(&self, folder: &str) -> Result<Vec<String>> {
        let bundles = bundle_folders(&self.files);
        let nested = bundles.into_iter().filter(|&other| other != folder && within(other, folder).is_some());
        let gits = GIT_PATHS.map(|path| format!("{folder}/{path}").trim_start_matches('/').to_owned());
        let kept: Vec<_> = nested.map(String::from).chain(gits).collect();
        let bundle = self.bundle_in(folder)?;
        let may_go = |path: &str| is_finders(path) || bundle.as_ref().is_some_and(|own| own.contains(path));
        let is_kept = |path: &str| kept.iter().any(|other| path == other || within(path, other).is_some());
        let paths = self.files.iter().map(|file| file.path.clone());
        let replaced: Vec<_> =
            paths.filter(|path| within(path, folder).is_some() && !is_kept(path)).collect();
        let is_in_the_way = |path: &&String| {
            !within(path, folder).is_some_and(may_go) && (*path != layout::CARD || self.has_foreign_card)
        };
        match replaced.iter().find(is_in_the_way) {
            Some(path) => Err(Error::input(format!(
                "`{path}` in {} is no part of a bundle, and publishing there would remove it",
                self.name
            ))
            .with_hint("choose another folder with `--folder`, or delete the file on the Hub")),
            None => Ok(replaced),
        }
    }

    /// The path and content of a bundle's `.gitattributes`: whatever it has now, such as the Hub's rules for large
    /// files, and ours.
    pub fn attributes(&self, bundle: &HubLocation) -> Result<(String, String)> {
        let path = bundle.path_of(ATTRIBUTES);
        let mut rules = self.text(&path)?.unwrap_or_default();
        if !rules.lines().any(|rule| rule == NO_CONVERSION) {
            rules = rules.lines().chain([NO_CONVERSION, ""]).collect::<Vec<_>>().join("\n");
        }
        Ok((path, rules))
    }

    /// The card that lists `bundles` and those already there. None if the root's README is not d3pack's list.
    pub fn card(&self, mut bundles: BTreeMap<String, Listed>) -> Result<Option<String>> {
        if self.has_foreign_card || bundles.contains_key("") {
            return Ok(None);
        }
        for folder in bundle_folders(&self.files) {
            if !bundles.contains_key(folder)
                && let Some(entry) = self.text(&format!("{folder}/{}", layout::ENTRY))?
                && let Ok(entry) = Entry::parse(entry.as_bytes(), layout::ENTRY)
            {
                let licence =
                    self.text(&format!("{folder}/{}", layout::CARD))?.and_then(|text| card::licence(&text));
                bundles.insert(folder.into(), Listed { entry, licence });
            }
        }
        Ok(Some(self.render(&bundles)))
    }

    fn render(&self, bundles: &BTreeMap<String, Listed>) -> String {
        // JSON is also YAML, whatever it holds.
        let licences: BTreeSet<_> = bundles.values().map(|bundle| &bundle.licence).collect();
        let licence = match Vec::from_iter(licences)[..] {
            [Some(shared)] => format!("license: {}\n", serde_json::json!(shared)),
            _ => String::new(),
        };
        let bases: BTreeSet<_> =
            bundles.values().filter_map(|bundle| bundle.entry.source.repo.as_ref()).collect();
        let relations: BTreeSet<_> = bundles.values().map(|bundle| card::relation(&bundle.entry)).collect();
        let relation = match Vec::from_iter(relations)[..] {
            [shared] => format!("base_model_relation: {shared}\n"),
            _ => String::new(),
        };
        let bases = match bases.is_empty() {
            true => String::new(),
            false => format!("base_model: {}\n{relation}", serde_json::json!(bases)),
        };
        let row = |(folder, Listed { entry, .. }): (&String, &Listed)| {
            let (host, need) = entry.memory.in_an_app(true);
            format!(
                "| {} | {} | {} | {} | {} | {} in `{host}` | {} |\n",
                markdown(folder),
                markdown(&entry.name),
                text::join(&entry.recipe.buckets, ", "),
                text::join(&entry.recipe.patches, ", "),
                text::size(entry.distinct_bytes()),
                text::size(need.minimum_bytes),
                markdown(&entry.bundle_digest),
            )
        };
        let place =
            HubLocation { repo: self.name.clone(), revision: self.branch.clone(), folder: "FOLDER".into() };
        format!(
            "---\nlibrary_name: coreml\n{licence}{bases}tags:\n- coreml\n- d3\n- d3pack\n---\n\n{MARK}\n\n\
             # Decision 3.0 models for Core ML\n\n\
             Each folder is one bundle. Its own README.md gives its source, memory needs, measured parity and use.\n\n\
             | Folder | Model | Prompt lengths | Image patch counts | Download | Estimated memory | Bundle digest |\n\
             |---|---|---|---|---:|---:|---|\n{}\n```sh\nd3pack pull {}\n```\n",
            bundles.iter().map(row).collect::<String>(),
            text::shell_word(&place.to_string()),
        )
    }
}
