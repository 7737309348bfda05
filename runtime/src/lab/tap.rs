//! Recording what each layer computes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use d3pack_base::{Error, Result};
use d3pack_kernels::quantise::largest_magnitude;
use d3pack_mil::{DataType, Shortcuts, Var};
use rayon::prelude::*;

use crate::engine::packing::Packer;
use crate::engine::synthetic::noise;
use crate::engine::{Engine, Products, TextInput, VisionInput};

/// Rows kept from each layer: this many spread over the input, and as many again from its end.
const SAMPLED_ROWS: usize = 64;

/// The channels of a layer's state in a sketch: enough to tell where an error starts.
const SKETCH_CHANNELS: usize = 32;

/// Evenly spaced channels of one row's state after each layer.
pub type Sketch = Vec<Vec<f32>>;

/// One run of the text model or of the tower.
#[derive(Clone, Default)]
pub struct Trace {
    /// The values in a row of `layers`.
    pub width: usize,
    /// Each layer's output for some of the real rows, or in a whole trace for all. Those that the text model reads come last.
    pub layers: Vec<Vec<f32>>,
    /// From the executor: the largest magnitude of any fp16 tensor in each layer.
    pub largest_fp16: Vec<f32>,
    pub output: Vec<f32>,
    /// How many rows the text model read.
    pub reads: usize,
    /// The rows to keep of a layer's output.
    kept: Vec<usize>,
    /// The text model's layers, the last of which gives only the rows that are read.
    depth: usize,
    /// The rows before the padding at the end.
    used: usize,
}

impl Trace {
    fn sketch(&self, read: usize) -> Sketch {
        let read_row = |layer: &Vec<f32>| {
            let row = &layer[layer.len() - (self.reads - read) * self.width..][..self.width];
            let channels = row.iter().step_by(self.width.div_ceil(SKETCH_CHANNELS));
            // JSON has no NaN, and such a run has no probabilities either, which is what fails it.
            channels.map(|&value| if value.is_finite() { value } else { f32::MAX }).collect()
        };
        self.layers.iter().map(read_row).collect()
    }
}

/// What a tap does with a run.
#[derive(Clone, Default)]
pub enum Watch {
    /// It keeps some rows of each layer.
    #[default]
    Sample,
    /// The same, and the executor shares products among rows of padding that are nearly alike.
    Skim { integer_products: bool },
    /// It keeps every row.
    Whole,
    /// The same, but the native engine starts each layer from what the layer before gave in this whole trace,
    /// with every value moved by up to `jitter` of itself.
    Follow { trace: Arc<Trace>, jitter: f32 },
}

impl Watch {
    fn rows(&self, rows: usize) -> impl Iterator<Item = usize> {
        let step =
            if matches!(self, Self::Sample | Self::Skim { .. }) { rows.div_ceil(SAMPLED_ROWS) } else { 1 };
        (0..rows).filter(move |row| row % step == 0 || row + SAMPLED_ROWS >= rows)
    }

    fn shake(&self, values: &mut [f32]) {
        if let Self::Follow { jitter, .. } = self {
            values.iter_mut().enumerate().for_each(|(index, value)| *value *= 1.0 + jitter * noise(index));
        }
    }
}

/// Where an engine leaves its traces.
#[derive(Clone, Default)]
pub(crate) struct Tap {
    traces: Arc<Mutex<Vec<Trace>>>,
    watch: Arc<Mutex<Watch>>,
}

