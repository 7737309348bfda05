//! Runs a request's prompts through an engine.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use d3pack_base::{Error, ErrorKind, Result};
use d3pack_checkpoint::Tokenizer;
use d3pack_registry::BundleConfig;
use d3pack_registry::layout::Graph;
use indexmap::IndexMap;

use crate::answer::tuned::TunedReadout;
use crate::engine::embed::{self, Passage};
use crate::engine::positions::{self, Rotation};
use crate::engine::status::{EngineStatus, EngineWatch};
use crate::engine::tower_cache::{TowerCache, TowerUse};
use crate::engine::{Engine, Tables, TextInput, VisionInput, synthetic};
use crate::media::{self, Grid, RgbImage, Visual};
use crate::prompt::prepare::{Prepared, Prompt, Scene};
use crate::request::check::{self, Checked, Invalid};
use crate::{Backend, Cancellation, Confidence, Prompter, QuestionErrorKind, Request, Response};

/// The question tokens that follow one read of a state. More would save little, and take memory.
const BATCH_TOKENS: usize = 16_384;

/// A loaded model. It answers one request at a time, or several through a [`crate::Queue`].
pub struct Model {
    pub(crate) prompter: Prompter,
    pub(crate) tables: Box<dyn Tables>,
    pub(crate) engine: Box<dyn Engine>,
    /// One for each of the config's tuned questions.
    pub(crate) tuned: Vec<TunedReadout>,
    pub(crate) keeps_states: bool,
    pub(crate) confidence: Confidence,
    permutation_averaging: bool,
    pub(crate) warning: Option<String>,
    pub(crate) status: EngineWatch,
    tower_cache: TowerCache,
}

/// Why a whole request has no response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The request cannot be answered as it is.
    Request(Error),
    /// The bundle, the backend or the machine is at fault.
    Model(Error),
}

impl Failure {
    /// Its error, whoever is at fault.
    pub fn into_error(self) -> Error {
        let (Self::Request(error) | Self::Model(error)) = self;
        error
    }
}

impl Model {
    /// `config` has been validated. With no text buckets, no bucket limits a prompt or an image.
    pub(crate) fn from_parts(
        config: BundleConfig,
        tokenizer: Tokenizer,
        tables: Box<dyn Tables>,
        engine: Box<dyn Engine>,
    ) -> Self {
        let prompter = Prompter::new(config, tokenizer);
        Self {
            prompter,
            tables,
            engine,
            tuned: Vec::new(),
            keeps_states: false,
            confidence: Confidence::default(),
            permutation_averaging: false,
            warning: None,
            status: EngineWatch::new(EngineStatus::chosen(Backend::Native, None)),
            tower_cache: TowerCache::default(),
        }
    }

    /// The model's name, shapes and buckets.
    pub fn config(&self) -> &BundleConfig {
        self.prompter.config()
    }

    /// The part of the model that turns requests into token ids.
    pub fn prompter(&self) -> &Prompter {
        &self.prompter
    }

    /// What whoever uses this model should be told: that its bundle failed its checks.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    /// Shrinks each image that has more than this many pixels, in place of refusing one that the bundle has no
    /// room for. At first only upstream's own limit applies, which this can lower. Videos keep their size.
    pub fn set_max_pixels(&mut self, pixels: usize) {
        self.prompter.set_max_pixels(pixels);
    }

    /// Chooses the formula for `confidence`; [`Confidence::Entropy`] at first.
    pub fn set_confidence(&mut self, formula: Confidence) {
        self.confidence = formula;
    }

    /// Whether each choice is also run with its options reversed, and the two results averaged. This evens
    /// out a leaning towards early or late options at twice the cost. It is off at first. As upstream, it
    /// does not apply beside assets, Box or Track, and it fails a request whose questions get a header. Nor
    /// does it apply to a tuned question, whose readout was fitted to one order.
    pub fn set_permutation_averaging(&mut self, on: bool) {
        self.permutation_averaging = on;
    }

    /// Has each response hold the hidden states that it was read from. Not a stable API.
    #[doc(hidden)]
    #[must_use]
    pub fn keeping_states(self) -> Self {
        Self { keeps_states: true, ..self }
    }

    /// Loads and runs every graph once, so that no request waits for a compilation or a first prediction.
    /// The native engine, which has no graphs, reads its weights in.
    pub fn preload(&mut self) -> Result<()> {
        self.engine.preload()?;
        if !self.config().vision_buckets.is_empty() {
            self.run_synthetic(Graph::Vision(4))?;
        }
        self.run_synthetic(Graph::Text(1))
    }

