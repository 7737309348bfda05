//! The runtime opened up for d3pack's parity checks. Not a stable API.

mod mix;
mod tap;

use std::path::{Path, PathBuf};

use d3pack_base::{Error, Result};
use d3pack_checkpoint::Checkpoint;
pub use d3pack_kernels::Rounding;
pub use d3pack_kernels::quantise::largest_magnitude;
pub use d3pack_kernels::rows::sum_of_squares;
use d3pack_registry::BundleConfig;
use d3pack_registry::layout::Graph;
use serde::{Deserialize, Serialize};
use tokenizers::Tokenizer;

pub use self::mix::Sweep;
pub(crate) use self::tap::Tap;
use self::tap::Tapped;
pub use self::tap::{Trace, Watch};
use crate::embed::Passage;
use crate::engine::{Engine, GraphRunner, VisionInput};
use crate::graph_engine::GraphEngine;
use crate::media::Grid;
use crate::mil::MilRunner;
use crate::native::NativeEngine;
use crate::open::graph_runner;
use crate::prompt::read_tokenizer;
use crate::tables::FileTables;
pub use crate::weights::Weights;
use crate::{Model, Options, Precision, Request, Response, positions, readout};

/// A model on the exact native engine, free of buckets, whose layers can be watched.
pub struct Lab {
    model: Model,
    tap: Tap,
    bundle: Option<PathBuf>,
}

/// What to feed one graph.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stimulus {
    Tokens(Vec<u32>),
    /// A state and its question blocks, none of them empty. The first and the last row of each block are read.
    Shared {
        state: Vec<u32>,
        questions: Vec<Vec<u32>>,
    },
    /// Images of noise with these patch counts, each a multiple of 4, in one call.
    Patches(Vec<usize>),
}

impl Stimulus {
    /// Its tokens or patches.
    pub fn rows(&self) -> usize {
        match self {
            Self::Tokens(ids) => ids.len(),
            Self::Shared { state, questions } => state.len() + questions.iter().map(Vec::len).sum::<usize>(),
            Self::Patches(segments) => segments.iter().fold(0, |sum, patches| sum.saturating_add(*patches)),
        }
    }

    fn suits(&self, graph: Graph, config: &BundleConfig) -> bool {
        let shares_state = config.d3pack.attention_mode.shares_state();
        let is_sound = match (self, graph) {
            (Self::Tokens(_), Graph::Text(_)) => !shares_state,
            (Self::Shared { questions, .. }, Graph::Text(_)) => {
                shares_state && !questions.is_empty() && questions.iter().all(|ids| !ids.is_empty())
            }
            (Self::Patches(segments), Graph::Vision(_)) => {
                segments.iter().all(|&patches| patches > 0 && patches.is_multiple_of(4))
            }
            _ => false,
        };
        is_sound && (1..=graph.size()).contains(&self.rows()) && config.whole_graphs().any(|own| own == graph)
    }
}

impl Lab {
    /// On the source's weights.
    pub fn of_checkpoint(checkpoint: &Checkpoint, tokenizer: Tokenizer) -> Result<Self> {
        let (tables, weights) = (FileTables::of_checkpoint(checkpoint)?, Weights::of_checkpoint(checkpoint)?);
        Ok(Self::new(checkpoint.config().clone(), tokenizer, tables, weights, None))
    }

    /// On the weights of the bundle in `folder`.
    pub fn of_bundle(folder: &Path) -> Result<Self> {
        let config = BundleConfig::read(folder)?;
        let (tables, weights) =
            (FileTables::of_bundle(folder, &config)?, Weights::of_bundle(folder, &config)?);
        Ok(Self::new(config, read_tokenizer(folder)?, tables, weights, Some(folder.to_owned())))
    }

    fn new(
        config: BundleConfig,
        tokenizer: Tokenizer,
        tables: FileTables,
        weights: Weights,
        bundle: Option<PathBuf>,
    ) -> Self {
        let tap = Tap::default();
        let engine = tapped_native(&config, weights, Precision::Fp32, &tap);
        let mut model = Model::from_parts(config, tokenizer, Box::new(tables), engine);
        model.prompter.keep_to(None);
        Self { model, tap, bundle }
    }

    /// Refuses from now on what `bundle` has no room for, as its hosts do; without one, nothing for its size.
    pub fn keep_to(&mut self, bundle: Option<&BundleConfig>) {
        self.model.prompter.keep_to(bundle);
    }