impl Tap {
    fn traces(&self) -> MutexGuard<'_, Vec<Trace>> {
        self.traces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self) -> MutexGuard<'_, Watch> {
        self.watch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What `run` gives, and the traces that it left.
    pub fn during<T>(&self, watch: Watch, run: impl FnOnce() -> Result<T>) -> Result<(T, Vec<Trace>)> {
        *self.watch() = watch;
        let result = run();
        *self.watch() = Watch::Sample;
        let traces = std::mem::take(&mut *self.traces());
        Ok((result?, traces))
    }

    /// One for each row that was read, in order.
    pub fn take_sketches(&self) -> Vec<Sketch> {
        let traces = std::mem::take(&mut *self.traces());
        traces.iter().flat_map(|trace| (0..trace.reads).map(|read| trace.sketch(read))).collect()
    }

    /// Those that the executor may take in the run in progress.
    pub fn shortcuts(&self) -> Shortcuts {
        let Watch::Skim { integer_products } = *self.watch() else { return Shortcuts::default() };
        Shortcuts { exact_rows: self.traces().last().map(|trace| trace.used), integer_products }
    }

    /// Replaces the output of the layer that was just recorded with that of the trace to follow, if there is one.
    pub fn steer(&self, values: &mut [f32]) {
        let watch = self.watch();
        let Watch::Follow { trace, .. } = &*watch else { return };
        let layer = self.traces().last().and_then(|own| own.layers.len().checked_sub(1));
        if let Some(rows) = layer.and_then(|layer| trace.layers.get(layer)?.get(..values.len())) {
            values.copy_from_slice(rows);
            watch.shake(values);
        }
    }

    /// `values` has every row, padding included, or only those that are read.
    pub fn record_layer(&self, values: &[f32]) {
        let mut traces = self.traces();
        let Some(trace) = traces.last_mut() else { return };
        if trace.layers.len() + 1 == trace.depth {
            trace.kept = (0..trace.reads).collect();
        }
        let rows = trace.kept.iter().filter_map(|&row| values.chunks_exact(trace.width).nth(row));
        trace.layers.push(rows.flatten().copied().collect());
    }

    /// The converter calls a layer's output `layer_N`, and starts its other tensors' names with that.
    pub fn record_tensor(&self, var: &Var, values: &[f32]) {
        let Some(rest) = var.name.strip_prefix("layer_") else { return };
        let is_half = var.kind.as_ref().is_some_and(|kind| kind.data_type == DataType::F16);
        // Masked scores are mostly the mask; the scores themselves have been seen just before.
        let is_half = is_half && !rest.ends_with("_masked");
        if let Some(trace) = self.traces().last_mut().filter(|_| is_half) {
            let layer = trace.layers.len();
            trace.largest_fp16.resize(layer + 1, 0.0);
            let mut largest: Vec<_> = values.par_chunks(1 << 16).map(largest_magnitude).collect();
            largest.push(trace.largest_fp16[layer]);
            trace.largest_fp16[layer] = largest_magnitude(&largest);
        }
        if rest.parse::<usize>().is_ok() {
            self.record_layer(values);
        }
    }

    fn around(&self, trace: Trace, run: impl FnOnce() -> Result<Vec<f32>>) -> Result<Vec<f32>> {
        self.traces().push(trace);
        let output = run()?;
        self.traces().last_mut().into_iter().for_each(|trace| trace.output = output.clone());
        Ok(output)
    }
}

/// Starts a trace for each call of the engine inside.
pub(crate) struct Tapped {
    pub engine: Box<dyn Engine>,
    pub tap: Tap,
    /// The text model's layers.
    pub depth: usize,
    /// How the engine lays an input out, if it runs a graph.
    pub packer: Option<Packer>,
}

impl Engine for Tapped {
    fn text(&mut self, input: &TextInput) -> Result<Vec<f32>> {
        let places: HashMap<_, _> = match self.packer.as_ref().map(|packer| packer.plan(&input.blocks)) {
            None => (0..input.tokens).zip(0..).collect(),
            Some(Some(calls)) if calls.len() == 1 => calls[0].places().collect(),
            Some(_) => return Err(Error::input("a traced input must fit one call of its graph")),
        };
        let watch = self.tap.watch().clone();
        let mut input = input.clone();
        watch.shake(&mut input.hidden);
        let trace = Trace {
            width: input.hidden.len() / input.tokens,
            reads: input.reads().count(),
            kept: watch.rows(input.tokens).chain(input.reads()).map(|token| places[&token]).collect(),
            depth: self.depth,
            used: places.values().max().map_or(0, |last| last + 1),
            ..Trace::default()
        };
        self.tap.around(trace, || self.engine.text(&input))
    }

    fn vision(&mut self, input: &VisionInput) -> Result<Vec<f32>> {
        let rows = input.segments.iter().sum();
        let watch = self.tap.watch().clone();
        let mut input = input.clone();
        watch.shake(&mut input.patches);
        let width = input.pos_embeds.len() / rows;
        let kept = watch.rows(rows).collect();
        let trace = Trace { width, kept, used: rows, ..Trace::default() };
        self.tap.around(trace, || self.engine.vision(&input))
    }

    fn set_products(&mut self, products: Products) {
        self.engine.set_products(products);
    }

    fn joined_tokens(&self) -> usize {
        self.engine.joined_tokens()
    }

    fn release(&self) {
        self.engine.release();
    }
}
