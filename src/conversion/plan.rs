//! All that is known of a conversion before any weight is read.

use std::path::PathBuf;
use std::sync::Arc;

use d3pack_base::{Error, IoContext, Progress, Result, files};
use d3pack_checkpoint::{Adapter, Description, names};
use d3pack_converter::Plan;
use d3pack_hub::{Hub, Settings};
use d3pack_registry::{BundleConfig, Family, HubLocation, Member};

use super::adapted;
use super::arguments::Arguments;
use crate::source::{Origin, Source, pinned_location};

pub struct ConversionPlan {
    pub arguments: Arguments,
    /// The model files, and where each tensor will lie.
    pub model: Plan,
    /// The bundle's folder.
    pub out: PathBuf,
    /// None for a local source.
    pub location: Option<HubLocation>,
    pub adapter: Option<Arc<Adapter>>,
    /// The tensors that the adapter changes.
    pub targets: Vec<String>,
    /// What is not in the Hub's cache yet.
    pub download_bytes: u64,
    /// The tokenizer and the copies of `d3run`.
    pub host_bytes: u64,
}

/// What a plan needs to know of a source.
struct SourceFacts {
    config: BundleConfig,
    location: Option<HubLocation>,
    download_bytes: u64,
    tokenizer_bytes: Option<u64>,
}

impl ConversionPlan {
    /// Reads all of the source but its weights, and refuses what would fail later.
    pub fn resolve(arguments: Arguments, progress: &dyn Progress) -> Result<(Self, Source)> {
        let adapter = open_adapter(&arguments, progress)?;
        let mut source = Source::resolve(&arguments.origin, progress)?;
        refuse_mismatches(&arguments, &source, adapter.as_deref(), progress)?;
        let facts = SourceFacts {
            config: source.outline.description.config.clone(),
            location: source.location(),
            download_bytes: source.bytes_to_download()?,
            tokenizer_bytes: source
                .outline
                .folder
                .join(names::TOKENIZER)
                .metadata()
                .ok()
                .map(|file| file.len()),
        };
        let plan = Self::new(arguments, adapter, facts)?;
        source.outline.description.config.model_name.clone_from(&plan.model.config.model_name);
        Ok((plan, source))
    }

    /// The same where the source will not be read. A pinned member then needs no network.
    pub fn for_preview(arguments: Arguments, progress: &dyn Progress) -> Result<Self> {
        let Origin::Pinned(member) = arguments.origin else {
            return Ok(Self::resolve(arguments, progress)?.0);
        };
        let adapter = open_adapter(&arguments, progress)?;
        let facts = SourceFacts {
            config: Description::of_member(Family::pinned(), member)?.config,
            location: Some(pinned_location(member)),
            download_bytes: uncached_bytes(member),
            tokenizer_bytes: member.files.get(names::TOKENIZER).and_then(|file| file.bytes),
        };
        Self::new(arguments, adapter, facts)
    }

    fn new(arguments: Arguments, adapter: Option<Arc<Adapter>>, mut source: SourceFacts) -> Result<Self> {
        let config = &mut source.config;
        config.model_name = arguments.name_for(&config.model_name)?;
        let runtimes =
            arguments.runtimes.values().map(|path| Ok(files::open(path)?.metadata().reading(path)?.len()));
        Ok(Self {
            targets: adapter.as_ref().map(|adapter| adapter.targets(config)).transpose()?.unwrap_or_default(),
            model: adapted::plan(config, &arguments.recipe, adapter.as_deref())?,
            out: arguments.destination(&config.model_name),
            location: source.location,
            download_bytes: source.download_bytes,
            host_bytes: runtimes.sum::<Result<u64>>()? + source.tokenizer_bytes.unwrap_or_default(),
            adapter,
            arguments,
        })
    }

    /// What the user should know, whatever the weights are.
    pub fn cautions(&self) -> Vec<String> {
        let repo = self.location.as_ref().map(|place| place.repo.as_str());
        let of_adapter = self
            .adapter
            .iter()
            .flat_map(|adapter| adapted::cautions(adapter, &self.targets, repo, &self.model));
        of_adapter.chain(self.model.caution()).collect()
    }
}

fn open_adapter(arguments: &Arguments, progress: &dyn Progress) -> Result<Option<Arc<Adapter>>> {
    arguments.adapter.as_ref().map(|folder| Adapter::open(folder, progress).map(Arc::new)).transpose()
}

fn refuse_mismatches(
    arguments: &Arguments,
    source: &Source,
    adapter: Option<&Adapter>,
    progress: &dyn Progress,
) -> Result<()> {
    let outline = &source.outline;
    let config = &outline.description.config;
    outline.cautions.iter().for_each(|caution| progress.caution(caution));
    if let Some(adapter) = adapter {
        adapter.check_companions(outline)?;
        adapted::refuse_other_base(
            adapter,
            &source.location().map_or(config.model_name.clone(), |place| place.repo),
        )?;
    }
    let takes_media = config.vision.is_some() && !arguments.recipe.patches.is_empty();
    outline.media_conflict.as_ref().filter(|_| takes_media).map_or(Ok(()), |conflict| {
        Err(Error::input(format!("{conflict}, but a bundle normalises all pictures in one way"))
            .with_hint("correct that setting, or convert with `--patches none`"))
    })
}

fn uncached_bytes(member: &Member) -> u64 {
    let cached = || {
        let settings = Settings { offline: true, ..Settings::from_env().ok()? };
        let snapshot = Hub::new(settings).ok()?.snapshot(&member.repo, &member.revision).ok()?;
        let files = member.files.keys().filter_map(|name| snapshot.file(name).ok()?);
        Some(files.map(|file| file.bytes.saturating_sub(snapshot.missing_bytes(&file))).sum())
    };
    member.download_bytes().saturating_sub(cached().unwrap_or(0))
}
