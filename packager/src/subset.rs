//! A bundle with fewer graphs, derived from another without converting again.

use std::collections::{BTreeMap, BTreeSet};

use d3pack_base::{Error, Result, text};
use d3pack_bundle::{Contents, parent};
use d3pack_registry::Memory;
use d3pack_registry::device::{Device, Fit, Kind};
use d3pack_registry::format::{Entry, FileRecord, Parent, Role};
use d3pack_registry::layout::{self, Graph};

use crate::inventory::Inventory;

/// Which graphs to keep. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub buckets: Option<Vec<usize>>,
    pub patches: Option<Vec<usize>>,
    /// Where `D3Manager` must load every kept graph at once. Where it cannot load the bundle, `d3run` must load each.
    pub fit: Option<Device>,
}

impl Selection {
    /// What to install of the bundle in `contents`. `digest` may be its own, its parent's or the result's.
    pub fn apply(
        &self,
        whole: &Inventory,
        contents: &dyn Contents,
        digest: Option<&str>,
    ) -> Result<Inventory> {
        whole.check_entry(contents)?;
        let chosen = self.derive(whole, contents)?.unwrap_or_else(|| whole.clone());
        match digest {
            Some(digest) if !has_digest(&whole.entry, digest) && chosen.entry.bundle_digest != digest => {
                let found = &whole.entry.bundle_digest;
                Err(Error::check(format!("the bundle's digest is {found}, not the expected {digest}"))
                    .with_hint("check the revision and the folder; nothing was installed"))
            }
            _ => Ok(chosen),
        }
    }

    /// Whether `installed` is these graphs of the bundle with that digest. `fit` plays no part.
    pub fn gave(&self, installed: &Entry, digest: &str) -> bool {
        let parent = installed.parent.as_ref().filter(|parent| parent.bundle_digest == digest);
        let graphs = |files: &BTreeMap<String, FileRecord>| {
            BTreeSet::from_iter(files.keys().filter_map(|path| Graph::holding(path)))
        };
        let mut wanted = graphs(parent.map_or(&installed.files, |parent| &parent.files));
        wanted.retain(|graph| {
            let asked = if matches!(graph, Graph::Vision(_)) { &self.patches } else { &self.buckets };
            asked.as_ref().is_none_or(|sizes| sizes.contains(&graph.size()))
        });
        has_digest(installed, digest) && wanted == graphs(&installed.files) && self.choose(installed).is_ok()
    }

    /// The subset of the bundle in `contents`, or `None` if every graph is kept.
    fn derive(&self, whole: &Inventory, contents: &dyn Contents) -> Result<Option<Inventory>> {
        let mut entry = whole.entry.clone();
        let (buckets, patches) = self.choose(&entry)?;
        if (&buckets, &patches) == (&entry.recipe.buckets, &entry.recipe.patches) {
            return Ok(None);
        }
        let read = |path| whole.read_file(contents, path);
        let mut config = whole
            .rewritable_config(contents)
            .map_err(|error| error.or_hint("upgrade d3pack, or pull the whole bundle"))?;
        let model_files =
            entry.files.clone().into_iter().filter(|(_, record)| record.role == Role::Model).collect();
        entry
            .parent
            .get_or_insert(Parent { bundle_digest: whole.entry.bundle_digest.clone(), files: model_files });
        entry.memory = memory(&entry, &buckets, &patches);
        config.text_buckets.clone_from(&buckets);
        config.vision_buckets.clone_from(&patches);
        entry.recipe.buckets = buckets;
        entry.recipe.patches = patches;

        let mut kept = entry.files.clone();
        let mut written = Vec::new();
        if config.vision_buckets.is_empty() && config.vision.take().is_some() {
            kept.remove(layout::POSITION_ROWS);
            written = parent::without_tower(&whole.entry, read)?;
        }
        kept.retain(|path, _| {
            Graph::holding(path).is_none_or(|graph| config.graphs().any(|kept| kept == graph))
        });
        written.push((layout::CONFIG, config.to_file()));
        whole.derived(entry, kept, written, contents).map(Some)
    }

