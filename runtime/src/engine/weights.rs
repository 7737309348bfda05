//! One way to ask for a weight by its source name, whether a bundle or a checkpoint holds it.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use d3pack_base::{Error, Fault, IoContext, Result, files};
use d3pack_bundle::Bundle;
use d3pack_checkpoint::{Checkpoint, SourceTensor, architecture};
use d3pack_kernels::{Float, Rounding, Stored};
use d3pack_quantise::{Encoding, Part};
use d3pack_registry::format::Transform;
use d3pack_registry::{layout, tensors};
use memmap2::{Mmap, UncheckedAdvice};

/// Mapped files that have every tensor of a config, each in its right shape.
#[derive(Default)]
pub struct Weights {
    files: Vec<(PathBuf, Mmap)>,
    tensors: HashMap<String, Located>,
    /// An adapter's factors A and B, and their scale.
    updates: HashMap<String, ([Located; 2], f32)>,
    /// A source's weights, and the projections that are taken from them.
    borrowed: Option<(Box<Weights>, BTreeSet<String>)>,
}

#[derive(Clone)]
struct Located {
    file: usize,
    data: Range<usize>,
    columns: usize,
    form: Form,
    /// Empty if it has none.
    scales: Range<usize>,
    transform: Transform,
}

#[derive(Clone)]
enum Form {
    Source(Float),
    Stored(&'static dyn Encoding),
}

impl Weights {
    /// Found through its `tensors.json`.
    pub fn of_bundle(bundle: &Bundle) -> Result<Self> {
        let config = bundle.config();
        let map = bundle.read_tensor_map()?;
        let mut weights = Self::default();
        for expected in architecture::tensors(config) {
            let fault = |what: &str| {
                Error::input(format!("{} {what} for `{}`", layout::TENSORS, expected.name))
                    .with_hint("convert or download the bundle again")
            };
            let stored = map.tensors.get(&expected.name).filter(|stored| stored.shape == expected.shape);
            let stored = stored.ok_or_else(|| fault("has no entry of the right shape"))?;
            let path = tensors::paths_of(&stored.file, config.graphs())
                .into_iter()
                .find(|path| files::is_contained(path));
            let file =
                weights.map(&bundle.path(path.ok_or_else(|| fault("names no file of the bundle"))?))?;
            let encoding = d3pack_quantise::of(stored.storage);
            if encoding.is_quantised() != stored.scales_offset.is_some()
                || (stored.transform != Transform::None && stored.shape.len() > 1)
                || !stored.shape[1..].iter().product::<usize>().is_multiple_of(encoding.column_multiple())
            {
                return Err(fault("has scales, a shape or a transform that do not suit the type"));
            }
            let span = |(part, offset): (Part, u64)| weights.span(file, offset, part.bytes(), &expected.name);
            let mut spans =
                d3pack_quantise::placed(stored).map(span).collect::<Result<Vec<_>>>()?.into_iter();
            let located = Located {
                file,
                data: spans.next().unwrap_or_default(),
                scales: spans.next().unwrap_or_default(),
                columns: stored.shape[1..].iter().product(),
                form: Form::Stored(encoding),
                transform: stored.transform,
            };
            weights.tensors.insert(expected.name, located);
        }
        for name in config.d3pack.unmerged.keys() {
            if let [Some(a), Some(b)] =
                tensors::factors_of(name).map(|own| weights.tensors.get(&own).cloned())
            {
                weights.updates.insert(name.clone(), ([a, b], 1.0));
            }
        }
        Ok(weights)
    }

    /// Those of a source checkpoint, as its files have them.
    pub fn of_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        let mut weights = Self::default();
        for expected in architecture::tensors(checkpoint.config()) {
            let tensor = checkpoint.tensor(&expected.name)?;
            if let Some(update) = tensor.update() {
                let factors =
                    [weights.locate(&update.a, &expected.name)?, weights.locate(&update.b, &expected.name)?];
                weights.updates.insert(expected.name.clone(), (factors, update.scale));
            }
            let located = weights.locate(tensor, &expected.name)?;
            weights.tensors.insert(expected.name, located);
        }
        Ok(weights)
    }

