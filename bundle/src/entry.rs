//! The entry against itself, the bundle's config and the graphs.

use std::collections::BTreeSet;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Result, files};
use d3pack_registry::family::{Family, Member, PinnedFile};
use d3pack_registry::format::{Entry, FileRecord, Role, StoredTensor, TensorMap, Tuning, bundle_digest};
use d3pack_registry::{BundleConfig, Memory, layout, tensors};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::memory::Footprints;
use crate::{Cause, Contents, Finding, model_files};

fn fault(message: impl std::fmt::Display) -> Finding {
    Cause::Entry.finding(layout::ENTRY, message)
}

/// `is_damaged` tells the files that have been reported already, and are not read.
pub fn check(
    contents: &dyn Contents,
    entry: &Entry,
    expected_digest: Option<&str>,
    is_damaged: impl Fn(&str) -> bool,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let digest = bundle_digest(&entry.files);
    if digest != entry.bundle_digest {
        findings.push(fault(format!(
            "`bundle_digest` is {}, but the listed files give {digest}",
            entry.bundle_digest
        )));
    }
    // A subset is compared with its parent below.
    let is_parents =
        |expected: &str| entry.parent.as_ref().is_some_and(|parent| parent.bundle_digest == expected);
    if let Some(expected) = expected_digest.filter(|&expected| expected != digest && !is_parents(expected)) {
        findings.push(
            fault(format!("the bundle's digest is {digest}, not the expected {expected}"))
                .then("check that this is the bundle that you meant"),
        );
    }
    if !entry.check.passed {
        findings.push(
            fault("the bundle failed its checks when it was converted, and was kept only for study")
                .then("see checks/report.json, and convert it again"),
        );
    }
    if entry.format_version != entry.earliest_format() {
        findings.push(fault(format!(
            "it has format version {}, but its recipe belongs to {}",
            entry.format_version,
            entry.earliest_format()
        )));
    }
    findings.extend(against_pins(entry));
    for (path, record) in &entry.files {
        if !files::is_contained(path) || record.role != Role::of(path) {
            findings.push(fault(format!("{path:?} is outside the bundle or has the wrong role")));
        }
    }
    if !is_damaged(layout::CONFIG) {
        match contents
            .read(layout::CONFIG, files::MAX_JSON_BYTES)
            .and_then(|bytes| BundleConfig::parse(&bytes))
        {
            Ok(config) => {
                findings.extend(crate::parent::faults(contents, entry, &config).into_iter().map(fault));
                findings.extend(against_config(entry, &config));
                findings.extend(against_tuning(entry, &config));
                findings.extend(misleads_d3manager(contents, &config));
            }
            Err(error) => findings.push(Cause::HostFiles.finding(layout::CONFIG, error)),
        }
    }
    if !is_damaged(layout::TENSORS) {
        match read::<TensorMap>(contents, layout::TENSORS) {
            Ok(map) => findings.extend(against_tensors(entry, &map)),
            Err(error) => findings.push(Cause::HostFiles.finding(layout::TENSORS, error)),
        }
    }
    findings
}

/// An entry that names a pinned revision would otherwise pass for that model, and skip upstream's answers.
fn against_pins(entry: &Entry) -> Option<Finding> {
    let source = &entry.source;
    let (repo, revision) = source.repo.as_ref().zip(source.revision.as_ref())?;
    let is_named = |member: &&Member| {
        member.repo.eq_ignore_ascii_case(repo) && member.revision.eq_ignore_ascii_case(revision)
    };
    let member = Family::pinned().members.iter().find(is_named)?;
    let differs = |(name, pinned): &(&String, &PinnedFile)| {
        source.files.get(*name).is_none_or(|file| file.sha256 != pinned.sha256)
    };
    let what = member.files.iter().find(differs).map(|(name, _)| name.as_str());
    let what = what.or((source.base_sha256() != member.model_sha256).then_some("model_sha256"))?;
    Some(
        fault(format!(
            "it names the pinned revision of {}, but its `{what}` is not the pinned one",
            member.name
        ))
        .then("do not take it for that model; convert it again with `--size`"),
    )
}

fn read<T: DeserializeOwned>(contents: &dyn Contents, path: &str) -> Result<T> {
    files::parse_json(&contents.read(path, files::MAX_JSON_BYTES)?, path)
}

fn misleads_d3manager(contents: &dyn Contents, config: &BundleConfig) -> Option<Finding> {
    let would_load =
        || read::<Value>(contents, layout::CONFIG).is_ok_and(|keys| keys.get("text_buckets").is_some());
    (!config.suits_d3manager() && would_load()).then(|| {
        Cause::HostFiles
            .finding(layout::CONFIG, "it has `text_buckets`, so `D3Manager` would load it and answer wrongly")
    })
}

