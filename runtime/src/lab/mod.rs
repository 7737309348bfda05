//! The runtime opened up for d3pack's checks and calibration. Not a stable API.

mod mix;
mod tap;
mod walk;

use d3pack_base::{Error, Result};
use d3pack_bundle::Bundle;
use d3pack_checkpoint::{Checkpoint, Tokenizer};
pub use d3pack_kernels::Rounding;
use d3pack_registry::BundleConfig;
use d3pack_registry::layout::Graph;
use serde::{Deserialize, Serialize};

pub use self::mix::Sweep;
pub(crate) use self::tap::Tap;
use self::tap::Tapped;
pub use self::tap::{Sketch, Trace, Watch};
pub use self::walk::Walk;
use crate::answer::readout;
pub use crate::answer::tuned::{BaseReadout, TunedReadout};
pub use crate::engine::coreml::{COMPILED_NOTES, COMPILING, Complaint, Element, Framework, Input};
use crate::engine::embed::{self, Passage};
use crate::engine::graph::GraphEngine;
use crate::engine::mil::MilRunner;
use crate::engine::native::NativeEngine;
pub use crate::engine::packing::{Packer, Work};
use crate::engine::tables::FileTables;
pub use crate::engine::weights::Weights;
use crate::engine::{Engine, GraphRunner, TextInput, VisionInput, synthetic};
pub use crate::engine::{Feed, Products};
use crate::guard::Guard;
pub use crate::media::DECODERS;
use crate::open::graph_runner;
use crate::prompt::read_tokenizer;
pub use crate::request::fingerprint::Fingerprint;
use crate::{Failure, Model, Options, Request};

/// A model on the exact native engine, free of buckets, whose layers can be watched.
pub struct Lab {
    model: Model,
    tap: Tap,
    bundle: Option<Bundle>,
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
    /// Several of those two in one call.
    Packed(Vec<Stimulus>),
    /// Images of noise with these patch counts, each a multiple of 4, in one call.
    Patches(Vec<usize>),
}