    /// Runs the text model on this many made-up tokens, or the tower on this many patches, and drops the
    /// result. It costs what real input of that size does, so the size need not be a bucket's.
    pub fn run_synthetic(&mut self, size: Graph) -> Result<()> {
        let config = self.config();
        match (size, &config.vision) {
            (Graph::Text(tokens @ 1..), _) => {
                let ids: Vec<_> =
                    (0..tokens).map(|index| (synthetic::scatter(index) % config.vocab_size) as u32).collect();
                self.read_rows(&self.whole_input(Passage { ids: &ids, ..Passage::default() })?).map(drop)
            }
            (Graph::Vision(patches @ 1..), Some(vision))
                if patches.is_multiple_of(vision.patches_per_token()) =>
            {
                let input = synthetic::vision_input(patches, vision);
                self.engine.vision(&input).map(drop)
            }
            _ => Err(Error::input(format!("{} has no input of the size {size}", config.model_name))
                .with_hint("give at least one token or, with a vision tower, a multiple of 4 patches")),
        }
    }

    /// Which engine answers, and why.
    pub fn engine(&self) -> EngineStatus {
        self.status.get()
    }

    /// The same for another thread. Not a stable API.
    #[doc(hidden)]
    pub fn watch_engine(&self) -> EngineWatch {
        self.status.clone()
    }

    /// How often the vision tower has run. Its output for recent pictures is kept, within
    /// [`crate::limits::TOWER_CACHE_BYTES`].
    pub fn tower_use(&self) -> TowerUse {
        self.tower_cache.usage
    }

    /// Gives back the memory of loaded graphs, weights and encoded pictures. Later requests load what they need again.
    pub fn unload(&mut self) {
        self.tower_cache.clear();
        self.engine.unload();
    }

    /// Runs `work`, in which the engine stops once `cancellation` says so. Not a stable API.
    #[doc(hidden)]
    pub fn until<T>(&mut self, cancellation: &Cancellation, work: impl FnOnce(&mut Self) -> T) -> T {
        self.engine.watch(cancellation.clone());
        let outcome = work(self);
        self.engine.watch(Cancellation::default());
        outcome
    }

    /// Answers each question. One that fails alone has its error in the response.
    pub fn answer(&mut self, request: &Request) -> Result<Response> {
        self.try_answer(request).map_err(Failure::into_error)
    }

    /// Like [`Self::answer`], for a service that must tell its client's faults from its own.
    pub fn try_answer(&mut self, request: &Request) -> Result<Response, Failure> {
        let prepared = self.prepare(request, self.check(request)?)?;
        self.run_alone(request, prepared)
    }

