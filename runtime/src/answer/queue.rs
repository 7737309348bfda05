//! Requests on their way through a model together.

use std::collections::VecDeque;

use d3pack_base::{Error, Result};

use crate::answer::readout::{Readings, Readout};
use crate::answer::tuned::BaseReadout;
use crate::engine::TextInput;
use crate::prompt::prepare::{Prepared, Scene};
use crate::request::question::Question;
use crate::{Failure, Model, QuestionError, Request, Response};

/// Requests whose prompts may share a run of the model. On a compact bundle's graphs that saves whole calls.
///
/// A prompt waits until enough others have joined it, or until [`Self::flush`]. Each is blind to the others.
///
/// ```no_run
/// # fn all(model: &mut d3pack_runtime::Model, requests: &[d3pack_runtime::Request]) {
/// let mut queue = model.queue();
/// requests.iter().for_each(|request| queue.push(request));
/// queue.flush();
/// while let Some(response) = queue.pop() {
///     println!("{response:?}");
/// }
/// # }
/// ```
pub struct Queue<'a> {
    model: &'a mut Model,
    waiting: Waiting,
}

/// What a queue holds. It can be set aside while others use the model. Not a stable API.
#[doc(hidden)]
#[derive(Default)]
pub struct Waiting {
    /// Oldest first.
    requests: VecDeque<Result<Open, Failure>>,
    /// How many have left, so that a request's number stays its own.
    popped: usize,
    input: TextInput,
    /// One for each block of the input.
    prompts: Vec<Asked>,
}

/// A response without its answers, and what has been read for each question so far.
struct Open {
    response: Response,
    questions: Vec<(String, Result<Question, QuestionError>, Readings)>,
    temperature: f64,
}

struct Asked {
    request: usize,
    question: usize,
    time: Option<f64>,
}

impl Model {
    /// An empty queue.
    pub fn queue(&mut self) -> Queue<'_> {
        self.resume(Waiting::default())
    }

    /// The queue that [`Queue::set_aside`] gave this from. Not a stable API.
    #[doc(hidden)]
    pub fn resume(&mut self, waiting: Waiting) -> Queue<'_> {
        Queue { model: self, waiting }
    }
}

impl Queue<'_> {
    /// Adds a request. This reads its media, and runs the model if enough prompts are waiting.
    pub fn push(&mut self, request: &Request) {
        match self.model.check(request).and_then(|checked| self.model.prepare(request, checked)) {
            Ok(prepared) => self.add(prepared),
            Err(failure) => self.waiting.requests.push_back(Err(failure)),
        }
    }

    /// Runs every prompt that is waiting, so that every request is finished.
    pub fn flush(&mut self) {
        // Each request that it fails has the error.
        self.waiting.run(self.model).ok();
    }

    /// Takes the oldest request's outcome, if that request is finished.
    pub fn pop(&mut self) -> Option<Result<Response, Failure>> {
        let Waiting { requests, popped, prompts, .. } = &mut self.waiting;
        let oldest =
            requests.pop_front_if(|_| prompts.first().is_none_or(|asked| asked.request > *popped))?;
        *popped += 1;
        Some(oldest.map(|Open { mut response, mut questions, .. }| {
            if self.model.config().d3pack.tuned.is_some() {
                let is_tuned = |own: &Result<Question, _>| own.as_ref().is_ok_and(|own| own.tuned.is_some());
                response.tuned = Some(questions.iter().map(|(_, question, _)| is_tuned(question)).collect());
            }
            let states = questions.iter_mut().map(|(.., readings)| std::mem::take(&mut readings.state));
            response.states = states.filter(|_| self.model.keeps_states).collect();
            let answer = |(id, question, readings): (_, Result<_, _>, Readings)| {
                (id, question.and_then(|question| readings.answer(question, self.model.confidence)))
            };
            Response { answers: questions.into_iter().map(answer).collect(), ..response }
        }))
    }

    /// Lets go of the model. Not a stable API.
    #[doc(hidden)]
    pub fn set_aside(self) -> Waiting {
        self.waiting
    }

    pub(crate) fn answer_alone(mut self, prepared: Prepared) -> Result<Response, Failure> {
        self.add(prepared);
        self.flush();
        self.pop().expect("a flush finishes every request")
    }

    fn add(&mut self, mut prepared: Prepared) {
        let config = self.model.config();
        let waiting = &mut self.waiting;
        let tokens = |Scene { state, prompts, .. }: &Scene| {
            let reads = if config.d3pack.attention_mode.shares_state() { 1 } else { prompts.len() };
            state.len() * reads + prompts.iter().map(|prompt| prompt.tokens).sum::<usize>()
        };
        let response = Response {
            model: config.model_name.clone(),
            answers: Vec::new(),
            input_tokens: prepared.scenes.iter().map(tokens).sum(),
            warnings: prepared.warnings.clone(),
            tuned: None,
            states: Vec::new(),
        };
        let questions =
            prepared.questions.drain(..).map(|(id, question)| (id.into(), question, Readings::default()));
        let request = waiting.popped + waiting.requests.len();
        waiting.requests.push_back(Ok(Open {
            response,
            questions: questions.collect(),
            temperature: prepared.temperature,
        }));
        let added = self.model.for_each_pass(&prepared, |model, pass, prompts| {
            let room = model.engine.joined_tokens();
            if waiting.input.tokens + pass.tokens > room {
                // The failure of other requests' prompts is not this one's.
                let is_among = waiting.prompts.last().is_some_and(|asked| asked.request == request);
                waiting.run(model).or_else(|error| if is_among { Err(error) } else { Ok(()) })?;
            }
            waiting.input.append(pass);
            waiting.prompts.extend(prompts.iter().map(|prompt| Asked {
                request,
                question: prompt.question,
                time: prompt.time,
            }));
            if waiting.input.tokens >= room { waiting.run(model) } else { Ok(()) }
        });
        added.unwrap_or_else(|error| waiting.fail(request, &error));
    }
}

impl Waiting {
    fn run(&mut self, model: &mut Model) -> Result<()> {
        let input = std::mem::take(&mut self.input);
        let prompts = std::mem::take(&mut self.prompts);
        if prompts.is_empty() {
            return Ok(());
        }
        let rows = model
            .read_rows(&input)
            .inspect_err(|error| prompts.iter().for_each(|asked| self.fail(asked.request, error)))?;
        let config = model.config();
        let mut states = rows.chunks_exact(config.hidden_size);
        for (asked, block) in prompts.iter().zip(&input.blocks) {
            let states: Vec<_> = states.by_ref().take(block.reads.len()).collect();
            let Ok(open) = &mut self.requests[asked.request - self.popped] else { continue };
            let readout = Readout {
                rows: model.tables.readout(),
                option_temperature: open.temperature,
                box_temperature: config.temperature,
                calibration: &config.d3pack.decision.box_calibration,
            };
            let (_, question, readings) = &mut open.questions[asked.question];
            let question = question.as_ref().expect("a failed question has no prompt");
            if model.keeps_states && readings.state.is_empty() {
                readings.state = states[0].into();
            }
            match question.tuned {
                Some(tuned) => {
                    let rows = &readout.rows[..question.options.len() * config.hidden_size];
                    let base = BaseReadout { rows, temperature: config.temperature_for(1) };
                    readings.add_tuned(model.tuned[tuned].probabilities(states[0], base));
                }
                None => readings.add(question, asked.time, &states, &readout),
            }
        }
        Ok(())
    }

    fn fail(&mut self, request: usize, error: &Error) {
        self.requests[request - self.popped] = Err(Failure::Model(error.clone()));
    }
}
