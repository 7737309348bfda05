//! `d3run ask` and `d3run tokens`.

use std::collections::VecDeque;
use std::path::PathBuf;

use clap::Args;
use d3pack_base::{Error, ErrorKind, Progress, Result, text};
use d3pack_runtime::{Failure, Prompter, Queue, Request, RequestItem, Response};
use d3pack_terminal::flags::ModelFlags;
use d3pack_terminal::{self as terminal, Terminal};
use serde::Serialize;
use serde_json::json;

use crate::arrivals::Arrivals;
use crate::drawings::Drawings;

/// Requests that fail have no prompts, so without this any number could wait behind one that does.
const MOST_WAITING: usize = 256;

#[derive(Args)]
pub struct Requests {
    /// The bundle's folder
    bundle: PathBuf,
    /// One JSON request, an array of them or JSON Lines; `-` reads standard input
    requests: PathBuf,
}

#[derive(Args)]
pub struct Ask {
    #[command(flatten)]
    input: Requests,
    /// Save the pictures of Box and Track answers in this folder, with their boxes drawn
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
}

impl Ask {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let (mut arrivals, mut model) =
            (Arrivals::open(&self.input.requests)?, self.model.open(&self.input.bundle)?);
        model.warning().into_iter().for_each(|warning| terminal.warn(warning));
        let (mut drawings, mut undrawn) = (self.draw.map(Drawings::create).transpose()?, None);
        let (mut queue, mut waiting, mut output) = (model.queue(), VecDeque::new(), Output::new(terminal));
        // Only what has already arrived is packed, so no answer waits for a later request.
        loop {
            let item = if waiting.is_empty() { arrivals.next() } else { arrivals.ready() };
            if item.is_none() && waiting.is_empty() {
                break;
            }
            terminal.begin(&format!("Request {}", output.total + 1), 0);
            item.iter().flat_map(|item| &item.request).for_each(|request| queue.push(request));
            if item.is_none() || waiting.len() >= MOST_WAITING {
                queue.flush();
            }
            waiting.extend(item);
            terminal.end();
            while let Some((line, answered)) = finished(&mut waiting, &mut queue) {
                let position = output.total + 1;
                let reply = answered.map(|(request, response)| {
                    response
                        .warnings
                        .iter()
                        .for_each(|warning| terminal.warn(&format!("request {position}: {warning}")));
                    // An answer is worth printing even when its picture cannot be saved.
                    if let Some(Err(error)) =
                        drawings.as_mut().map(|drawings| drawings.save(position, &request, &response))
                    {
                        undrawn.get_or_insert(error.at(format!("drawing request {position}")));
                    }
                    (response.has_errors(), response)
                });
                output.print(line, reply)?;
            }
        }
        match drawings {
            Some(Drawings { saved: 0, .. }) if undrawn.is_none() => {
                terminal.warn("no answer has a box to draw")
            }
            Some(Drawings { saved, folder }) => {
                terminal
                    .status("Drew", &format!("{} in {}", text::count(saved, "picture"), folder.display()));
            }
            None => {}
        }
        undrawn.map_or(output.outcome(), Err)
    }
}

/// The oldest request's line, and the request with its response, if it is finished.
fn finished(
    waiting: &mut VecDeque<RequestItem>,
    queue: &mut Queue,
) -> Option<(usize, Result<(Request, Response)>)> {
    let response = match waiting.front()?.request {
        Ok(_) => Some(queue.pop()?),
        Err(_) => None,
    };
    let RequestItem { line, request, .. } = waiting.pop_front()?;
    let on_line = |failure: Failure| failure.into_error().at(format!("line {line}"));
    Some((
        line,
        request.and_then(|request| Ok((request, response.expect("it was queued").map_err(on_line)?))),
    ))
}

impl Requests {
    pub fn print_tokens(self, terminal: &Terminal) -> Result<()> {
        let (items, prompter) = (Arrivals::open(&self.requests)?, Prompter::open(&self.bundle)?);
        let mut output = Output::new(terminal);
        for RequestItem { line, request, .. } in items {
            let tokens = request.and_then(|request| {
                prompter.tokens(&request).map_err(|error| error.at(format!("line {line}")))
            });
            output.print(line, tokens.map(|tokens| (tokens.has_errors(), tokens)))?;
        }
        // Freeing a vocabulary takes a fifth as long as reading it, and the process is about to end.
        std::mem::forget(prompter);
        output.outcome()
    }
}

/// One line for every request, failed or not, so that output lines pair with input lines.
struct Output<'a> {
    terminal: &'a Terminal,
    total: usize,
    failures: Vec<Error>,
}

impl<'a> Output<'a> {
    fn new(terminal: &'a Terminal) -> Self {
        Self { terminal, total: 0, failures: Vec::new() }
    }

    /// A reply comes with whether any of its questions failed.
    fn print(&mut self, line: usize, reply: Result<(bool, impl Serialize)>) -> Result<()> {
        self.total += 1;
        match reply {
            Ok((has_errors, reply)) => {
                terminal::print_json_line(&reply)?;
                if has_errors {
                    self.terminal
                        .warn(&format!("line {line}: a question was not answered; its `message` says why"));
                }
            }
            Err(error) => {
                let kind =
                    if error.kind() == ErrorKind::Environment { "environment" } else { "invalid_request" };
                terminal::print_json_line(
                    &json!({"error": kind, "message": error.to_string(), "hint": error.hint()}),
                )?;
                self.failures.push(error);
            }
        }
        Ok(())
    }

    fn outcome(self) -> Result<()> {
        let summary = format!("{} of {} failed", self.failures.len(), text::count(self.total, "request"));
        match self.failures.into_iter().next() {
            Some(first) if self.total > 1 => Err(first.at(summary)),
            Some(only) => Err(only),
            None if self.total == 0 => Err(Error::input("there is no request in the input")
                .with_hint("give a JSON object with `state` and `questions`")),
            None => Ok(()),
        }
    }
}
