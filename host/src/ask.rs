//! `d3run ask` and `d3run tokens`.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use clap::Args;
use d3pack_base::{Error, ErrorKind, Progress, Result, text};
use d3pack_runtime::{Failure, Prompter, Queue, Request, Response, TowerUse};
use d3pack_sheets::{Item, Position};
use d3pack_terminal::flags::{FileCheckFlag, ModelFlags, PictureFlag, SheetFlags};
use d3pack_terminal::{self as terminal, Terminal};
use serde::Serialize;
use serde_json::{Value, json};

use crate::answer_sheet::AnswerSheet;
use crate::arrivals::Arrivals;
use crate::drawings::Drawings;

/// Requests that fail have no prompts, so without this any number could wait behind one that does.
const MOST_WAITING: usize = 256;

#[derive(Args)]
struct Requests {
    /// The bundle's folder
    bundle: PathBuf,
    /// One JSON request, an array of them or JSON Lines; or with `--questions`, a sheet or a folder of pictures. `-` reads standard input
    requests: PathBuf,
    #[command(flatten)]
    questions: SheetFlags,
}

#[derive(Args)]
pub struct Tokens {
    #[command(flatten)]
    input: Requests,
    #[command(flatten)]
    pictures: PictureFlag,
    #[command(flatten)]
    file_check: FileCheckFlag,
}

#[derive(Args)]
pub struct Ask {
    #[command(flatten)]
    input: Requests,
    /// Write the input's rows with their answers to this .xlsx, .csv, .tsv, .parquet or .jsonl file. An interrupted run
    /// goes on from the answers that it had
    #[arg(long, value_name = "FILE", conflicts_with_all = ["draw", "ids"])]
    out: Option<PathBuf>,
    /// Replace the file of `--out` even if it is not as an earlier run left it
    #[arg(long, requires = "out")]
    force: bool,
    /// Save the pictures of Box and Track answers in this folder, with their boxes drawn
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
    /// Start each line of output with its request's `id`, or null
    #[arg(long)]
    ids: bool,
    /// Exit with 2 if any question is not answered
    #[arg(long)]
    strict: bool,
    /// Say at the end which engine answered, and why
    #[arg(long)]
    show_engine: bool,
    #[command(flatten)]
    model: ModelFlags,
}

impl Ask {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let Some(out) = &self.out else { return self.print(terminal) };
        let Requests { bundle, requests, questions } = &self.input;
        let Self { ref model, strict, show_engine, force, .. } = self;
        AnswerSheet { bundle, requests, questions, model, strict, show_engine, force }.write(out, terminal)
    }

    fn print(self, terminal: &Terminal) -> Result<()> {
        let mut arrivals = self.input.arrivals()?;
        let mut model = self.model.open(&self.model.options().open_bundle(&self.input.bundle)?)?;
        model.warning().into_iter().for_each(|warning| terminal.warn(warning));
        let mut drawings = self.draw.map(Drawings::create).transpose()?;
        let mut undrawn = None;
        let engine = model.watch_engine();
        let mut fallback = None;
        let mut queue = model.queue();
        let mut waiting = VecDeque::new();
        let mut output = Output { strict: self.strict, ..Output::new(terminal) };
        // Only what has already arrived is packed, so no answer waits for a later request.
        loop {
            let item = if waiting.is_empty() { arrivals.next() } else { arrivals.ready() }.transpose()?;
            if item.is_none() && waiting.is_empty() {
                break;
            }
            terminal.begin(&format!("Request {}", output.total + 1), 0);
            item.iter().flat_map(|item| &item.warnings).for_each(|warning| terminal.warn(warning));
            for request in item.iter().flat_map(|item| &item.request) {
                drawings.iter_mut().for_each(|drawings| drawings.protect(request));
                queue.push(request);
            }
            if item.is_none() || waiting.len() >= MOST_WAITING {
                queue.flush();
            }
            waiting.extend(item);
            terminal.end();
            let status = engine.get();
            if status.is_fallback && fallback.replace(status.reason.clone()).as_ref() != Some(&status.reason)
            {
                terminal.warn(&format!("answering with {status}"));
            }
            while let Some((place, id, answered)) = finished(&mut waiting, &mut queue) {
                let position = output.total + 1;
                let reply = answered.map(|(request, response)| {
                    // An answer is worth printing even when its picture cannot be saved.
                    if let Some(Err(error)) =
                        drawings.as_mut().map(|drawings| drawings.save(position, &request, &response))
                    {
                        undrawn.get_or_insert(error.at(format!("drawing request {position}")));
                    }
                    (response.has_errors(), response)
                });
                output.print(place, self.ids.then_some(id), reply)?;
            }
        }
        if self.show_engine {
            terminal.status("Engine", &engine.get().to_string());
        }
        let TowerUse { encoded, reused, .. } = model.tower_use();
        if reused > 0 {
            terminal.status(
                "Encoded",
                &format!(
                    "{encoded} of {} images and pairs of frames; the rest were repeats",
                    encoded + reused
                ),
            );
        }
        if let Some(Err(error)) = drawings.as_mut().map(Drawings::replace_older) {
            undrawn.get_or_insert(error);
        }
        match drawings {
            Some(Drawings { saved: 0, .. }) if undrawn.is_none() => {
                terminal.warn("no answer has a box to draw")
            }
            Some(Drawings { saved, folder, .. }) => {
                terminal
                    .status("Drew", &format!("{} in {}", text::count(saved, "picture"), folder.display()));
            }
            None => {}
        }
        undrawn.map_or(output.outcome(&self.input.requests), Err)
    }
}