    /// With these projections as a bundle of `checkpoint` would have them in fp16.
    pub(crate) fn with_fp16(self, checkpoint: &Checkpoint, projections: BTreeSet<String>) -> Result<Self> {
        Ok(Self { borrowed: Some((Box::new(Self::of_checkpoint(checkpoint)?), projections)), ..self })
    }

    /// Changes which projections those are.
    pub(crate) fn set_fp16(&mut self, projections: BTreeSet<String>) {
        if let Some((_, borrowed)) = &mut self.borrowed {
            *borrowed = projections;
        }
    }

    /// The weights that a projection is read from, and how its values are rounded.
    pub(crate) fn holder(&self, name: &str) -> (&Self, Rounding) {
        match &self.borrowed {
            Some((source, projections)) if projections.contains(name) => (source, Rounding::Half),
            _ => (self, Rounding::None),
        }
    }

    /// The files that they lie in.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().map(|(path, _)| path)
    }

    fn locate(&mut self, tensor: &SourceTensor, name: &str) -> Result<Located> {
        let file = self.map(tensor.path())?;
        let data = self.span(file, tensor.offset, (tensor.elements() * tensor.float.width()) as u64, name)?;
        let columns = tensor.shape[1..].iter().product();
        Ok(Located {
            file,
            data,
            columns,
            form: Form::Source(tensor.float),
            scales: 0..0,
            transform: Transform::None,
        })
    }

    fn map(&mut self, path: &Path) -> Result<usize> {
        if let Some(index) = self.files.iter().position(|(known, _)| known == path) {
            return Ok(index);
        }
        // SAFETY: the map is only read, and weight files are not changed while a model uses them.
        let map = unsafe { Mmap::map(&files::open(path)?) }.reading(path)?;
        self.files.push((path.to_owned(), map));
        Ok(self.files.len() - 1)
    }

    fn span(&self, file: usize, offset: u64, bytes: u64, name: &str) -> Result<Range<usize>> {
        let (path, map) = &self.files[file];
        let end = bytes.saturating_add(offset);
        if end <= map.len() as u64 {
            return Ok(offset as usize..end as usize);
        }
        let file = path.display().to_string();
        Err(files::impostor_error(map, &file).unwrap_or_else(|| {
            Error::input(format!("`{file}` is cut off: it ends before the tensor `{name}` does"))
                .with_hint("convert or download it again")
                .because(Fault::DamagedFile { path: path.clone() })
        }))
    }

    /// The tensor's bytes as they lie, and those of its scales.
    pub fn bytes(&self, name: &str) -> [&[u8]; 2] {
        let located = &self.tensors[name];
        let map = &self.files[located.file].1;
        [&map[located.data.clone()], &map[located.scales.clone()]]
    }

    /// The tensor as rows along its first axis, left where it lies.
    pub fn matrix(&self, name: &str) -> Stored<'_> {
        self.read(&self.tensors[name])
    }

    fn read(&self, located: &Located) -> Stored<'_> {
        let [data, scales] =
            [&located.data, &located.scales].map(|span| &self.files[located.file].1[span.clone()]);
        match located.form {
            Form::Source(float) => Stored::floats(float, data, located.columns),
            Form::Stored(encoding) => encoding.matrix(data, scales, located.columns),
        }
    }

    /// The factors A and B, and the scale, of an adapter's update to a layer. [`Self::matrix`] is without it.
    pub(crate) fn update(&self, name: &str) -> Option<([Stored<'_>; 2], f32)> {
        let (factors, scale) = self.updates.get(name)?;
        Some((factors.each_ref().map(|factor| self.read(factor)), *scale))
    }

    /// The values that the source has, with any transform undone.
    pub fn values(&self, name: &str) -> Vec<f32> {
        let values = self.matrix(name).to_vec().into_iter();
        match self.tensors[name].transform {
            Transform::None => values.collect(),
            Transform::OnePlus => values.map(|value| value - 1.0).collect(),
            Transform::NegativeExp => values.map(|value| (-value).ln()).collect(),
        }
    }

    /// Gives back the pages read so far, so that one pass over every weight takes little memory.
    pub fn release(&self) {
        self.borrowed.iter().for_each(|(source, _)| source.release());
        for (_, map) in &self.files {
            // SAFETY: the map is shared and read-only, so dropped pages read back the same from the file.
            let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}
