//! Where every tensor will lie. Planning reads no weight and writes nothing.

use std::collections::BTreeSet;

use d3pack_base::{Error, Result, text};
use d3pack_checkpoint::architecture::{self, Expected, Role};
use d3pack_mil::blob::BLOCK;
use d3pack_registry::BundleConfig;
use d3pack_registry::format::{Layout, Recipe, Storage, StoredTensor, TensorMap, Transform};
use d3pack_registry::layout::{self, Graph};
use d3pack_registry::tensors;

use crate::{parts, recipe};

/// Core ML cannot load a tensor of 2 GiB, and no host table of a real model is near 16 GiB.
const GRAPH_TENSOR_LIMIT: u64 = 1 << 31;
const TABLE_LIMIT: u64 = 1 << 34;

/// A bundle's model files, worked out from the source's config and a recipe.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The bundle's `coreml_config.json`.
    pub config: BundleConfig,
    /// As it applies: a model without a tower has no patch counts.
    pub recipe: Recipe,
    /// Largest first.
    pub files: Vec<TensorFile>,
}

/// A file of tensors: a host table, or the weight file that all graphs of one kind share.
#[derive(Clone, Debug)]
pub struct TensorFile {
    /// Where it goes in the bundle: one path for each graph that uses it.
    pub paths: Vec<String>,
    pub bytes: u64,
    pub(crate) is_blob: bool,
    /// In the order that they lie in.
    pub tensors: Vec<(String, StoredTensor)>,
}

impl Plan {
    pub fn new(source: &BundleConfig, recipe: &Recipe) -> Result<Self> {
        let mut config = BundleConfig { layout: recipe.layout, ..source.clone() };
        let mut recipe = recipe.clone();
        if config.vision.is_none() || recipe.patches.is_empty() {
            config.vision = None;
            recipe.patches.clear();
        }
        config.text_buckets = recipe.buckets.clone();
        config.vision_buckets = recipe.patches.clone();
        config.validate().map_err(|error| error.with_hint("convert it with `--layout d3manager`"))?;
        let expected = architecture::tensors(&config);
        let projections = || expected.iter().filter(|tensor| tensor.role == Role::Projection);
        let is_matched = |pattern: &str| projections().any(|tensor| recipe::matches(pattern, &tensor.name));
        if let Some(pattern) = recipe.keep_fp16.iter().find(|pattern| !is_matched(pattern)) {
            return Err(Error::input(format!("`--keep-fp16` has {pattern:?}, which matches no projection"))
                .with_hint("give part of a name such as `language_model.layers.0.mlp.down_proj.weight`; `*` matches anything"));
        }
        config.d3pack.text_parts = parts::split(&layer_bytes(&expected, &config, &recipe)?, recipe.part_size);
        let text_graphs = config.text_graphs(0);
        let mut files: Vec<TensorFile> = Vec::new();
        for tensor in expected {
            let (home, storage, transform) = placement(&tensor, &recipe);
            let holds = |&&graph: &&Graph| config.layers_of(graph).contains(&layer_of(&tensor, &config));
            let in_graph =
                |graph| tensors::weights_of(graph)[usize::from(tensor.role == Role::Factor)].clone();
            let file = &*match home {
                Home::Table(file) => file.into(),
                Home::Tower => in_graph(Graph::Vision(0)),
                Home::Text => in_graph(*text_graphs.iter().find(holds).expect("every layer is in a graph")),
            };
            let index = files.iter().position(|known| known.pattern() == file).unwrap_or_else(|| {
                let is_blob = file.contains('*');
                let bytes = if is_blob { BLOCK } else { 0 };
                let paths = tensors::paths_of(file, config.graphs());
                files.push(TensorFile { paths, bytes, is_blob, tensors: Vec::new() });
                files.len() - 1
            });
            files[index].append(tensor, file, storage, transform)?;
        }
        files.sort_by_key(|file| std::cmp::Reverse(file.bytes));
        Ok(Self { config, recipe, files })
    }

    /// The same with these projections in fp16 as well, which its recipe names by as few patterns as will do.
    pub fn keeping(&self, projections: &BTreeSet<String>) -> Result<Self> {
        let mut all = architecture::tensors(&self.config);
        all.retain(|tensor| tensor.role == Role::Projection);
        let names: Vec<_> = all.iter().map(|tensor| tensor.name.as_str()).collect();
        let mut recipe = self.recipe.clone();
        recipe.keep_fp16.extend(recipe::patterns_for(projections, &names));
        recipe.keep_fp16.sort();
        Self::new(&self.config, &recipe)
    }

    /// The warning for vision graphs whose whole output no text graph has room for.
    pub fn caution(&self) -> Option<String> {
        let (vision, &longest) = self.config.vision.as_ref().zip(self.config.text_buckets.last())?;
        let tokens = |patches: usize| patches / vision.patches_per_token();
        let unfilled: Vec<_> =
            self.recipe.patches.iter().copied().filter(|&patches| tokens(patches) >= longest).collect();
        let most = tokens(*unfilled.last()?);
        Some(format!(
            "no text graph can hold a picture that fills {}: that takes up to {most} tokens, and the largest bucket has {longest}; \
             add a larger one to `--buckets`, or lower `--patches`",
            text::join(unfilled.into_iter().map(Graph::Vision), " or ")
        ))
    }

    /// The text model's projections that are stored as integers.
    pub fn quantised_projections(&self) -> impl Iterator<Item = (&String, &StoredTensor)> {
        let tensors = self.files.iter().filter(|file| file.is_text()).flat_map(|file| &file.tensors);
        tensors
            .map(|(name, stored)| (name, stored))
            .filter(|(_, stored)| d3pack_quantise::of(stored.storage).is_quantised())
    }

