//! `d3pack`'s command line, with a file for each command.

mod cache;
mod completions;
mod convert;
mod diff;
mod doctor;
mod eval;
mod inspect;
mod list;
mod outdated;
mod pack;
mod publish;
mod pull;
mod reproduce;
mod sign;
mod tune;
mod unpack;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use d3pack_packager::staging;
use d3pack_terminal::flags::CommonFlags;
use d3pack_terminal::{self as terminal, INTERRUPTED};

/// Converts Decision 3.0 (d3) models to reproducible, verified Core ML bundles.
#[derive(Parser)]
#[command(name = "d3pack", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: CommonFlags,
}

const EXAMPLES: &str = "Examples:
  d3pack convert --size demo
  d3pack convert --size mini --buckets 1536,4096
  d3pack verify dist/d3-mini --check full

Exit status: 0 success, 1 a check failed, 2 bad arguments or input, 3 the environment or the network.";

#[derive(Subcommand)]
enum Command {
    /// Convert a checkpoint to a bundle
    Convert(Box<convert::Convert>),
    /// Check a bundle against its entry and its source
    Verify(verify::Verify),
    /// Show the models that `--size` takes
    List(list::List),
    /// Describe a bundle or any .mlpackage, and check its packages without running them
    Inspect(inspect::Inspect),
    /// Score a bundle, and its source, on labelled requests
    Eval(eval::Eval),
    /// Fit a bundle's readout to your labelled questions, as a new bundle that shares its files
    Tune(tune::Tune),
    /// Say what changed between two bundles, and how far their answers differ
    Diff(diff::Diff),
    /// Convert a bundle's recorded source again, and compare every model file
    Reproduce(reproduce::Reproduce),
    /// Say whether upstream's weights, tokenizer or configs have changed
    Outdated(outdated::Outdated),
    /// Show or clear what d3pack has cached
    Cache(cache::Cache),
    /// Check that this machine has what d3pack needs
    Doctor(doctor::Doctor),
    /// Write a bundle as one zip, the same bytes every time
    Pack(pack::Pack),
    /// Unpack a zip that `pack` wrote, checking every file
    Unpack(unpack::Unpack),
    /// Sign a bundle, in the format of OpenSSF's model-signing
    Sign(sign::Sign),
    /// Upload bundles to the Hugging Face Hub as one commit
    Publish(publish::Publish),
    /// Download, check and install a published bundle, or repair a copy
    Pull(pull::Pull),
    /// Print a completion script for a shell
    Completions(completions::Completions),
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    run(std::env::args_os()).into()
}

/// Runs a command line, whose first word is the program's name, and gives the exit status.
///
/// It takes over the process: it sets signal handlers and the thread pool, and may exit without returning.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, common } = Arguments::parse_from(words);
    // SAFETY: no other thread runs yet. NumPy computes no product here, and its threads would spin waiting for one.
    unsafe { std::env::set_var("OPENBLAS_NUM_THREADS", "1") };
    // Without a handler, the next run clears what was left.
    let _ = ctrlc::set_handler(|| staging::abandon_and_exit(INTERRUPTED));
    // SAFETY: ignoring a signal runs no code. A limit on file size then gives an error instead of a crash.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let outcome = common.apply().and_then(|terminal| match command {
        Command::Convert(command) => command.run(&terminal),
        Command::Verify(command) => command.run(&terminal),
        Command::List(command) => command.run(),
        Command::Inspect(command) => command.run(&terminal),
        Command::Eval(command) => command.run(&terminal),
        Command::Tune(command) => command.run(&terminal),
        Command::Diff(command) => command.run(&terminal),
        Command::Reproduce(command) => command.run(&terminal),
        Command::Outdated(command) => command.run(&terminal),
        Command::Cache(command) => command.run(),
        Command::Doctor(command) => command.run(&terminal),
        Command::Pack(command) => command.run(&terminal),
        Command::Unpack(command) => command.run(&terminal),
        Command::Sign(command) => command.run(&terminal),
        Command::Publish(command) => command.run(&terminal),
        Command::Pull(command) => command.run(&terminal),
        Command::Completions(command) => command.run(Arguments::command()),
    });
    let status = outcome.as_ref().map_or_else(|error| error.kind().exit_status(), |()| 0);
    terminal::exit_code(outcome);
    status
}
