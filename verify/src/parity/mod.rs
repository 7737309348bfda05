//! Proving that a bundle answers like its source, one link at a time, so that every error has an owner.
//!
//! | Compared | To blame for a difference |
//! |---|---|
//! | config, tokenizer and tables, with the source's | host files |
//! | every stored weight, with the source's | weights |
//! | the native engine on the bundle, with itself on the source | quantisation |
//! | the same in its default 16-bit arithmetic, with itself in fp32 | fp16 |
//! | each graph in fp32, with the native engine on the bundle | the graph |
//! | each graph in fp16, with the same | fp16 |
//! | the source's run, with upstream's published answers | how the source was read |
//! | Core ML, with the source and the bundle | the device |

mod arithmetic;
pub(crate) mod asking;
mod audit;
mod blame;
mod cases;
mod comparison;
mod device;
pub(crate) mod gate;
mod graphs;
pub(crate) mod probes;
mod reference;
mod source;
mod trials;
mod upstream;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Progress, Result, text};
use d3pack_bundle::{Bundle, Cause};
use d3pack_checkpoint::{Adapter, Checkpoint, Outline, names};
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_registry::layout;
use d3pack_runtime::lab::Products;
use rayon::prelude::*;
use serde_json::{Value, json};

pub use self::asking::Original;
use self::asking::Set;
use self::comparison::Comparison;
pub use self::device::compiled_bytes;
pub use self::reference::Reference;
use crate::options::Options;
use crate::report::Report;

/// What a source's answers are remembered under.
pub fn source_hashes(files: &BTreeMap<String, FileDigest>, adapter: Option<&Adapter>) -> Value {
    json!([files, adapter.map(Adapter::digests)])
}

/// Opens the checkpoint in `folder` with its adapter, and refuses them unless they are what `entry` was converted from.
/// It comes with its [`source_hashes`].
pub fn open_source(
    folder: &Path,
    adapter: Option<&PathBuf>,
    entry: &Entry,
    progress: &dyn Progress,
) -> Result<(Checkpoint, Value)> {
    let adapter = Adapter::recorded(&entry.source, adapter.cloned().as_slice(), progress)?;
    let checkpoint = Checkpoint::open(Outline::recorded(folder, entry, progress)?)?;
    let names: Vec<_> = checkpoint.files().collect();
    progress.begin(
        "Hashing",
        names.iter().filter_map(|name| folder.join(name).metadata().ok()).map(|file| file.len()).sum(),
    );
    let hash = |name: &String| Ok((name.clone(), FileDigest::of_file(&folder.join(name), progress)?));
    let digests = names.into_par_iter().map(hash).collect::<Result<BTreeMap<_, _>>>()?;
    progress.end();
    let identity = checkpoint.identify(&digests)?;
    if entry.source.identity_with(identity) == entry.source.model_sha256
        && digests.get(names::CONFIG) == entry.source.files.get(names::CONFIG)
    {
        let hashes = source_hashes(&digests, adapter.as_ref());
        return Ok((checkpoint.with_recorded_adapter(adapter, progress)?, hashes));
    }
    let all: std::collections::BTreeSet<_> = digests.keys().chain(entry.source.files.keys()).collect();
    let differing = all.into_iter().filter(|name| digests.get(*name) != entry.source.files.get(*name));
    Err(Error::input(format!(
        "`{}` is not the bundle's source: they differ in {}",
        folder.display(),
        text::join(differing, ", ")
    ))
    .with_hint(format!("give the checkpoint that {} names under `source`", layout::ENTRY)))
}

/// Records the source's answers and compares the bundle with them.
pub(crate) fn record_and_compare(
    bundle: &Bundle,
    entry: &Entry,
    original: &mut Original,
    options: &Options,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<Option<Reference>> {
    let checkpoint = original.checkpoint;
    let Some(comparison) = Comparison::open(bundle, entry, checkpoint.config(), options, report, progress)?
    else {
        return Ok(None);
    };
    options.cases.iter().try_for_each(|cases| original.admit(cases, bundle.config()))?;
    let probes = probes::built_in(options.level, bundle.config().vision.is_some());
    let tensors = comparison.audit.against_source(&checkpoint.as_stored_in(bundle.config())?, progress)?;
    let may_round =
        options.level == CheckLevel::Quick && comparison.audit.is_quantised() && !original.was_searched;
    let products = if may_round { Products::RoundedWeights } else { Products::Fp32 };
    let source = original.model()?;
    let mut reference = Reference {
        products,
        answers: source.answer_in(products, &Set::probes(&probes::parse(&probes)?), progress)?,
        readiness: upstream::member(entry, options.family)
            .ok()
            .map(|_| upstream::ask(source, options.family, progress))
            .transpose()?,
        model_sha256: entry.source.model_sha256.clone(),
        config: checkpoint.config().clone(),
        tokenizer_sha256: original.tokenizer_sha256()?,
        tensors,
        probes,
    };
    comparison.run(&mut reference, Some(original), report)?;
    Ok(Some(reference))
}

/// Compares the bundle with the answers recorded in it.
pub(crate) fn replay(
    bundle: &Bundle,
    entry: &Entry,
    options: &Options,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<()> {
    let recorded = match entry.files.contains_key(layout::REFERENCE) {
        true => Reference::read(bundle.folder()),
        false => {
            Err(Error::input("the bundle has no recorded answers, as it was converted with `--check none`"))
        }
    };
    match recorded.and_then(|reference| reference.check_against(entry).map(|()| reference)) {
        Ok(mut reference) => Comparison::open(bundle, entry, &reference.config, options, report, progress)?
            .map_or(Ok(()), |comparison| comparison.run(&mut reference, None, report)),
        Err(error) => {
            let finding = Cause::Entry
                .finding(layout::REFERENCE, error)
                .then("pass `--checkpoint DIR` to compare with the source, or use `--check none`");
            report.step("answers", "there is nothing to compare with", vec![finding], progress);
            Ok(())
        }
    }
}