type Answered = (Request, Response);

/// The oldest request's position and id, and the request with its response, if it is finished.
fn finished(waiting: &mut VecDeque<Item>, queue: &mut Queue) -> Option<(Position, Value, Result<Answered>)> {
    let response = match waiting.front()?.request {
        Ok(_) => Some(queue.pop()?),
        Err(_) => None,
    };
    let Item { position, id, request, .. } = waiting.pop_front()?;
    let in_place = |failure: Failure| failure.into_error().at(position);
    let answered =
        request.and_then(|request| Ok((request, response.expect("it was queued").map_err(in_place)?)));
    Some((position, id, answered))
}

impl Requests {
    fn arrivals(&self) -> Result<Arrivals> {
        Arrivals::open(&self.requests, self.questions.read()?)
    }
}

impl Tokens {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let items = self.input.arrivals()?;
        let prompter =
            Prompter::open_with(&self.input.bundle, &self.pictures.apply(self.file_check.options()))?;
        let mut output = Output::new(terminal);
        for item in items {
            let Item { position, request, warnings, .. } = item?;
            warnings.iter().for_each(|warning| terminal.warn(warning));
            let tokens =
                request.and_then(|request| prompter.tokens(&request).map_err(|error| error.at(position)));
            output.print(position, None, tokens.map(|tokens| (tokens.has_errors(), tokens)))?;
        }
        output.outcome(&self.input.requests)
    }
}

#[derive(Serialize)]
struct Line<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Value>,
    #[serde(flatten)]
    rest: T,
}

/// One line for every request, failed or not, so that output lines pair with input lines.
struct Output<'a> {
    terminal: &'a Terminal,
    /// Whether a failed question fails its request.
    strict: bool,
    total: usize,
    failures: Vec<Error>,
}

impl<'a> Output<'a> {
    fn new(terminal: &'a Terminal) -> Self {
        Self { terminal, strict: false, total: 0, failures: Vec::new() }
    }

    /// A reply comes with whether any of its questions failed.
    fn print(
        &mut self,
        position: Position,
        id: Option<Value>,
        reply: Result<(bool, impl Serialize)>,
    ) -> Result<()> {
        self.total += 1;
        match reply {
            Ok((has_errors, rest)) => {
                terminal::print_json_line(&Line { id, rest })?;
                let unanswered = format!("{position}: a question was not answered");
                match (has_errors, self.strict) {
                    (true, true) => {
                        self.failures.push(Error::input(unanswered).with_hint("its `message` says why"))
                    }
                    (true, false) => self.terminal.warn(&format!("{unanswered}; its `message` says why")),
                    _ => {}
                }
            }
            Err(error) => {
                let kind =
                    if error.kind() == ErrorKind::Environment { "environment" } else { "invalid_request" };
                let rest = json!({"error": kind, "message": error.to_string(), "hint": error.hint()});
                terminal::print_json_line(&Line { id, rest })?;
                self.failures.push(error);
            }
        }
        Ok(())
    }

    fn outcome(self, input: &Path) -> Result<()> {
        let summary = format!("{} of {} failed", self.failures.len(), text::count(self.total, "request"));
        match self.failures.into_iter().next() {
            Some(first) if self.total > 1 => Err(first.at(summary)),
            Some(only) => Err(only),
            None if self.total == 0 => Err(d3pack_sheets::no_request(input)),
            None => Ok(()),
        }
    }
}
