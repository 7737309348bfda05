//! Model files that need not be stored, with enough kept to say where another copy departs from them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use d3pack_base::{Result, files};
use d3pack_bundle::Contents;
use d3pack_converter::Plan;
use d3pack_mil::manifest::MODEL_FILE;
use d3pack_mil::{decode_model, proto};
use d3pack_packager::BundleWriter;
use serde_json::Value;

use super::model_files::{Produce, Sink};

/// Where each region of a file of tensors ends, and what it is called.
type Regions = Vec<(u64, String)>;

pub struct Rebuilt<'a> {
    writer: &'a BundleWriter,
    regions: BTreeMap<String, Regions>,
    traces: Mutex<BTreeMap<String, Trace>>,
}

#[derive(Clone)]
enum Trace {
    Whole(Vec<u8>),
    /// One for each region.
    Fingerprints(Vec<u64>),
}

impl<'a> Rebuilt<'a> {
    pub fn new(plan: &Plan, writer: &'a BundleWriter) -> Self {
        let tensors = plan.tensor_map().tensors;
        let mut regions = BTreeMap::new();
        for file in &plan.files {
            let mut ends = BTreeMap::new();
            let mut add = |start: u64, bytes: usize, name: String| {
                ends.entry(start).or_insert_with(|| format!("the header before {name}"));
                ends.insert(start + bytes as u64, name);
            };
            for (name, stored) in tensors.iter().filter(|(_, stored)| stored.file == file.pattern()) {
                for ((part, start), what) in d3pack_quantise::placed(stored).zip(["", "the scales of "]) {
                    add(start, part.bytes() as usize, format!("{what}the tensor `{name}`"));
                }
            }
            ends.entry(file.bytes).or_insert_with(|| "the padding at the end".into());
            ends.remove(&0);
            let ends: Regions = ends.into_iter().collect();
            regions.extend(file.paths.iter().map(|path| (path.clone(), ends.clone())));
        }
        Self { writer, regions, traces: Mutex::default() }
    }

    /// The first tensor, op or key at which the file in `place` is not the rebuilt one, if there is one.
    pub fn first_difference(&self, path: &str, place: &dyn Contents) -> Result<Option<String>> {
        let trace = self.traces.lock().unwrap_or_else(PoisonError::into_inner).get(path).cloned();
        match trace {
            None => Ok(None),
            Some(Trace::Whole(ours)) => {
                Ok(in_small_file(path, &ours, &place.read(path, files::MAX_JSON_BYTES)?))
            }
            Some(Trace::Fingerprints(ours)) => {
                let mut theirs = Fingerprints::new(&self.regions[path]);
                place.scan(path, &mut |block| {
                    theirs.take(block);
                    ours.starts_with(&theirs.done)
                })?;
                let first = first_unequal(&ours, &theirs.done);
                Ok(first.and_then(|at| self.regions[path].get(at)).map(|(_, name)| name.clone()))
            }
        }
    }

    fn keep(&self, paths: &[String], trace: &Trace) {
        let traces = paths.iter().map(|path| (path.clone(), trace.clone()));
        self.traces.lock().unwrap_or_else(PoisonError::into_inner).extend(traces);
    }
}

impl Sink for Rebuilt<'_> {
    fn add(&self, paths: &[String], produce: Produce) -> Result<()> {
        let mut fingerprints = Fingerprints::new(&self.regions[&paths[0]]);
        self.writer.add(paths, |output| produce(&mut Tee(output, &mut fingerprints)))?;
        self.keep(paths, &Trace::Fingerprints(fingerprints.done));
        Ok(())
    }

    fn add_bytes(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.keep(&[path.into()], &Trace::Whole(bytes.into()));
        self.writer.add_bytes(path, bytes)
    }
}

/// A quick hash of each region. It only locates a difference that SHA-256 has found.
struct Fingerprints<'a> {
    regions: &'a Regions,
    position: u64,
    hasher: DefaultHasher,
    done: Vec<u64>,
}

impl<'a> Fingerprints<'a> {
    fn new(regions: &'a Regions) -> Self {
        Self { regions, position: 0, hasher: DefaultHasher::new(), done: Vec::new() }
    }

    fn take(&mut self, mut bytes: &[u8]) {
        while let Some((end, _)) = self.regions.get(self.done.len()).filter(|_| !bytes.is_empty()) {
            let (part, rest) = bytes.split_at((end - self.position).min(bytes.len() as u64) as usize);
            self.hasher.write(part);
            (self.position, bytes) = (self.position + part.len() as u64, rest);
            if self.position == *end {
                self.done.push(std::mem::take(&mut self.hasher).finish());
            }
        }
    }
}

struct Tee<'a, 'b>(&'a mut (dyn Write + Send), &'a mut Fingerprints<'b>);

impl Write for Tee<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1.take(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn first_unequal<T: PartialEq>(ours: &[T], theirs: &[T]) -> Option<usize> {
    (0..ours.len().max(theirs.len())).find(|&at| ours.get(at) != theirs.get(at))
}

fn in_small_file(path: &str, ours: &[u8], theirs: &[u8]) -> Option<String> {
    let byte = first_unequal(ours, theirs)?;
    let named = if path.ends_with(MODEL_FILE) {
        first_op(ours, theirs)
    } else {
        let parse = |bytes| serde_json::from_slice::<Value>(bytes).ok();
        let key = parse(ours).zip(parse(theirs)).and_then(|(ours, theirs)| first_key(&ours, &theirs));
        key.map(|key| format!("the key `{key}`"))
    };
    Some(named.unwrap_or_else(|| format!("byte {byte}")))
}

fn first_op(ours: &[u8], theirs: &[u8]) -> Option<String> {
    let operations = |bytes| -> Option<Vec<proto::Operation>> {
        let functions = decode_model(bytes, MODEL_FILE).ok()?.program?.functions.into_values();
        Some(
            functions
                .flat_map(|function| function.blocks.into_values())
                .flat_map(|block| block.operations)
                .collect(),
        )
    };
    let ours = operations(ours)?;
    let theirs = operations(theirs)?;
    let at = first_unequal(&ours, &theirs)?;
    let operation = ours.get(at).or(theirs.get(at))?;
    Some(format!(
        "op {at}, {} `{}`",
        operation.op,
        operation.outputs.first().map_or("", |output| &output.name)
    ))
}

/// As a JSON pointer.
fn first_key(ours: &Value, theirs: &Value) -> Option<String> {
    let within = |key: &dyn std::fmt::Display, ours: Option<&Value>, theirs: Option<&Value>| {
        format!(
            "/{key}{}",
            ours.zip(theirs).and_then(|(ours, theirs)| first_key(ours, theirs)).unwrap_or_default()
        )
    };
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            let key = ours.keys().chain(theirs.keys()).find(|&key| ours.get(key) != theirs.get(key))?;
            Some(within(key, ours.get(key), theirs.get(key)))
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            first_unequal(ours, theirs).map(|at| within(&at, ours.get(at), theirs.get(at)))
        }
        _ => None,
    }
}
