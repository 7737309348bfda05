//! Runs a request's prompts through an engine.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use d3pack_base::{Error, ErrorKind, Result};
use d3pack_registry::BundleConfig;
use d3pack_registry::layout::Graph;
use tokenizers::Tokenizer;

use crate::check::{self, Checked, Invalid};
use crate::embed::{self, Passage};
use crate::engine::{Engine, Tables, VisionInput};
use crate::media::{HDR_WARNING, Visual};
use crate::positions::{self, Rotation};
use crate::prepare::{Prepared, Prompt, Scene};
use crate::readout::{Readings, Readout};
use crate::{Confidence, Prompter, Request, Response};

/// The question tokens that follow one read of a state. More would save little, and take memory.
const BATCH_TOKENS: usize = 16_384;

/// A loaded model. It answers one request at a time.
pub struct Model {
    pub(crate) prompter: Prompter,
    pub(crate) tables: Box<dyn Tables>,
    pub(crate) engine: Box<dyn Engine>,
    confidence: Confidence,
    permutation_averaging: bool,
    pub(crate) warning: Option<String>,
}

/// Why a whole request has no response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The request cannot be answered as it is.
    Request(Error),
    /// The bundle, the backend or the machine is at fault.
    Model(Error),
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
            confidence: Confidence::default(),
            permutation_averaging: false,
            warning: None,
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
    /// does not apply beside assets, Box or Track, and it fails a request whose questions get a header.
    pub fn set_permutation_averaging(&mut self, on: bool) {
        self.permutation_averaging = on;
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

    /// Answers each question. One that fails alone has its error in the response.
    pub fn answer(&mut self, request: &Request) -> Result<Response> {
        self.try_answer(request).map_err(|(Failure::Request(error) | Failure::Model(error))| error)
    }

    /// Like [`Self::answer`], for a service that must tell its client's faults from its own.
    pub fn try_answer(&mut self, request: &Request) -> Result<Response, Failure> {
        let prepared = self.prepare(request, self.check(request)?)?;
        self.run(prepared).map_err(Failure::Model)
    }

    /// Like [`Self::try_answer`], but if any question is an `invalid_question`, nothing runs and those are
    /// returned, each with its id.
    pub fn answer_if_valid<'a>(
        &mut self,
        request: &'a Request,
    ) -> Result<Result<Response, Invalid<'a>>, Failure> {
        let checked = self.check(request)?;
        let early = check::invalid(&checked.questions);
        if !early.is_empty() {
            return Ok(Err(early));
        }
        // Only reading the video shows that a Box asks about a time past its end.
        let prepared = self.prepare(request, checked)?;
        match check::invalid(&prepared.questions) {
            late if late.is_empty() => self.run(prepared).map(Ok).map_err(Failure::Model),
            late => Ok(Err(late)),
        }
    }

    fn check<'a>(&self, request: &'a Request) -> Result<Checked<'a>, Failure> {
        request.check(Some(self.config())).map_err(Failure::Request)
    }

    fn prepare<'a>(&self, request: &Request, checked: Checked<'a>) -> Result<Prepared<'a>, Failure> {
        self.prompter.prepare(request, checked, self.permutation_averaging).map_err(|error| {
            match error.kind() {
                ErrorKind::Input => Failure::Request(error),
                _ => Failure::Model(error),
            }
        })
    }

    fn run(&mut self, prepared: Prepared) -> Result<Response> {
        let shares_state = self.config().d3pack.attention_mode.shares_state();
        let (mut readings, mut input_tokens) = (vec![Readings::default(); prepared.questions.len()], 0);
        // Every scene starts with the same images.
        let mut media_rows = match prepared.scenes.first() {
            Some(scene) => self.run_towers(&scene.visuals[..prepared.images])?,
            None => Vec::new(),
        };
        let image_values = media_rows.len();
        for Scene { visuals, state, prompts } in &prepared.scenes {
            media_rows.truncate(image_values);
            media_rows.extend(self.run_towers(&visuals[prepared.images..])?);
            input_tokens += state.len() * if shares_state { 1 } else { prompts.len() };
            input_tokens += prompts.iter().map(|prompt| prompt.tokens).sum::<usize>();
            let state = Passage { ids: state, visuals, media_rows: &media_rows };
            for batch in batches(prompts, if shares_state { BATCH_TOKENS } else { 0 }) {
                let rows = match shares_state {
                    true => self.run_blocks(state, batch, &prepared.assets)?,
                    false => self.last_state(&[state.ids, &batch[0].ids].concat(), visuals, &media_rows)?,
                };
                self.read_out(&prepared, batch, &rows, &mut readings);
            }
        }
        let is_hdr = prepared.scenes.iter().flat_map(|scene| &scene.visuals).any(|visual| visual.is_hdr);
        let warnings = Vec::from_iter(is_hdr.then(|| HDR_WARNING.into()));
        let answers = prepared.questions.into_iter().zip(readings).map(|((id, question), readings)| {
            (id.into(), question.and_then(|question| readings.answer(question, self.confidence)))
        });
        Ok(Response {
            model: self.config().model_name.clone(),
            answers: answers.collect(),
            input_tokens,
            warnings,
        })
    }

    /// The rows that each prompt reads, from one read of `state`.
    fn run_blocks(
        &mut self,
        state: Passage,
        batch: &[Prompt],
        assets: &BTreeMap<usize, Visual>,
    ) -> Result<Vec<f32>> {
        let (mut towers, mut blocks) = (BTreeMap::<_, Vec<f32>>::new(), Vec::new());
        for prompt in batch {
            let mut media_rows = Vec::new();
            for asset in &prompt.assets {
                media_rows.extend_from_slice(match towers.entry(asset) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.run_tower(&assets[asset])?),
                });
            }
            let visuals = prompt.visuals(assets);
            blocks.push((self.prompter.expand(&prompt.ids, &visuals)?, visuals, media_rows));
        }
        let blocks = blocks.iter().zip(batch).map(|((ids, visuals, media_rows), prompt)| {
            let reads = prompt.reads_from_end.iter().map(|back| ids.len() - back).collect();
            (Passage { ids, visuals, media_rows }, reads)
        });
        self.read_rows(state, blocks)
    }

    fn read_out(&self, prepared: &Prepared, batch: &[Prompt], rows: &[f32], readings: &mut [Readings]) {
        let config = self.config();
        let readout = Readout {
            rows: self.tables.readout(),
            option_temperature: prepared.temperature,
            box_temperature: config.temperature,
            calibration: &config.d3pack.decision.box_calibration,
        };
        let mut states = rows.chunks_exact(config.hidden_size);
        for prompt in batch {
            let question =
                prepared.questions[prompt.question].1.as_ref().expect("a failed question has no prompt");
            let states: Vec<_> = states.by_ref().take(prompt.reads_from_end.len()).collect();
            readings[prompt.question].add(question, prompt.time, &states, &readout);
        }
    }

    fn run_towers(&mut self, visuals: &[Visual]) -> Result<Vec<f32>> {
        let mut rows = Vec::new();
        for visual in visuals {
            rows.extend(self.run_tower(visual)?);
        }
        Ok(rows)
    }

    /// The rows that stand in for one image's or one video's pad tokens.
    fn run_tower(&mut self, visual: &Visual) -> Result<Vec<f32>> {
        let config = self.prompter.config();
        let vision = config.vision.as_ref().expect("media is refused without a tower");
        let (grid, count) = (visual.grid, visual.segments());
        let Rotation { cos, sin } = positions::vision_rotation(grid, vision);
        let rows = self.engine.vision(&VisionInput {
            segments: vec![grid.patches(); count],
            patches: visual.patches(&config.image)?,
            pos_embeds: positions::position_rows(grid, self.tables.position_rows(), vision).repeat(count),
            cos: cos.repeat(count),
            sin: sin.repeat(count),
        })?;
        expect_length(rows, count * grid.tokens() * config.hidden_size, "the vision tower")
    }

    /// The normed hidden state of the prompt's last token.
    pub(crate) fn last_state(
        &mut self,
        ids: &[u32],
        visuals: &[Visual],
        media_rows: &[f32],
    ) -> Result<Vec<f32>> {
        let prompt = Passage { ids, visuals, media_rows };
        self.read_rows(Passage::default(), [(prompt, vec![ids.len() - 1])])
    }

    /// The normed hidden states at the given offsets of each question block, from one read of `state`.
    pub(crate) fn read_rows<'a>(
        &mut self,
        state: Passage,
        questions: impl IntoIterator<Item = (Passage<'a>, Vec<usize>)>,
    ) -> Result<Vec<f32>> {
        let config = self.prompter.config();
        let input = embed::text_input(config, &*self.tables, state, questions)?;
        expect_length(self.engine.text(&input)?, input.reads().count() * config.hidden_size, "the text model")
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
