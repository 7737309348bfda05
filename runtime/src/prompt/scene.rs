//! A state and the questions asked of it, as token ids. What is too long fails here, at little cost.

use std::collections::BTreeMap;

use d3pack_base::{Error, Fault, Result};

use super::text::Text;
use super::{Length, Prompter};
use crate::limits::MAX_PROMPT_BYTES;
use crate::media::Visual;
use crate::prompt::wording::{self, OwnText};
use crate::request::check::Questions;
use crate::request::question::Question;
use crate::{Cancellation, QuestionError, QuestionErrorKind};

/// Past this, a request whose questions keep proving too long fails whole. Tokenising it takes about a second.
const MAX_WASTED_BYTES: usize = 1 << 20;

/// A state block: with the request's own videos, or with one window of its video.
pub(crate) struct Scene {
    pub visuals: Vec<Visual>,
    /// With media expanded.
    pub state: Vec<u32>,
    /// At least one.
    pub prompts: Vec<Prompt>,
}

/// A question block.
pub(crate) struct Prompt {
    /// The index of its question.
    pub question: usize,
    /// With one pad token for each of `assets`.
    pub ids: Vec<u32>,
    pub assets: Vec<usize>,
    /// Its length with those expanded.
    pub tokens: usize,
    /// The tokens that are read, where the last token is 1.
    pub reads_from_end: Vec<usize>,
    /// The moment of the video that it asks about.
    pub time: Option<f64>,
}

impl Prompt {
    pub fn visuals(&self, assets: &BTreeMap<usize, Visual>) -> Vec<Visual> {
        self.assets.iter().map(|asset| assets[asset].clone()).collect()
    }
}

/// A scene before it is put into words: its videos, and each question that is asked of it with its moment.
#[derive(Default)]
pub(crate) struct Outline {
    /// In place of the request's.
    pub header: Option<Text>,
    pub videos: Vec<Visual>,
    pub asked: Vec<(usize, Option<f64>)>,
}

/// What all the scenes of a request are written from.
pub(crate) struct Script<'a> {
    pub prompter: &'a Prompter,
    pub cancellation: &'a Cancellation,
    pub header: Text,
    pub state: Text,
    pub images: Vec<Visual>,
    pub assets: BTreeMap<usize, Visual>,
    pub with_reversed: bool,
    pub long_context: bool,
    /// The text that was tokenised for questions that then proved too long.
    pub wasted_bytes: usize,
}

/// What starts every prompt of a scene.
#[derive(Default)]
struct Shared {
    /// The state block, with media expanded.
    state: Vec<u32>,
    /// The first tokens of each question block.
    lead: Vec<u32>,
    bytes: usize,
}

/// Why a prompt was not tokenised to its end.
#[derive(Clone)]
struct TooLong {
    problem: String,
    fault: Fault,
}

impl TooLong {
    fn of(self, question: &Question) -> QuestionError {
        question.error(QuestionErrorKind::MaxLengthExceeded, self.problem).with_fault(self.fault)
    }
}

fn too_many_bytes(bytes: usize) -> Option<TooLong> {
    (bytes > MAX_PROMPT_BYTES).then(|| TooLong {
        problem: format!(
            "the prompt has over {bytes} bytes of text, and the limit is {MAX_PROMPT_BYTES}; shorten it"
        ),
        fault: Fault::OverLimit { unit: "prompt bytes", limit: MAX_PROMPT_BYTES as u64 },
    })
}

