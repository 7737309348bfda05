//! Fits inputs of any length to a bundle's fixed-shape graphs.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use d3pack_base::{Error, Result};
use d3pack_registry::bundle_config::Vision;
use d3pack_registry::layout::Graph;
use d3pack_registry::{BundleConfig, GraphSpec, Input};

use crate::Cancellation;
use crate::engine::packing::{self, Packer};
use crate::engine::{Block, Engine, Feed, GraphRunner, Tables, TextInput, VisionInput, synthetic};
use crate::model::expect_length;

/// What the vision mask adds to the score of a key that must not be seen.
const MASKED: f32 = -10_000.0;

pub(crate) struct GraphEngine<R: ?Sized = dyn GraphRunner> {
    config: BundleConfig,
    packer: Packer,
    pad_embedding: Vec<f32>,
    pub runner: Box<R>,
    cancellation: Cancellation,
}

/// One run of the tower.
struct Call {
    segments: Range<usize>,
    bucket: usize,
}

impl<R: GraphRunner + ?Sized> GraphEngine<R> {
    pub fn new(config: &BundleConfig, tables: &dyn Tables, runner: Box<R>) -> Result<Self> {
        let mut pad_embedding = vec![0.0; config.hidden_size];
        tables.embedding(config.pad_token_id, &mut pad_embedding)?;
        Ok(Self {
            config: config.clone(),
            packer: Packer::new(config),
            pad_embedding,
            runner,
            cancellation: Cancellation::default(),
        })
    }

    /// The values in a row of output.
    pub fn width(&self) -> usize {
        self.config.hidden_size
    }

    /// The graphs that run in turn for a whole one.
    pub fn parts_of(&self, graph: Graph) -> Vec<Graph> {
        if let Graph::Text(tokens) = graph { self.config.text_graphs(tokens) } else { vec![graph] }
    }

    /// Every whole graph, largest first, so that under a memory budget the small text graphs are the ones left loaded.
    pub fn preloading_order(&self) -> Vec<Graph> {
        Vec::from_iter(self.config.whole_graphs()).into_iter().rev().collect()
    }

    /// Runs `work` as if the bundle had no other size of graph than this one's.
    pub fn with_only<T>(&mut self, graph: Graph, work: impl FnOnce(&mut Self) -> T) -> T {
        let text = std::mem::replace(&mut self.packer.buckets, vec![graph.size()]);
        let vision = std::mem::replace(&mut self.config.vision_buckets, vec![graph.size()]);
        let outcome = work(self);
        self.packer.buckets = text;
        self.config.vision_buckets = vision;
        outcome
    }

    /// The whole graph of each call that this input takes.
    pub fn needed_for_text(&self, input: &TextInput) -> Result<Vec<Graph>> {
        Ok(self.plan_text(input)?.iter().map(|call| Graph::Text(call.bucket)).collect())
    }

    pub fn needed_for_vision(&self, input: &VisionInput) -> Result<Vec<Graph>> {
        Ok(self.plan_vision(input)?.0.iter().map(|call| Graph::Vision(call.bucket)).collect())
    }

    fn plan_text<'a>(&self, input: &'a TextInput) -> Result<Vec<packing::Call<'a>>> {
        let longest = || input.blocks.iter().map(|block| block.state.len() + block.rows.len()).max();
        self.packer.plan(&input.blocks).ok_or_else(|| no_graph(longest().unwrap_or(0), "tokens"))
    }

    fn plan_vision(&self, input: &VisionInput) -> Result<(Vec<Call>, Vision)> {
        let no_graph = || no_graph(input.segments.iter().copied().max().unwrap_or(0), "patches");
        let vision = self.config.vision.clone().ok_or_else(no_graph)?;
        Ok((plan(&input.segments, &self.config.vision_buckets, &vision).ok_or_else(no_graph)?, vision))
    }

    /// `values` gives an input's content, given its shape.
    fn run(&mut self, graph: Graph, mut values: impl FnMut(Input, &[usize]) -> Vec<f32>) -> Result<Vec<f32>> {
        self.cancellation.check()?;
        let GraphSpec { inputs, output_shape, .. } = GraphSpec::of(&self.config, graph);
        let feed = |(input, shape): (Input, Vec<_>)| Feed {
            name: input.into(),
            values: values(input, &shape),
            shape,
        };
        let output = self.runner.run(graph, inputs.into_iter().map(feed).collect())?;
        expect_length(output, output_shape.iter().product(), graph.package())
    }

    /// Runs the graph of `call`, or that graph's parts in turn, and keeps each row that it reads under its token.
    fn run_text(
        &mut self,
        input: &TextInput,
        call: &packing::Call,
        read: &mut BTreeMap<usize, Vec<f32>>,
    ) -> Result<()> {
        let mut stream = call.spread(&input.hidden, &self.pad_embedding);
        for graph in self.config.text_graphs(call.bucket) {
            stream = self.run(graph, |wanted, shape| match wanted {
                Input::Hidden => std::mem::take(&mut stream),
                _ => call.side_input(input, wanted, shape.iter().product()),
            })?;
        }
        // Prompts are kept apart by factors of zero, which one that overflows turns into NaN for all.
        if call.is_packed() && stream.iter().any(|value| !value.is_finite()) {
            let same_graph = self.packer.with_buckets(vec![call.bucket]);
            return same_graph.apart(call).iter().try_for_each(|call| self.run_text(input, call, read));
        }
        let rows = stream.chunks_exact(self.config.hidden_size).map(Vec::from);
        read.extend(call.reads().into_iter().map(|(token, _)| token).zip(rows));
        Ok(())
    }
}