    /// Runs the bundle's weights in this arithmetic from now on.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        let config = BundleConfig::read(self.bundle()?)?;
        let weights = Weights::of_bundle(self.bundle()?, &config)?;
        self.model.engine = tapped_native(&config, weights, precision, &self.tap);
        Ok(())
    }

    /// Gives back the memory of the weights that have been read.
    pub fn release(&self) {
        self.model.engine.release();
    }

    /// The model inside.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The response, and a trace of each run of the tower and of the text model, in order.
    pub fn ask(&mut self, request: &Request) -> Result<(Response, Vec<Trace>)> {
        self.tap.during(Watch::Sample, || self.model.answer(request))
    }

    /// Runs the native engine.
    pub fn run_native(&mut self, stimulus: &Stimulus, watch: Watch) -> Result<Trace> {
        let (_, mut traces) = self.tap.clone().during(watch, || match stimulus {
            Stimulus::Tokens(ids) => self.model.last_state(ids, &[], &[]),
            Stimulus::Shared { state, questions } => {
                let passage = |ids| Passage { ids, ..Passage::default() };
                let ends = |length: usize| (0..length).step_by(length.max(2) - 1).collect();
                self.model
                    .read_rows(passage(state), questions.iter().map(|ids| (passage(ids), ends(ids.len()))))
            }
            Stimulus::Patches(segments) => {
                let input = self.noise(segments)?;
                self.model.engine.vision(&input)
            }
        })?;
        Ok(traces.pop().unwrap_or_default())
    }

    /// Runs one of the bundle's graphs, with all its parts, on the MIL executor, through the host's own padding.
    pub fn run_graph(
        &mut self,
        graph: Graph,
        rounding: Rounding,
        stimulus: &Stimulus,
        watch: Watch,
    ) -> Result<Trace> {
        let runner = MilRunner::new(self.bundle()?, rounding, Some(self.tap.clone()));
        self.run_with(Box::new(runner), graph, stimulus, watch)
    }

    /// The output of the same on the backend of `options`, whose layers cannot be watched.
    pub fn run_on_backend(
        &mut self,
        graph: Graph,
        options: &Options,
        stimulus: &Stimulus,
    ) -> Result<Vec<f32>> {
        if !stimulus.suits(graph, &BundleConfig::read(self.bundle()?)?) {
            return Err(Error::input(format!("the bundle has no {graph} that takes this input"))
                .with_hint("use the d3run that came with d3pack"));
        }
        Ok(self
            .run_with(graph_runner(self.bundle()?, options, None)?, graph, stimulus, Watch::Sample)?
            .output)
    }

    fn run_with(
        &mut self,
        runner: Box<dyn GraphRunner>,
        graph: Graph,
        stimulus: &Stimulus,
        watch: Watch,
    ) -> Result<Trace> {
        let mut config = self.model.config().clone();
        (config.text_buckets, config.vision_buckets) = (vec![graph.size()], vec![graph.size()]);
        let engine = GraphEngine::new(&config, &*self.model.tables, runner)?;
        let (depth, bucket) = (config.d3pack.text.layer_types.len(), Some(graph.size()));
        let engine: Box<dyn Engine> =
            Box::new(Tapped { engine: Box::new(engine), tap: self.tap.clone(), depth, bucket });
        let native = std::mem::replace(&mut self.model.engine, engine);
        let trace = self.run_native(stimulus, watch);
        self.model.engine = native;
        trace
    }

    fn bundle(&self) -> Result<&Path> {
        self.bundle.as_deref().ok_or_else(|| Error::input("a checkpoint has no graphs"))
    }

    /// What a final hidden state gives for a question with this many options.
    pub fn probabilities(&self, state: &[f32], options: usize) -> Vec<f64> {
        readout::probabilities(state, self.model.tables.readout(), options, self.model.config().temperature)
    }

    fn noise(&self, segments: &[usize]) -> Result<VisionInput> {
        let vision = self
            .model
            .config()
            .vision
            .as_ref()
            .ok_or_else(|| Error::input("the model has no vision tower"))?;
        let patches = (0..segments.iter().sum::<usize>() * vision.patch_values()).map(tap::noise).collect();
        let mut input = VisionInput {
            segments: segments.into(),
            patches,
            pos_embeds: Vec::new(),
            cos: Vec::new(),
            sin: Vec::new(),
        };
        for tokens in segments.iter().map(|patches| patches / 4) {
            let rows = (1..=tokens.isqrt()).rfind(|&rows| tokens.is_multiple_of(rows)).unwrap_or(1);
            let grid = Grid { rows: 2 * rows, columns: 2 * tokens / rows };
            let rotation = positions::vision_rotation(grid, vision);
            input.pos_embeds.extend(positions::position_rows(
                grid,
                self.model.tables.position_rows(),
                vision,
            ));
            input.cos.extend(rotation.cos);
            input.sin.extend(rotation.sin);
        }
        Ok(input)
    }
}

fn tapped_native(
    config: &BundleConfig,
    weights: Weights,
    precision: Precision,
    tap: &Tap,
) -> Box<dyn Engine> {
    let engine = NativeEngine {
        config: config.clone(),
        weights,
        exact: precision == Precision::Fp32,
        tap: Some(tap.clone()),
    };
    let depth = config.d3pack.text.layer_types.len();
    Box::new(Tapped { engine: Box::new(engine), tap: tap.clone(), depth, bucket: None })
}
