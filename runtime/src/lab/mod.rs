//! The runtime opened up for d3pack's parity checks. Not a stable API.

mod tap;

use std::path::{Path, PathBuf};

use d3pack_base::{Error, Result};
use d3pack_checkpoint::Checkpoint;
pub use d3pack_kernels::Rounding;
pub use d3pack_kernels::quantise::largest_magnitude;
pub use d3pack_kernels::rows::sum_of_squares;
use d3pack_registry::BundleConfig;
use d3pack_registry::layout::Graph;
use tokenizers::Tokenizer;

pub(crate) use self::tap::Tap;
use self::tap::Tapped;
pub use self::tap::Trace;
use crate::embed::Passage;
use crate::engine::{Engine, VisionInput};
use crate::graph_engine::GraphEngine;
use crate::media::Grid;
use crate::mil::MilRunner;
use crate::native::NativeEngine;
use crate::prompt::read_tokenizer;
use crate::tables::FileTables;
pub use crate::weights::Weights;
use crate::{Model, Request, Response, positions, readout};

/// A model on the exact native engine, free of buckets, whose layers can be watched.
pub struct Lab {
    model: Model,
    tap: Tap,
    bundle: Option<PathBuf>,
}

/// What to feed one graph.
#[derive(Clone, Debug)]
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
        mut config: BundleConfig,
        tokenizer: Tokenizer,
        tables: FileTables,
        weights: Weights,
        bundle: Option<PathBuf>,
    ) -> Self {
        (config.text_buckets, config.vision_buckets, config.d3pack.decision.max_input_tokens) =
            (Vec::new(), Vec::new(), None);
        let tap = Tap::default();
        let engine = NativeEngine { config: config.clone(), weights, exact: true, tap: Some(tap.clone()) };
        let depth = config.d3pack.text.layer_types.len();
        let engine = Tapped { engine: Box::new(engine), tap: tap.clone(), depth, bucket: None };
        let model = Model::from_parts(config, tokenizer, Box::new(tables), Box::new(engine));
        Self { model, tap, bundle }
    }

    /// The model inside.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The response, and a trace of each run of the tower and of the text model, in order.
    pub fn ask(&mut self, request: &Request) -> Result<(Response, Vec<Trace>)> {
        self.tap.take();
        Ok((self.model.answer(request)?, self.tap.take()))
    }

    /// Runs the native engine.
    pub fn run_native(&mut self, stimulus: &Stimulus) -> Result<Trace> {
        self.tap.take();
        match stimulus {
            Stimulus::Tokens(ids) => self.model.last_state(ids, &[], &[])?,
            Stimulus::Shared { state, questions } => {
                let passage = |ids| Passage { ids, ..Passage::default() };
                let ends = |length: usize| (0..length).step_by(length.max(2) - 1).collect();
                self.model
                    .read_rows(passage(state), questions.iter().map(|ids| (passage(ids), ends(ids.len()))))?
            }
            Stimulus::Patches(segments) => {
                let input = self.noise(segments)?;
                self.model.engine.vision(&input)?
            }
        };
        Ok(self.tap.take().pop().unwrap_or_default())
    }

    /// Runs one of the bundle's graphs, with all its parts, on the MIL executor, through the host's own padding.
    pub fn run_graph(&mut self, graph: Graph, rounding: Rounding, stimulus: &Stimulus) -> Result<Trace> {
        let bundle = self.bundle.as_deref().ok_or_else(|| Error::input("a checkpoint has no graphs"))?;
        let mut config = self.model.config().clone();
        (config.text_buckets, config.vision_buckets) = (vec![graph.size()], vec![graph.size()]);
        let runner = MilRunner::new(bundle, rounding, Some(self.tap.clone()));
        let engine = GraphEngine::new(&config, &*self.model.tables, Box::new(runner))?;
        let (depth, bucket) = (config.d3pack.text.layer_types.len(), Some(graph.size()));
        let engine: Box<dyn Engine> =
            Box::new(Tapped { engine: Box::new(engine), tap: self.tap.clone(), depth, bucket });
        let native = std::mem::replace(&mut self.model.engine, engine);
        let trace = self.run_native(stimulus);
        self.model.engine = native;
        trace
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
        let pixel = |index: usize| {
            f32::from(
                ((index as u64)
                    .wrapping_mul(0x9E37_79B9_7F4A_7C15)
                    .rotate_left(29)
                    .wrapping_mul(0xD6E8_FEB8_6659_FD93)
                    >> 56) as u8,
            )
        };
        let patches = (0..segments.iter().sum::<usize>() * vision.patch_values())
            .map(|index| pixel(index) / 127.5 - 1.0)
            .collect();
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