    /// The weight files of one of its graphs.
    pub fn weight_files(&self, graph: Graph) -> impl Iterator<Item = &TensorFile> {
        let patterns = tensors::weights_of(graph);
        self.files.iter().filter(move |file| patterns.iter().any(|own| own == file.pattern()))
    }

    pub fn weight_bytes(&self, graph: Graph) -> u64 {
        self.weight_files(graph).map(|file| file.bytes).sum()
    }

    /// The bundle's `tensors.json`.
    pub fn tensor_map(&self) -> TensorMap {
        TensorMap { tensors: self.files.iter().flat_map(|file| file.tensors.clone()).collect() }
    }
}

impl TensorFile {
    /// Its name in `tensors.json`.
    pub fn pattern(&self) -> &str {
        self.tensors.first().map_or("", |(_, stored)| &stored.file)
    }

    /// Whether it is the weight file of a text graph, or of a part of one.
    pub fn is_text(&self) -> bool {
        self.tensors.first().is_some_and(|(_, stored)| stored.is_in_text_graph())
    }

    fn append(&mut self, tensor: Expected, file: &str, storage: Storage, transform: Transform) -> Result<()> {
        let elements = tensor.elements();
        let Expected { name, shape, .. } = tensor;
        let encoding = d3pack_quantise::of(storage);
        let parts = encoding.parts(&shape);
        let block = encoding.column_multiple();
        if let Some(columns) = shape.last().filter(|columns| !columns.is_multiple_of(block)) {
            let kind = name.rsplit('.').nth(1).unwrap_or_default();
            return Err(Error::input(format!(
                "{storage} has blocks of {block}, which do not divide the {columns} inputs of `{name}`"
            ))
            .with_hint(format!("add `--keep-fp16 {kind}`, or choose other `--weights`")));
        }
        // A quantised matrix is still fp16 to the graph.
        let declared = parts[0].bytes().max(elements.saturating_mul(2));
        let limit = if self.is_blob { GRAPH_TENSOR_LIMIT } else { TABLE_LIMIT };
        if declared >= limit {
            let gib = limit >> 30;
            let message = format!("the tensor `{name}` of shape {shape:?} reaches the limit of {gib} GiB");
            return Err(Error::input(message).with_hint("check the sizes in config.json"));
        }
        let offset = self.reserve(parts[0].bytes());
        let scales_offset = parts.get(1).map(|scales| self.reserve(scales.bytes()));
        let stored = StoredTensor { file: file.into(), offset, storage, shape, transform, scales_offset };
        self.tensors.push((name, stored));
        Ok(())
    }

    fn reserve(&mut self, bytes: u64) -> u64 {
        let offset = self.bytes + if self.is_blob { BLOCK } else { 0 };
        self.bytes = (offset + bytes).next_multiple_of(if self.is_blob { BLOCK } else { 1 });
        offset
    }
}

/// What each layer adds to a weight file. An adapter does not count, so that the parts are those of its base.
fn layer_bytes(expected: &[Expected], config: &BundleConfig, recipe: &Recipe) -> Result<Vec<u64>> {
    let empty = TensorFile { paths: Vec::new(), bytes: 0, is_blob: true, tensors: Vec::new() };
    let mut layers = vec![empty; config.d3pack.text.layer_types.len()];
    for tensor in expected.iter().filter(|tensor| tensor.role != Role::Factor) {
        if let (Home::Text, storage, transform) = placement(tensor, recipe) {
            layers[layer_of(tensor, config)].append(tensor.clone(), "", storage, transform)?;
        }
    }
    Ok(layers.iter().map(|layer| layer.bytes).collect())
}

/// For a tensor of the text model. The final norm goes with the last layer.
fn layer_of(tensor: &Expected, config: &BundleConfig) -> usize {
    tensor.layer().unwrap_or(config.d3pack.text.layer_types.len() - 1)
}

enum Home {
    Table(&'static str),
    Tower,
    /// The text graph that has the tensor's layer.
    Text,
}

fn placement(tensor: &Expected, recipe: &Recipe) -> (Home, Storage, Transform) {
    let stays_fp16 = || recipe.keep_fp16.iter().any(|pattern| recipe::matches(pattern, &tensor.name));
    match tensor.role {
        Role::Embeddings => {
            let (file, storage) = recipe.layout.embeddings();
            (Home::Table(file), storage, Transform::None)
        }
        Role::Readout => (Home::Table(layout::READOUT), Storage::Fp32, Transform::None),
        Role::PositionRows => (Home::Table(layout::POSITION_ROWS), Storage::Fp32, Transform::None),
        Role::Projection if !stays_fp16() => {
            (Home::Text, d3pack_quantise::choice(recipe.weights).storage_of(&tensor.name), Transform::None)
        }
        Role::Projection | Role::SmallMatrix => (Home::Text, Storage::Fp16, Transform::None),
        Role::OffsetGain => (Home::Text, Storage::Fp32, Transform::OnePlus),
        Role::LogDecayRate => (Home::Text, Storage::Fp32, Transform::NegativeExp),
        Role::Vector => (Home::Text, Storage::Fp32, Transform::None),
        Role::Factor if !tensor.name.starts_with("visual.") => (Home::Text, Storage::Fp16, Transform::None),
        // `linear` takes weights and a bias of another type than its input, and `layer_norm` does not.
        Role::Tower | Role::Factor if recipe.layout == Layout::Compact && !tensor.name.contains(".norm") => {
            (Home::Tower, Storage::Fp16, Transform::None)
        }
        Role::Tower | Role::Factor => (Home::Tower, Storage::Fp32, Transform::None),
    }
}
