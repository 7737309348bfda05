//! The arguments of `d3pack eval`.

use std::path::PathBuf;

use clap::{ArgMatches, Args, FromArgMatches};
use d3pack_base::Result;
use d3pack_host::flags::ModelFlags;
use d3pack_host::terminal::{self, Terminal};

use crate::study::eval::{Evaluation, evaluate};

#[derive(Args)]
#[command(after_help = "Examples:
  d3pack eval dist/d3-mini labelled.jsonl
  d3pack eval dist/d3-mini labelled.jsonl --checkpoint checkpoints/d3-mini")]
pub struct Eval {
    /// The bundle's folder
    bundle: PathBuf,
    /// Requests, each with its right answers under `gold`
    #[arg(value_name = "CASES.jsonl")]
    cases: PathBuf,
    /// Also score the bundle's source checkpoint, and compare the two
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The adapter that was merged into that checkpoint
    #[arg(long, value_name = "DIR", requires = "checkpoint")]
    adapter: Option<PathBuf>,
    /// Keep results in this file, and go on from those that it holds [default: in d3pack's cache]
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Discard the kept results and start again
    #[arg(long)]
    fresh: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    // Before `model`, which takes the values that it reads.
    #[command(flatten)]
    averaging: Averaging,
    #[command(flatten)]
    model: ModelFlags,
}

impl Eval {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let Self { bundle, cases, checkpoint, adapter, results, fresh, json, model, averaging } = self;
        let (options, permutation_averaging) = (model.options(), averaging.0);
        let evaluation =
            Evaluation { bundle, cases, checkpoint, adapter, results, fresh, options, permutation_averaging };
        let evaluated = evaluate(&evaluation, terminal)?;
        let (failed, questions) = (evaluated.bundle.failures.len(), evaluated.questions);
        if failed > 0 {
            terminal
                .warn(&format!("the bundle failed {failed} of {questions} questions, which count as wrong"));
        }
        if json { terminal::print_json_line(&evaluated) } else { terminal::print(&evaluated.markdown()) }
    }
}

/// The value of `--permutation-averaging`, which [`ModelFlags`] declares but applies only to a bundle.
struct Averaging(bool);

impl FromArgMatches for Averaging {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.get_flag("permutation_averaging")))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|read| *self = read)
    }
}

impl Args for Averaging {
    fn augment_args(command: clap::Command) -> clap::Command {
        command
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        command
    }
}