    /// Like [`Self::try_answer`], but if any question is an `invalid_question`, nothing runs and those are
    /// returned, each with its id.
    pub fn answer_if_valid<'a>(
        &mut self,
        request: &'a Request,
    ) -> Result<Result<Response, Invalid<'a>>, Failure> {
        self.answer_unless(request, &[QuestionErrorKind::InvalidQuestion])
    }

    /// The same for a question that fails in any of these ways before the model runs. Not a stable API.
    #[doc(hidden)]
    pub fn answer_unless<'a>(
        &mut self,
        request: &'a Request,
        kinds: &[QuestionErrorKind],
    ) -> Result<Result<Response, Invalid<'a>>, Failure> {
        let checked = self.check(request)?;
        let early = check::failed(&checked.questions, kinds);
        if !early.is_empty() {
            return Ok(Err(early));
        }
        // Only reading the video shows that a Box asks about a time past its end.
        let prepared = self.prepare(request, checked)?;
        match check::failed(&prepared.questions, kinds) {
            late if late.is_empty() => self.run_alone(request, prepared).map(Ok),
            late => Ok(Err(late)),
        }
    }

    fn run_alone(&mut self, request: &Request, prepared: Prepared) -> Result<Response, Failure> {
        self.until(&request.media.cancellation, |model| model.queue().answer_alone(prepared))
    }

    pub(crate) fn check<'a>(&self, request: &'a Request) -> Result<Checked<'a>, Failure> {
        request.check(Some(self.config())).map_err(Failure::Request)
    }

    pub(crate) fn prepare<'a>(
        &self,
        request: &Request,
        checked: Checked<'a>,
    ) -> Result<Prepared<'a>, Failure> {
        self.prompter.prepare(request, checked, self.permutation_averaging).map_err(|error| {
            match error.kind() {
                ErrorKind::Input => Failure::Request(error),
                _ => Failure::Model(error),
            }
        })
    }

    /// Runs the towers, and hands `each` every pass with the prompts that it holds.
    pub(crate) fn for_each_pass(
        &mut self,
        prepared: &Prepared,
        mut each: impl FnMut(&mut Self, TextInput, &[Prompt]) -> Result<()>,
    ) -> Result<()> {
        let shares_state = self.config().d3pack.attention_mode.shares_state();
        // Every scene starts with the same images.
        let mut media_rows = match prepared.scenes.first() {
            Some(scene) => self.run_towers(&scene.visuals[..prepared.images], prepared.client)?,
            None => Vec::new(),
        };
        let image_values = media_rows.len();
        for Scene { visuals, state, prompts } in &prepared.scenes {
            media_rows.truncate(image_values);
            media_rows.extend(self.run_towers(&visuals[prepared.images..], prepared.client)?);
            let state = Passage { ids: state, visuals, media_rows: &media_rows };
            for batch in batches(prompts, if shares_state { BATCH_TOKENS } else { 0 }) {
                let input = match shares_state {
                    true => self.shared_input(state, batch, prepared)?,
                    false => {
                        self.whole_input(Passage { ids: &[state.ids, &batch[0].ids].concat(), ..state })?
                    }
                };
                each(self, input, batch)?;
            }
        }
        Ok(())
    }

    /// These prompts after one read of `state`.
    fn shared_input(
        &mut self,
        state: Passage,
        batch: &[Prompt],
        Prepared { assets, client, .. }: &Prepared,
    ) -> Result<TextInput> {
        let (mut towers, mut blocks) = (BTreeMap::<_, Vec<f32>>::new(), Vec::new());
        for prompt in batch {
            let mut media_rows = Vec::new();
            for asset in &prompt.assets {
                media_rows.extend_from_slice(match towers.entry(asset) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.run_tower(&assets[asset], *client)?),
                });
            }
            let visuals = prompt.visuals(assets);
            blocks.push((self.prompter.expand(&prompt.ids, &visuals)?, visuals, media_rows));
        }
        let blocks = blocks.iter().zip(batch).map(|((ids, visuals, media_rows), prompt)| {
            let reads = prompt.reads_from_end.iter().map(|back| ids.len() - back).collect();
            (Passage { ids, visuals, media_rows }, reads)
        });
        embed::text_input(self.config(), &*self.tables, state, blocks)
    }

    fn run_towers(&mut self, visuals: &[Visual], client: u64) -> Result<Vec<f32>> {
        let mut rows = Vec::new();
        for visual in visuals {
            rows.extend(self.run_tower(visual, client)?);
        }
        Ok(rows)
    }

    /// The rows that stand in for one image's or one video's pad tokens.
    fn run_tower(&mut self, visual: &Visual, client: u64) -> Result<Vec<f32>> {
        let pairs = visual.pairs()?;
        let keys = Vec::from_iter(pairs.iter().map(|pair| (client, media::content_hash(pair))));
        // Held here too, since a long video may push its own start out of the cache.
        let mut known =
            BTreeMap::from_iter(keys.iter().filter_map(|key| Some((key, self.tower_cache.get(key)?))));
        let new: IndexMap<_, _> =
            keys.iter().zip(pairs).filter(|(key, _)| !known.contains_key(key)).collect();
        if !new.is_empty() {
            let rows = self.encode(&Vec::from_iter(new.values().flatten().cloned()), visual.grid)?;
            for (&key, rows) in new.keys().zip(rows.chunks_exact(rows.len() / new.len())) {
                let rows = Arc::from(rows);
                self.tower_cache.insert(key.clone(), &rows);
                known.insert(key, rows);
            }
        }
        self.tower_cache.usage.encoded += new.len();
        self.tower_cache.usage.reused += keys.len() - new.len();
        Ok(keys.iter().flat_map(|key| known[key].iter().copied()).collect())
    }

    /// Runs the tower on each pair of these frames.
    fn encode(&mut self, frames: &[RgbImage], grid: Grid) -> Result<Vec<f32>> {
        let config = self.prompter.config();
        let vision = config.vision.as_ref().expect("media is refused without a tower");
        let count = frames.len() / 2;
        let Rotation { cos, sin } = positions::vision_rotation(grid, vision);
        let rows = self.engine.vision(&VisionInput {
            segments: vec![grid.patches(); count],
            patches: media::patches(frames, grid, &config.image),
            pos_embeds: positions::position_rows(grid, self.tables.position_rows(), vision).repeat(count),
            cos: cos.repeat(count),
            sin: sin.repeat(count),
        })?;
        expect_length(rows, count * grid.tokens() * config.hidden_size, "the vision tower")
    }

    /// A prompt that shares nothing, and reads its last token.
    pub(crate) fn whole_input(&self, prompt: Passage) -> Result<TextInput> {
        embed::text_input(
            self.config(),
            &*self.tables,
            Passage::default(),
            [(prompt, vec![prompt.ids.len() - 1])],
        )
    }

    /// The normed hidden states of the rows that `input` reads.
    pub(crate) fn read_rows(&mut self, input: &TextInput) -> Result<Vec<f32>> {
        expect_length(
            self.engine.text(input)?,
            input.reads().count() * self.config().hidden_size,
            "the text model",
        )
    }
}

/// Runs of prompts with at most `limit` tokens in all, or else of one prompt.
fn batches(mut prompts: &[Prompt], limit: usize) -> impl Iterator<Item = &[Prompt]> {
    std::iter::from_fn(move || {
        let mut tokens = 0;
        let fitting = prompts.iter().take_while(|prompt| {
            tokens += prompt.tokens;
            tokens <= limit
        });
        prompts.split_off(..fitting.count().max(1))
    })
}

/// Refuses the output of a graph that does not belong with the bundle's config.
pub(crate) fn expect_length(
    values: Vec<f32>,
    length: usize,
    source: impl std::fmt::Display,
) -> Result<Vec<f32>> {
    if values.len() != length {
        return Err(Error::input(format!(
            "{source} gave {} values where {length} were expected",
            values.len()
        ))
        .with_hint("check the bundle with `d3pack verify`"));
    }
    Ok(values)
}