impl Script<'_> {
    /// Tokenises the state once for all that is asked of it. A question with far too much text fails here.
    pub fn scene(&mut self, outline: Outline, questions: &mut Questions) -> Result<Scene> {
        let Outline { header, videos, asked } = outline;
        let header = header.as_ref().unwrap_or(&self.header);
        let visuals = [self.images.clone(), videos].concat();
        let users_bytes = header.len() + self.state.len();
        let mut hopeless = too_many_bytes(users_bytes);
        let mut shared = Shared::default();
        if hopeless.is_none() {
            let text = wording::state_text(&visuals, header, &self.state);
            hopeless = self.too_many_tokens(&text.text, 0)?;
            if hopeless.is_none() {
                let (state, lead) = self.prompter.encode_state(&text)?;
                shared =
                    Shared { state: self.prompter.expand(&state, &visuals)?, lead, bytes: text.text.len() };
            }
        }
        let mut prompts = Vec::new();
        for (index, time) in asked {
            self.cancellation.check()?;
            let Ok(question) = &questions[index].1 else { continue };
            let outcome = match &hopeless {
                Some(too_long) => Err(too_long.clone()),
                None => self.prompts(&shared, index, question, time)?,
            };
            match outcome {
                Ok(own) => prompts.extend(own),
                Err(too_long) => questions[index].1 = Err(too_long.of(question)),
            }
        }
        Ok(Scene { visuals, state: shared.state, prompts })
    }

    /// One question's, unless they are too long to be worth counting exactly.
    fn prompts(
        &mut self,
        shared: &Shared,
        index: usize,
        question: &Question,
        time: Option<f64>,
    ) -> Result<Result<Vec<Prompt>, TooLong>> {
        let users_bytes = question.texts().map(Text::len).sum::<usize>();
        if let Some(too_long) = too_many_bytes(shared.bytes + users_bytes) {
            return Ok(Err(too_long));
        }
        let mut prompts = Vec::new();
        for own in self.texts(question, time) {
            if let Some(too_long) = self.too_many_tokens(&own.text, shared.state.len())? {
                return Ok(Err(too_long));
            }
            let (ids, reads_from_end) = self.prompter.encode_own(&own)?;
            let ids = [&shared.lead[..], &ids].concat();
            let assets = question.assets.clone();
            let tokens =
                ids.len() + assets.iter().map(|asset| self.assets[asset].grid.tokens() - 1).sum::<usize>();
            let length = Length::Exact(shared.state.len() + tokens);
            if let Some((problem, fault)) = self.prompter.length_problem(length, self.long_context) {
                self.waste(own.text.len(), &problem, &fault)?;
            }
            prompts.push(Prompt { question: index, ids, assets, tokens, reads_from_end, time });
        }
        Ok(Ok(prompts))
    }

    /// For a text that follows `before` tokens, if its start shows that it cannot fit.
    fn too_many_tokens(&mut self, text: &Text, before: usize) -> Result<Option<TooLong>> {
        let Some(estimate) = self.prompter.estimate_if_hopeless(text, self.long_context)? else {
            return Ok(None);
        };
        let length = Length::About(before + estimate.tokens);
        let Some((problem, fault)) = self.prompter.length_problem(length, self.long_context) else {
            return Ok(None);
        };
        self.waste(estimate.bytes_read, &problem, &fault)?;
        Ok(Some(TooLong { problem, fault }))
    }

    fn waste(&mut self, bytes: usize, problem: &str, fault: &Fault) -> Result<()> {
        self.wasted_bytes += bytes;
        if self.wasted_bytes > MAX_WASTED_BYTES {
            return Err(Error::input("too many of the request's prompts are too long to go on counting")
                .with_hint(format!("for one, {problem}"))
                .because(fault.clone()));
        }
        Ok(())
    }

    /// Each question goes by its longest prompt, so that a bucket suggested for a Track holds every window.
    pub fn refuse_long(&self, scenes: &[Scene], advice: &str, questions: &mut Questions) {
        let mut longest = vec![0; questions.len()];
        for Scene { state, prompts, .. } in scenes {
            for Prompt { question, tokens, .. } in prompts {
                longest[*question] = longest[*question].max(state.len() + tokens);
            }
        }
        for ((_, slot), tokens) in questions.iter_mut().zip(longest) {
            if let Ok(question) = slot
                && let Some((problem, fault)) =
                    self.prompter.length_problem(Length::Exact(tokens), self.long_context)
            {
                *slot = Err(question
                    .error(QuestionErrorKind::MaxLengthExceeded, problem + advice)
                    .with_fault(fault));
            }
        }
    }

    /// A question's prompt and, under permutation averaging, the same with its options in reverse.
    fn texts(&self, question: &Question, time: Option<f64>) -> Vec<OwnText> {
        let Question { instructions, options, .. } = question;
        let codes = &self.prompter.config().codes;
        if question.locates() {
            return vec![wording::box_text(question, time, codes)];
        }
        let reversed = (self.with_reversed && question.is_reversible())
            .then(|| wording::options_text(instructions, options.iter().rev(), codes));
        [wording::options_text(instructions, options.iter(), codes)].into_iter().chain(reversed).collect()
    }
}
