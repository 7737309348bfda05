//! `d3run ask` and `d3run tokens`.

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use d3pack_base::{Error, ErrorKind, Progress, Result, text};
use d3pack_runtime::{MediaPolicy, Prompter, Request, RequestItem, RequestReader};
use serde::Serialize;
use serde_json::json;

use crate::flags::ModelFlags;
use crate::terminal::{self, Terminal};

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
    #[command(flatten)]
    model: ModelFlags,
}

impl Ask {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let (items, mut model) = (read_requests(&self.input.requests)?, self.model.open(&self.input.bundle)?);
        for_each(items, terminal, |request| {
            model.answer(request).map(|response| (response.has_errors(), response))
        })
    }
}

impl Requests {
    pub fn print_tokens(self, terminal: &Terminal) -> Result<()> {
        let (items, prompter) = (read_requests(&self.requests)?, Prompter::open(&self.bundle)?);
        for_each(items, terminal, |request| {
            prompter.tokens(request).map(|tokens| (tokens.has_errors(), tokens))
        })
    }
}

/// The requests in a file, or on standard input for `-`.
pub fn read_requests(path: &Path) -> Result<Box<dyn Iterator<Item = RequestItem>>> {
    Ok(if path == Path::new("-") {
        Box::new(RequestReader::new(io::stdin().lock(), MediaPolicy::default()))
    } else {
        Box::new(RequestReader::open(path)?)
    })
}

/// Prints one line for every request, failed or not, so that output lines pair with input lines.
fn for_each<T: Serialize>(
    items: impl Iterator<Item = RequestItem>,
    terminal: &Terminal,
    mut reply: impl FnMut(&Request) -> Result<(bool, T)>,
) -> Result<()> {
    let (mut total, mut failures) = (0, Vec::new());
    for RequestItem { line, request, .. } in items {
        total += 1;
        terminal.begin(&format!("Request {total}"), 0);
        let outcome =
            request.and_then(|request| reply(&request).map_err(|error| error.at(format!("line {line}"))));
        terminal.end();
        match outcome {
            Ok((has_errors, reply)) => {
                terminal::print_json_line(&reply)?;
                if has_errors {
                    terminal
                        .warn(&format!("line {line}: a question was not answered; its `message` says why"));
                }
            }
            Err(error) => {
                let kind =
                    if error.kind() == ErrorKind::Environment { "environment" } else { "invalid_request" };
                terminal::print_json_line(
                    &json!({"error": kind, "message": error.to_string(), "hint": error.hint()}),
                )?;
                failures.push(error);
            }
        }
    }
    let summary = format!("{} of {} failed", failures.len(), text::count(total, "request"));
    match failures.into_iter().next() {
        Some(first) if total > 1 => Err(first.at(summary)),
        Some(only) => Err(only),
        None if total == 0 => Err(Error::input("there is no request in the input")
            .with_hint("give a JSON object with `state` and `questions`")),
        None => Ok(()),
    }
}
