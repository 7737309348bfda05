//! `d3run ask` and `d3run tokens`.

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use d3pack_base::{Error, ErrorKind, Progress, Result, text};
use d3pack_runtime::{MediaPolicy, Prompter, Request, RequestItem, RequestReader};
use d3pack_terminal::flags::ModelFlags;
use d3pack_terminal::{self as terminal, Terminal};
use serde::Serialize;
use serde_json::json;

use crate::drawings::Drawings;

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
        let (items, mut model) = (read_requests(&self.input.requests)?, self.model.open(&self.input.bundle)?);
        model.warning().into_iter().for_each(|warning| terminal.warn(warning));
        let (mut drawings, mut undrawn) = (self.draw.map(Drawings::create).transpose()?, None);
        let answered = for_each(items, terminal, |position, request| {
            let response = model.answer(request)?;
            response
                .warnings
                .iter()
                .for_each(|warning| terminal.warn(&format!("request {position}: {warning}")));
            // An answer is worth printing even when its picture cannot be saved.
            if let Some(Err(error)) =
                drawings.as_mut().map(|drawings| drawings.save(position, request, &response))
            {
                undrawn.get_or_insert(error.at(format!("drawing request {position}")));
            }
            Ok((response.has_errors(), response))
        });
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
        undrawn.map_or(answered, Err)
    }
}

impl Requests {
    pub fn print_tokens(self, terminal: &Terminal) -> Result<()> {
        let (items, prompter) = (read_requests(&self.requests)?, Prompter::open(&self.bundle)?);
        for_each(items, terminal, |_, request| {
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
/// `reply` is given each request with its position, from 1.
fn for_each<T: Serialize>(
    items: impl Iterator<Item = RequestItem>,
    terminal: &Terminal,
    mut reply: impl FnMut(usize, &Request) -> Result<(bool, T)>,
) -> Result<()> {
    let (mut total, mut failures) = (0, Vec::new());
    for RequestItem { line, request, .. } in items {
        total += 1;
        terminal.begin(&format!("Request {total}"), 0);
        let outcome = request
            .and_then(|request| reply(total, &request).map_err(|error| error.at(format!("line {line}"))));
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
