//! Writing a bundle's model files. Weights stream and the source is hashed while Python builds the graphs.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use d3pack_base::hash::FileDigest;
use d3pack_base::jobs::{self, Job};
use d3pack_base::{Progress, Result, files, text};
use d3pack_bundle::memory::{Footprints, footprint_of_model};
use d3pack_checkpoint::Checkpoint;
use d3pack_converter::Plan;
use d3pack_converter::calibration::Calibrated;
use d3pack_graphs::GraphBuilder;
use d3pack_mil::encode_model;
use d3pack_mil::manifest::{MANIFEST_FILE, MODEL_FILE, manifest};
use d3pack_packager::BundleWriter;
use d3pack_registry::format::{Storage, Weights};
use d3pack_registry::layout;

/// Writes one file's content.
pub type Produce<'a> = &'a dyn Fn(&mut (dyn Write + Send)) -> Result<()>;

/// What takes the model files, as a [`BundleWriter`] does.
pub trait Sink: Sync {
    /// One of the plan's files of tensors.
    fn add(&self, paths: &[String], produce: Produce) -> Result<()>;
    /// Any other file.
    fn add_bytes(&self, path: &str, bytes: &[u8]) -> Result<()>;
}

impl Sink for BundleWriter {
    fn add(&self, paths: &[String], produce: Produce) -> Result<()> {
        Self::add(self, paths, produce)
    }

    fn add_bytes(&self, path: &str, bytes: &[u8]) -> Result<()> {
        Self::add_bytes(self, path, bytes)
    }
}

/// Writes every model file, and adds to `digests` those of the source's files that it lacks.
pub fn write(
    plan: &Plan,
    checkpoint: &Checkpoint,
    calibrated: Option<&Calibrated>,
    digests: &mut BTreeMap<String, FileDigest>,
    builder: &GraphBuilder,
    writer: &dyn Sink,
    progress: &dyn Progress,
) -> Result<Footprints> {
    let start = Instant::now();
    let folder = &checkpoint.outline().folder;
    let unhashed: Vec<_> = checkpoint.files().filter(|name| !digests.contains_key(*name)).collect();
    let digests = &Mutex::new(digests);
    let stored = &checkpoint.as_stored_in(&plan.config)?;
    let mut by_size: Vec<(u64, Job)> = Vec::new();
    for file in &plan.files {
        by_size.push((
            file.bytes,
            Box::new(move |progress| {
                writer.add(&file.paths, &|output| file.write(stored, calibrated, output, progress))
            }),
        ));
    }
    for name in unhashed {
        let hash = move |progress: &dyn Progress| {
            let digest = FileDigest::of_file(&folder.join(name), progress)?;
            digests.lock().unwrap_or_else(PoisonError::into_inner).insert(name.clone(), digest);
            Ok(())
        };
        by_size.push((folder.join(name).metadata().map_or(0, |file| file.len()), Box::new(hash)));
    }
    // The longest jobs start first, so that no core idles at the end.
    by_size.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    progress.begin("Converting", by_size.iter().map(|(bytes, _)| bytes).sum());
    let mut footprints = Footprints::new();
    let first: [Job; 2] = [
        Box::new(|progress| write_graphs(plan, builder, writer, progress).map(|built| footprints = built)),
        Box::new(|_| write_descriptions(plan, checkpoint, writer)),
    ];
    let written = jobs::run(
        first.into_iter().chain(by_size.into_iter().map(|(_, job)| job)).collect(),
        rayon::current_num_threads(),
        progress,
    );
    progress.end();
    written?;
    progress
        .status("Converted", &format!("{} in {}", describe_weights(plan), text::duration(start.elapsed())));
    Ok(footprints)
}

/// Builds every graph, and writes its package but for the weights.
pub fn write_graphs(
    plan: &Plan,
    builder: &GraphBuilder,
    writer: &dyn Sink,
    progress: &dyn Progress,
) -> Result<Footprints> {
    let start = Instant::now();
    let mut footprints = Footprints::new();
    for graph in plan.config.graphs() {
        progress.keep_going()?;
        let model = builder.build(plan, graph)?;
        writer.add_bytes(&format!("{}/{MODEL_FILE}", graph.package()), &encode_model(&model))?;
        writer.add_bytes(&format!("{}/{MANIFEST_FILE}", graph.package()), &manifest())?;
        footprints.insert(graph, footprint_of_model(&model));
    }
    let parts = match plan.config.d3pack.text_parts.len() {
        0 => String::new(),
        parts => format!(" (the text in {parts} parts)"),
    };
    progress.status(
        "Built",
        &format!(
            "{}{parts} in {}",
            text::join(plan.config.whole_graphs(), ", "),
            text::duration(start.elapsed())
        ),
    );
    Ok(footprints)
}

fn write_descriptions(plan: &Plan, checkpoint: &Checkpoint, writer: &dyn Sink) -> Result<()> {
    writer.add_bytes(layout::TOKENIZER, &checkpoint.tokenizer()?.json)?;
    writer.add_bytes(layout::CONFIG, &plan.config.to_file())?;
    writer.add_bytes(layout::TENSORS, &files::json_bytes(&plan.tensor_map()))
}

fn describe_weights(plan: &Plan) -> String {
    let tensors = plan.tensor_map().tensors;
    let count = |storage: Storage| tensors.values().filter(|tensor| tensor.storage == storage).count();
    let mut quantised: Vec<_> = tensors
        .values()
        .map(|tensor| tensor.storage)
        .filter(|&storage| d3pack_quantise::of(storage).is_quantised())
        .map(|storage| format!("{} to {storage}", count(storage)))
        .collect();
    quantised.sort();
    quantised.dedup();
    if quantised.is_empty() {
        quantised.push(format!("0 to {}", Weights::default()));
    }
    let in_text_graph = tensors.values().filter(|tensor| tensor.is_in_text_graph());
    let values: usize = in_text_graph.map(|tensor| tensor.shape.iter().product::<usize>()).sum();
    let bytes: u64 = plan.files.iter().filter(|file| file.is_text()).map(|file| file.bytes).sum();
    format!(
        "{} tensors, {} ({:.1} bits per text weight)",
        tensors.len(),
        quantised.join(" and "),
        8.0 * bytes as f64 / values as f64
    )
}