impl Stimulus {
    /// Its tokens or patches.
    pub fn rows(&self) -> usize {
        match self {
            Self::Tokens(ids) => ids.len(),
            Self::Shared { state, questions } => state.len() + questions.iter().map(Vec::len).sum::<usize>(),
            Self::Packed(prompts) => prompts.iter().map(Self::rows).fold(0, usize::saturating_add),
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
            (Self::Packed(prompts), Graph::Text(_)) => {
                prompts.iter().all(|prompt| prompt.suits(graph, config))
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
        let tables = FileTables::of_checkpoint(checkpoint)?;
        let weights = Weights::of_checkpoint(checkpoint)?;
        Ok(Self::new(checkpoint.config().clone(), tokenizer, tables, weights, None))
    }

    /// On a bundle's weights. It answers as the source does, so with no tuned readout.
    pub fn of_bundle(bundle: &Bundle) -> Result<Self> {
        let mut config = bundle.config().clone();
        config.d3pack.tuned = None;
        let tables = FileTables::of_bundle(bundle.folder(), &config)?;
        Ok(Self::new(
            config,
            read_tokenizer(bundle.folder())?,
            tables,
            Weights::of_bundle(bundle)?,
            Some(bundle.clone()),
        ))
    }

    fn new(
        config: BundleConfig,
        tokenizer: Tokenizer,
        tables: FileTables,
        weights: Weights,
        bundle: Option<Bundle>,
    ) -> Self {
        let tap = Tap::default();
        let engine = tapped_native(&config, weights, &tap);
        let mut model = Model::from_parts(config, tokenizer, Box::new(tables), engine);
        model.prompter.keep_to(None);
        Self { model, tap, bundle }
    }

    /// Refuses from now on what `bundle` has no room for, as its hosts do; without one, nothing for its size.
    pub fn keep_to(&mut self, bundle: Option<&BundleConfig>) {
        self.model.prompter.keep_to(bundle);
    }

    /// Whether requests are probes from now on. One spells an added token to show that the bundle has it, and bundles
    /// record the ids that it then gets, so a special token in a probe is that token.
    pub fn expect_probes(&mut self, on: bool) {
        self.model.prompter.trust_text(on);
    }

    /// Whether the text of `request` spells a special token, and so has other ids as a probe.
    pub fn spells_special_token(&mut self, request: &Request) -> bool {
        let [as_probe, as_text] = [true, false].map(|is_probe| {
            self.expect_probes(is_probe);
            self.model.prompter.tokens(request)
        });
        as_probe != as_text
    }

    /// Runs the text model in this arithmetic from now on.
    pub fn set_products(&mut self, products: Products) {
        self.model.engine.set_products(products);
    }

    /// The residual stream of a bundle's text model after this many layers.
    pub fn run_layers(&self, stimulus: &Stimulus, layers: usize, products: Products) -> Result<Vec<f32>> {
        let bundle = self.bundle()?;
        let engine = NativeEngine::new(bundle.config().clone(), Weights::of_bundle(bundle)?, products);
        let input = self.text_input(stimulus)?;
        Ok(engine.text_layers(&input, 0..layers, input.hidden.clone()))
    }

    /// Gives back the memory of the weights that have been read.
    pub fn release(&self) {
        self.model.engine.release();
    }

    /// The model inside.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The same to ask, and what gives a sketch of each row that it has read since the last time.
    pub fn watched_model(&mut self) -> (&mut Model, impl Fn() -> Vec<Sketch> + use<>) {
        let tap = self.tap.clone();
        (&mut self.model, move || tap.take_sketches())
    }

    /// What the text model would be given for a request.
    fn passes(&mut self, request: &Request) -> Result<Vec<TextInput>> {
        let model = &mut self.model;
        let mut passes = Vec::new();
        let prepared = model
            .check(request)
            .and_then(|checked| model.prepare(request, checked))
            .map_err(Failure::into_error)?;
        let keep = |_: &mut Model, pass, _: &[_]| {
            passes.push(pass);
            Ok(())
        };
        self.tap.during(Watch::Sample, || model.for_each_pass(&prepared, keep))?;
        Ok(passes)
    }

    /// Runs the native engine.
    pub fn run_native(&mut self, stimulus: &Stimulus, watch: Watch) -> Result<Trace> {
        let (_, mut traces) = self.tap.clone().during(watch, || match stimulus {
            Stimulus::Patches(segments) => {
                let input = self.noise(segments)?;
                self.model.engine.vision(&input)
            }
            text => self.model.read_rows(&self.text_input(text)?),
        })?;
        Ok(traces.pop().unwrap_or_default())
    }

    fn text_input(&self, stimulus: &Stimulus) -> Result<TextInput> {
        let passage = |ids| Passage { ids, ..Passage::default() };
        match stimulus {
            Stimulus::Tokens(ids) => self.model.whole_input(passage(ids)),
            Stimulus::Shared { state, questions } => {
                let ends = |length: usize| (0..length).step_by(length.max(2) - 1).collect();
                let questions = questions.iter().map(|ids| (passage(ids), ends(ids.len())));
                embed::text_input(self.model.config(), &*self.model.tables, passage(state), questions)
            }
            Stimulus::Packed(prompts) => prompts.iter().try_fold(TextInput::default(), |mut all, prompt| {
                all.append(self.text_input(prompt)?);
                Ok(all)
            }),
            Stimulus::Patches(_) => Err(Error::input("patches are no input of the text model")),
        }
    }

    /// Runs one of the bundle's graphs, with all its parts, on the MIL executor, through the host's own padding.
    pub fn run_graph(
        &mut self,
        graph: Graph,
        rounding: Rounding,
        stimulus: &Stimulus,
        watch: Watch,
    ) -> Result<Trace> {
        let runner = MilRunner::new(self.bundle()?.folder(), rounding, Some(self.tap.clone()));
        self.run_with(Box::new(runner), graph, stimulus, watch)
    }

    /// The output of the same on the backend of `options`, whose layers cannot be watched.
    pub fn run_on_backend(
        &mut self,
        graph: Graph,
        options: &Options,
        stimulus: &Stimulus,
    ) -> Result<Vec<f32>> {
        let bundle = self.bundle()?;
        if !stimulus.suits(graph, bundle.config()) {
            return Err(Error::input(format!("the bundle has no {graph} that takes this input"))
                .with_hint("use the d3run that came with d3pack"));
        }
        let runner = graph_runner(bundle, options, Guard::new(bundle, options))?;
        Ok(self.run_with(runner, graph, stimulus, Watch::Sample)?.output)
    }

    fn run_with(
        &mut self,
        runner: Box<dyn GraphRunner>,
        graph: Graph,
        stimulus: &Stimulus,
        watch: Watch,
    ) -> Result<Trace> {
        let mut config = self.bundle()?.config().clone();
        config.text_buckets = vec![graph.size()];
        config.vision_buckets = vec![graph.size()];
        let engine = GraphEngine::new(&config, &*self.model.tables, runner)?;
        let depth = config.d3pack.text.layer_types.len();
        let packer = Some(Packer::new(&config));
        let engine: Box<dyn Engine> =
            Box::new(Tapped { engine: Box::new(engine), tap: self.tap.clone(), depth, packer });
        let native = std::mem::replace(&mut self.model.engine, engine);
        let trace = self.run_native(stimulus, watch);
        self.model.engine = native;
        trace
    }

    fn bundle(&self) -> Result<&Bundle> {
        self.bundle.as_ref().ok_or_else(|| Error::input("a checkpoint has no graphs"))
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
        Ok(synthetic::pictures(segments, vision, &*self.model.tables))
    }
}

fn tapped_native(config: &BundleConfig, weights: Weights, tap: &Tap) -> Box<dyn Engine> {
    let engine = NativeEngine {
        tap: Some(tap.clone()),
        is_frugal: true,
        ..NativeEngine::new(config.clone(), weights, Products::Fp32)
    };
    let depth = config.d3pack.text.layer_types.len();
    Box::new(Tapped { engine: Box::new(engine), tap: tap.clone(), depth, packer: None })
}