    fn choose(&self, entry: &Entry) -> Result<(Vec<usize>, Vec<usize>)> {
        let offered = [&entry.recipe.buckets, &entry.recipe.patches];
        let asked = [&self.buckets, &self.patches];
        let mut chosen =
            [among(asked[0], offered[0], "--buckets")?, among(asked[1], offered[1], "--patches")?];
        if chosen[0].is_empty() {
            return Err(Error::input("`--buckets` must keep a graph, as every request needs one")
                .with_hint(format!("choose among {}", text::join(offered[0], ","))));
        }
        if let Some(device) = self.fit {
            let is_mac = device.kind == Kind::Mac;
            let need =
                |[buckets, patches]: &[Vec<usize>; 2]| memory(entry, buckets, patches).in_an_app(is_mac);
            let free: Vec<_> = (0..2).filter(|&kind| asked[kind].is_none()).collect();
            free.iter().for_each(|&kind| chosen[kind].truncate(1));
            let (host, least) = need(&chosen);
            let Some(fit) = device.fit(least.minimum_bytes) else {
                let hint = match host {
                    "D3Manager" => {
                        "choose a smaller model, or leave out `--fit` and use d3run, which loads one graph at a time"
                    }
                    _ if is_mac => "choose a smaller model, or a Mac with more memory",
                    _ => "choose a smaller model; `d3pack list --device` shows those that fit",
                };
                return Err(Error::input(format!(
                    "the least choice of graphs needs about {} in `{host}` ({}), and `--fit` leaves it {}",
                    text::size(least.minimum_bytes),
                    least.mac(),
                    text::size(device.limit(Fit::WithEntitlement))
                ))
                .with_hint(hint));
            };
            // No graph is kept that alone would call for the entitlement.
            let fits = |chosen: &[Vec<usize>; 2]| need(chosen).1.minimum_bytes <= device.limit(fit);
            // The largest graph of each kind decides what can be answered at all. Smaller ones only add speed.
            let largest =
                free.iter().flat_map(|&kind| offered[kind].iter().map(move |&size| (kind, size, true)));
            let others =
                free.iter().flat_map(|&kind| offered[kind].iter().map(move |&size| (kind, size, false)));
            for (kind, size, is_alone) in largest.chain(others) {
                let mut trial = chosen.clone();
                trial[kind].retain(|&kept| !is_alone && kept != size);
                trial[kind].push(size);
                trial[kind].sort_unstable();
                if fits(&trial) {
                    chosen = trial;
                }
            }
        }
        Ok(chosen.into())
    }
}

fn has_digest(entry: &Entry, digest: &str) -> bool {
    entry.bundle_digest == digest
        || entry.parent.as_ref().is_some_and(|parent| parent.bundle_digest == digest)
}

fn among(asked: &Option<Vec<usize>>, offered: &[usize], flag: &str) -> Result<Vec<usize>> {
    let Some(asked) = asked else { return Ok(offered.to_vec()) };
    let Some(size) = asked.iter().find(|size| !offered.contains(size)) else {
        return Ok(offered.iter().copied().filter(|size| asked.contains(size)).collect());
    };
    let message = format!("`{flag}` has {size}, which the bundle has no graph for");
    let hint = if offered.is_empty() {
        format!("leave out `{flag}`")
    } else {
        format!("choose among {}", text::join(offered, ","))
    };
    Err(Error::input(message).with_hint(hint))
}

fn memory(entry: &Entry, buckets: &[usize], patches: &[usize]) -> Memory {
    let is_kept = |graph: &Graph| match graph {
        Graph::Vision(size) => patches.contains(size),
        text => buckets.contains(&text.size()),
    };
    let whole = &entry.memory;
    let kept = whole.by_graph().into_iter().filter(|(graph, _)| is_kept(graph));
    let footprints = kept.map(|(graph, figures)| (graph, figures.measured)).collect();
    let position_rows = entry.files.get(layout::POSITION_ROWS).filter(|_| patches.is_empty());
    Memory::new(
        &footprints,
        whole.host_tables_bytes.saturating_sub(position_rows.map_or(0, |file| file.bytes)),
        whole.upstream_minimum_bytes.map(|bytes| bytes >> 30),
        whole.d3manager.is_some() && !patches.is_empty(),
    )
}
