//! The `d3run` command line, a file for each command. It links no Python.

mod answer_sheet;
mod arrivals;
mod ask;
mod bench;
mod drawings;
mod run_graph;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use d3pack_terminal as terminal;
use d3pack_terminal::check_flags::VerifyFlags;
use d3pack_terminal::flags::CommonFlags;

/// Answers Decision 3.0 requests from a bundle that d3pack wrote.
#[derive(Parser)]
#[command(name = "d3run", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: CommonFlags,
}

const EXAMPLES: &str = "Examples:
  d3run ask dist/d3-mini requests.jsonl
  d3run serve dist/d3-mini --preload
  echo '{\"state\": \"Checkout fails.\", \"questions\": {\"down\": {\"type\": \"noul\"}}}' | d3run ask dist/d3-mini -";

#[derive(Subcommand)]
enum Command {
    /// Answer requests, printing one response per line
    #[command(after_help = "Examples:
  d3run ask dist/d3-mini requests.jsonl
  d3run ask dist/d3-mini requests.jsonl --backend mil   # through the converted graph
  d3run ask dist/d3-mini tickets.csv --questions questions.json --ids --strict
  d3run ask dist/d3-mini tickets.xlsx --questions questions.json --state Subject,Body --out answers.xlsx
  d3run ask dist/d3-turbo boxes.json --draw drawn")]
    Ask(ask::Ask),
    /// Print each question's token ids, one request per line
    #[command(after_help = "Example:\n  d3run tokens dist/d3-mini requests.jsonl")]
    Tokens(ask::Tokens),
    /// Answer requests over HTTP, as upstream's server does
    Serve(serve::Serve),
    /// Measure latency and memory for each bucket, and the cost of padding
    #[command(after_help = "Examples:
  d3run bench dist/d3-mini --tokens 100,1400
  d3run bench dist/d3-mini --requests log.jsonl --runs 0   # which buckets would suit this traffic")]
    Bench(bench::Bench),
    /// Check a bundle against its entry and its recorded answers
    #[command(after_help = "Examples:
  d3run verify dist/d3-mini
  d3run verify dist/d3-mini --check none --json")]
    Verify(VerifyFlags),
    #[command(hide = true)]
    RunGraph(run_graph::RunGraph),
}

/// The description of `d3run`'s command line.
pub fn command() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

/// Runs `d3run` with the process's arguments.
pub fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    terminal::exit_code(common.apply().and_then(|terminal| match command {
        Command::Ask(ask) => ask.run(&terminal),
        Command::Tokens(tokens) => tokens.run(&terminal),
        Command::Serve(serve) => serve.run(&terminal),
        Command::Bench(bench) => bench.run(&terminal),
        Command::Verify(verify) => verify.conclude(
            &d3pack_verify::verify(&verify.bundle, &verify.options(&terminal)?, &terminal)?,
            &terminal,
        ),
        Command::RunGraph(graph) => graph.run(),
    }))
}