impl<R: GraphRunner + ?Sized> Engine for GraphEngine<R> {
    fn text(&mut self, input: &TextInput) -> Result<Vec<f32>> {
        let calls = self.plan_text(input)?;
        let mut read = BTreeMap::new();
        calls.iter().try_for_each(|call| self.run_text(input, call, &mut read))?;
        Ok(input.reads().flat_map(|token| &read[&token]).copied().collect())
    }

    fn unload(&mut self) {
        self.runner.unload();
    }

    fn watch(&mut self, cancellation: Cancellation) {
        self.cancellation = cancellation;
    }

    fn joined_tokens(&self) -> usize {
        self.packer.joined_tokens()
    }

    fn vision(&mut self, input: &VisionInput) -> Result<Vec<f32>> {
        let (calls, vision) = self.plan_vision(input)?;
        let mut merged = Vec::new();
        let mut first = 0;
        for Call { segments, bucket } in calls {
            let segments = &input.segments[segments];
            let patches: usize = segments.iter().sum();
            let output = self.run(Graph::Vision(bucket), |wanted, shape| {
                let all = match wanted {
                    Input::Patches => &input.patches,
                    Input::PosEmbeds => &input.pos_embeds,
                    Input::Cos => &input.cos,
                    Input::Sin => &input.sin,
                    Input::Mask => return mask(segments, bucket),
                    _ => unreachable!("the tower has no input {wanted:?}"),
                };
                let mut rows = all[first * shape[1]..][..patches * shape[1]].to_vec();
                rows.resize(bucket * shape[1], 0.0);
                rows
            })?;
            merged
                .extend_from_slice(&output[..patches / vision.patches_per_token() * self.config.hidden_size]);
            first += patches;
        }
        Ok(merged)
    }

    /// Largest first, so that under a memory budget the small text graphs are the ones left loaded.
    fn preload(&mut self) -> Result<()> {
        let config = self.config.clone();
        if let Some(vision) = &config.vision {
            for &patches in config.vision_buckets.iter().rev() {
                self.vision(&synthetic::vision_input(patches, vision))?;
            }
        }
        for &tokens in config.text_buckets.iter().rev() {
            let (cos, sin) = synthetic::no_rotation(tokens * config.rope.rotary_dim);
            let blocks = vec![Block { state: 0..0, rows: 0..tokens, reads: vec![tokens - 1] }];
            self.text(&TextInput { tokens, hidden: self.pad_embedding.repeat(tokens), cos, sin, blocks })?;
        }
        Ok(())
    }
}

fn smallest_fit(buckets: &[usize], size: usize) -> Option<usize> {
    buckets.iter().copied().find(|&bucket| bucket >= size)
}

fn no_graph(size: usize, unit: &str) -> Error {
    Error::input(format!("the bundle has no graph for {size} {unit}"))
        .with_hint("convert it with larger buckets")
}

/// Block-diagonal. Padding rows see the last segment, so no row is wholly masked, and with one segment
/// every row is the same.
fn mask(segments: &[usize], bucket: usize) -> Vec<f32> {
    let mut start = 0;
    let mut visible = Vec::with_capacity(bucket);
    for &length in segments {
        visible.extend(iter::repeat_n(start..start + length, length));
        start += length;
    }
    visible.resize(bucket, visible.last().cloned().unwrap_or_default());
    let mut mask = vec![MASKED; bucket * bucket];
    mask.chunks_exact_mut(bucket).zip(visible).for_each(|(row, keys)| row[keys].fill(0.0));
    mask
}

/// Groups consecutive segments into the calls that need the fewest multiplications. A larger bucket
/// wastes less on padding, but its attention grows with the square of its size.
fn plan(segments: &[usize], buckets: &[usize], vision: &Vision) -> Option<Vec<Call>> {
    let per_patch = 4 * vision.hidden_size + 2 * vision.intermediate_size;
    let cost = |bucket: usize| bucket * (per_patch + 2 * bucket);
    // For each start, the least cost of all segments from there on, and the first call towards it.
    let mut cheapest = vec![(0, 0, 0); segments.len() + 1];
    for start in (0..segments.len()).rev() {
        let choices = (start + 1..=segments.len()).rev().filter_map(|end| {
            let bucket = smallest_fit(buckets, segments[start..end].iter().sum())?;
            Some((cost(bucket) + cheapest[end].0, end, bucket))
        });
        cheapest[start] = choices.min_by_key(|&(total, ..)| total)?;
    }
    let mut calls = Vec::new();
    let mut start = 0;
    while start < segments.len() {
        let (_, end, bucket) = cheapest[start];
        calls.push(Call { segments: start..end, bucket });
        start = end;
    }
    Some(calls)
}
