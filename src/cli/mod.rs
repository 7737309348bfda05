//! The converter's command line.

mod completions;
mod convert;
mod distribute;
mod list;
mod rebuild;
mod study;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use d3pack_host::flags::CommonFlags;
use d3pack_host::terminal;
use d3pack_packager::staging;

/// What a shell reports for a program ended by Ctrl-C.
const INTERRUPTED: i32 = 130;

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
    #[command(flatten)]
    Study(study::Command),
    #[command(flatten)]
    Rebuild(rebuild::Command),
    #[command(flatten)]
    Distribute(distribute::Command),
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
    // Without a handler, the next run clears what was left.
    let _ = ctrlc::set_handler(|| staging::abandon_and_exit(INTERRUPTED));
    // SAFETY: ignoring a signal runs no code. A limit on file size then gives an error instead of a crash.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let outcome = common.apply().and_then(|terminal| match command {
        Command::Convert(convert) => convert.run(&terminal),
        Command::Verify(verify) => verify.run(&terminal),
        Command::List(list) => list.run(),
        Command::Study(command) => command.run(&terminal),
        Command::Rebuild(command) => command.run(&terminal),
        Command::Distribute(command) => command.run(&terminal),
        Command::Completions(completions) => completions.run(),
    });
    let status = outcome.as_ref().map_or_else(|error| error.kind().exit_status(), |()| 0);
    terminal::exit_code(outcome);
    status
}
