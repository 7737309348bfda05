//! Runs a request's prompts through an engine.

use d3pack_base::{Error, ErrorKind, Result};
use d3pack_registry::BundleConfig;
use d3pack_registry::layout::Graph;
use tokenizers::Tokenizer;

use crate::embed::{self, Passage};
use crate::engine::{Engine, Tables, VisionInput};
use crate::media::Visual;
use crate::positions::{self, Rotation};
use crate::prompt::{Prepared, Prompt};
use crate::{Confidence, Prompter, Request, Response, readout};

/// A loaded model. It answers one request at a time.
pub struct Model {
    prompter: Prompter,
    pub(crate) tables: Box<dyn Tables>,
    pub(crate) engine: Box<dyn Engine>,
    confidence: Confidence,
    permutation_averaging: bool,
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
        Self { prompter, tables, engine, confidence: Confidence::default(), permutation_averaging: false }
    }

    /// The model's name, shapes and buckets.
    pub fn config(&self) -> &BundleConfig {
        self.prompter.config()
    }

    /// The part of the model that turns requests into token ids.
    pub fn prompter(&self) -> &Prompter {
        &self.prompter
    }

    /// Chooses the formula for `confidence`; [`Confidence::Entropy`] at first.
    pub fn set_confidence(&mut self, formula: Confidence) {
        self.confidence = formula;
    }

    /// Whether each choice is also run with its options reversed, and the two results averaged. This evens
    /// out a leaning towards early or late options at twice the cost. It is off at first.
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
        match self.prompter.prepare(request, self.permutation_averaging) {
            Ok(prepared) => self.run(prepared).map_err(Failure::Model),
            Err(error) if error.kind() == ErrorKind::Input => Err(Failure::Request(error)),
            Err(error) => Err(Failure::Model(error)),
        }
    }

    fn run(&mut self, Prepared { visuals, questions }: Prepared) -> Result<Response> {
        let mut media_rows = Vec::new();
        if questions.iter().any(|(_, prompt)| prompt.is_ok()) {
            for visual in &visuals {
                media_rows.extend(self.run_tower(visual)?);
            }
        }
        let mut response =
            Response { model: self.config().model_name.clone(), answers: Vec::new(), input_tokens: 0 };
        for (id, prompt) in questions {
            let answer = match prompt {
                Ok(Prompt { question, ids, reversed }) => {
                    let mut run = |ids: &[u32]| {
                        response.input_tokens += ids.len();
                        self.run_prompt(ids, question.options.len(), &visuals, &media_rows)
                    };
                    let mut probabilities = run(&ids)?;
                    if let Some(ids) = reversed {
                        let pairs = probabilities.iter_mut().zip(run(&ids)?.into_iter().rev());
                        pairs.for_each(|(forward, backward)| *forward = (*forward + backward) / 2.0);
                    }
                    readout::answer(question, probabilities, self.confidence)
                }
                Err(error) => Err(error),
            };
            response.answers.push((id.into(), answer));
        }
        Ok(response)
    }

    /// The rows that stand in for one image's or one video's pad tokens.
    fn run_tower(&mut self, visual: &Visual) -> Result<Vec<f32>> {
        let config = self.prompter.config();
        let vision = config.vision.as_ref().expect("media is refused without a tower");
        let (grid, count) = (visual.grid, visual.segments());
        let Rotation { cos, sin } = positions::vision_rotation(grid, vision);
        let rows = self.engine.vision(&VisionInput {
            segments: vec![grid.patches(); count],
            patches: visual.patches(&config.image),
            pos_embeds: positions::position_rows(grid, self.tables.position_rows(), vision).repeat(count),
            cos: cos.repeat(count),
            sin: sin.repeat(count),
        })?;
        expect_length(rows, count * grid.tokens() * config.hidden_size, "the vision tower")
    }

    fn run_prompt(
        &mut self,
        ids: &[u32],
        options: usize,
        visuals: &[Visual],
        media_rows: &[f32],
    ) -> Result<Vec<f64>> {
        let state = self.last_state(ids, visuals, media_rows)?;
        Ok(readout::probabilities(&state, self.tables.readout(), options, self.config().temperature))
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