fn against_config(entry: &Entry, config: &BundleConfig) -> Vec<Finding> {
    let mut findings = Vec::new();
    let recipe = &entry.recipe;
    if (&entry.name, &recipe.buckets, &recipe.patches)
        != (&config.model_name, &config.text_buckets, &config.vision_buckets)
    {
        findings
            .push(fault(format!("its name, buckets or patch counts are not those of {}", layout::CONFIG)));
    }
    if recipe.layout != config.layout {
        findings.push(fault(format!(
            "its layout is {}, but that of {} is {}",
            recipe.layout,
            layout::CONFIG,
            config.layout
        )));
    }
    let may_be_unmerged = recipe.unmerged && entry.source.adapter.is_some();
    if !may_be_unmerged && (recipe.unmerged || !config.d3pack.unmerged.is_empty()) {
        findings.push(fault(format!(
            "its source, its recipe and {} disagree about an unmerged adapter",
            layout::CONFIG
        )));
    }
    if config.text_buckets.is_empty() {
        findings.push(fault("the bundle has no text graph"));
    }
    let tables = config.tables();
    let needed = model_files(config);
    let listed: BTreeSet<_> =
        entry.files.keys().filter(|path| Role::of(path) == Role::Model).cloned().collect();
    findings.extend(
        needed
            .difference(&listed)
            .map(|path| fault(format!("it does not list `{path}`, which the config needs"))),
    );
    findings.extend(
        listed
            .difference(&needed)
            .map(|path| fault(format!("it lists `{path}`, which the config does not use"))),
    );
    for (path, bytes) in tables {
        if let Some(record) = entry.files.get(path).filter(|record| record.bytes != bytes) {
            findings.push(Cause::HostFiles.finding(
                path,
                format!("it has {} bytes, but the config's shape takes {bytes}", record.bytes),
            ));
        }
    }
    for pattern in config.graphs().flat_map(tensors::weights_of).collect::<BTreeSet<_>>() {
        let paths = tensors::paths_of(&pattern, config.graphs());
        let hashes: BTreeSet<_> =
            paths.iter().filter_map(|path| Some(&entry.files.get(path)?.sha256)).collect();
        if hashes.len() > 1 {
            findings
                .push(Cause::Weights.finding(pattern, "the buckets do not all have the same weight file"));
        }
    }
    findings
}

/// Taking the tuning out again must give the base that the entry names. A subset has only some of its files.
fn against_tuning(entry: &Entry, config: &BundleConfig) -> Option<Finding> {
    if entry.tuning.as_ref().map(Tuning::questions) != config.d3pack.tuned {
        return Some(fault(format!("its tuned questions are not those of {}", layout::CONFIG)));
    }
    let tuning = entry.tuning.as_ref().filter(|_| entry.parent.is_none())?;
    let mut base = BundleConfig { model_name: tuning.base_name.clone(), ..config.clone() };
    base.d3pack.tuned = None;
    let mut files = entry.files.clone();
    files.remove(layout::TUNED);
    files.insert(
        layout::CONFIG.into(),
        FileRecord::new(layout::CONFIG, FileDigest::of_bytes(&base.to_file())),
    );
    (bundle_digest(&files) != tuning.base_digest)
        .then(|| fault("its files are not those of `tuning.base_digest`"))
}

fn against_tensors(entry: &Entry, map: &TensorMap) -> Option<Finding> {
    let recipe = &entry.recipe;
    let own = d3pack_quantise::choice(entry.recipe.weights);
    let is_due = |(name, stored): (&String, &StoredTensor)| match name.as_str() {
        tensors::EMBEDDINGS => stored.storage == recipe.layout.embeddings().1,
        name => stored.storage == own.storage_of(name) || !d3pack_quantise::of(stored.storage).is_quantised(),
    };
    let has_own = map.tensors.values().any(|stored| stored.is_in_text_graph() && stored.storage == own.mlp);
    let is_consistent = map.tensors.iter().all(is_due) && (has_own || !recipe.keep_fp16.is_empty());
    (!is_consistent).then(|| {
        fault(format!("the recipe says {} weights, but {} does not", recipe.label(), layout::TENSORS))
    })
}

/// The overhead is taken as the entry states it, since a later release may assume another.
pub fn check_memory(entry: &Entry, config: &BundleConfig, footprints: &Footprints) -> Option<Finding> {
    let fresh = crate::memory::estimate(config, footprints, None);
    let figures = |memory: &Memory| {
        let graphs: Vec<_> =
            memory.graphs.iter().map(|(name, graph)| (name.clone(), graph.measured)).collect();
        let needs = [Some(memory.d3run), memory.d3manager]
            .map(|need| need.map(|need| need.minimum_bytes.wrapping_sub(memory.overhead_bytes)));
        (graphs, needs, memory.host_tables_bytes)
    };
    (figures(&fresh) != figures(&entry.memory))
        .then(|| fault("its memory figures are not those of the graphs"))
}
