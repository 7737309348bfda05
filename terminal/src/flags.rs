//! Flags that several commands take.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, value_parser};
use d3pack_base::{Error, Result};
use d3pack_bundle::Bundle;
use d3pack_runtime::{Backend, ComputeUnits, Confidence, Model, Options, Precision};
use d3pack_sheets::{Layout, Questions};

use crate::output::Terminal;
use crate::size::parse_size;

/// The flags of every command.
#[derive(Args)]
pub struct CommonFlags {
    /// Threads to compute with [default: every core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Print no progress or warnings
    #[arg(long, short, global = true)]
    quiet: bool,
}

impl CommonFlags {
    /// Sets up standard output and the threads, and returns where to report.
    pub fn apply(&self) -> Result<Terminal> {
        crate::output::reserve_output();
        if let Some(threads) = self.threads {
            rayon::ThreadPoolBuilder::new().num_threads(threads.get()).build_global().map_err(|cause| {
                Error::environment(format!("cannot start {threads} threads: {cause}"))
                    .with_hint("lower `--threads`")
            })?;
        }
        Ok(Terminal::new(self.quiet))
    }
}

/// The flags of every command that reads the user's requests.
#[derive(Args)]
pub struct SheetFlags {
    /// The questions of every case, as a request's `questions` would hold them. Cases may then be a sheet (xlsx, xls,
    /// ods, Parquet, CSV or TSV), a folder of pictures, or JSON Lines without questions
    #[arg(long, value_name = "FILE")]
    questions: Option<PathBuf>,
    /// The columns that the model reads. One gives its text, and several a JSON object [default: state]
    #[arg(long, value_name = "HEADING,...", requires = "questions")]
    state: Vec<String>,
    /// Give a column its role: `id`, `image`, `video`, or the id of the question that it labels; may be repeated
    #[arg(long, value_name = "ROLE=HEADING", value_parser = parse_role, requires = "questions")]
    column: Vec<(String, String)>,
    /// The workbook's tab, if several could hold the cases
    #[arg(long, value_name = "NAME", requires = "questions")]
    sheet: Option<String>,
}

fn parse_role(given: &str) -> Result<(String, String), &'static str> {
    let (role, heading) =
        given.split_once('=').ok_or(r#"write it as ROLE=HEADING, such as id="Ticket ID""#)?;
    Ok((role.trim().into(), heading.into()))
}

impl SheetFlags {
    /// That of the questions.
    pub fn path(&self) -> Option<&PathBuf> {
        self.questions.as_ref()
    }

    pub fn read(&self) -> Result<Option<Questions>> {
        let layout =
            Layout { tab: self.sheet.clone(), state: self.state.clone(), roles: self.column.clone() };
        self.questions.as_deref().map(|path| Questions::read(path)?.laid_out(layout)).transpose()
    }
}

/// How to run a bundle.
#[derive(Args)]
pub struct ModelFlags {
    /// What computes the model
    #[arg(long, value_enum, default_value = "auto")]
    backend: Backend,
    #[command(flatten)]
    engine: EngineFlags,
    /// The formula for `confidence`
    #[arg(long, value_enum, default_value = "entropy")]
    confidence: Confidence,
    /// Also run each choice with its options reversed, and average the two
    #[arg(long)]
    permutation_averaging: bool,
    #[command(flatten)]
    pictures: PictureFlag,
}

/// The flag of every command that builds the prompts of the user's requests.
#[derive(Args)]
pub struct PictureFlag {
    /// Shrink each image that has more pixels than this, so that it fits the bundle; answers then differ from upstream's
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1024..))]
    max_pixels: Option<u32>,
}

/// The flag of every command that opens a bundle's model files.
#[derive(Args)]
pub struct FileCheckFlag {
    /// Run the model files even if they are not what the bundle's entry lists
    #[arg(long)]
    no_file_check: bool,
}

/// The settings of each backend.
#[derive(Args)]
pub struct EngineFlags {
    /// The arithmetic of the CPU backends
    #[arg(long, value_enum, default_value = "fp16")]
    precision: Precision,
    /// The processors that Core ML may use
    #[arg(long, value_enum, default_value = "cpu-and-gpu")]
    compute_units: ComputeUnits,
    /// The memory that Core ML's loaded graphs must fit, such as 12GB; GB is 1,000 MB, and GiB 1,024 MiB [default: the GPU's share]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_budget: Option<u64>,
    #[command(flatten)]
    file_check: FileCheckFlag,
}

impl PictureFlag {
    /// `options` with this flag.
    pub fn apply(&self, mut options: Options) -> Options {
        options.max_pixels = self.max_pixels.map(|pixels| pixels as usize);
        options
    }
}

impl FileCheckFlag {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.skip_file_check = self.no_file_check;
        options
    }
}

impl EngineFlags {
    /// A measurement is of one engine, so `auto` has no fallback here.
    pub fn options(&self, backend: Backend) -> Options {
        let mut options = self.file_check.options();
        options.backend = backend.resolved();
        options.precision = self.precision;
        options.compute_units = self.compute_units;
        options.memory_budget = self.memory_budget;
        options
    }
}

impl ModelFlags {
    /// The library's options for these flags.
    pub fn options(&self) -> Options {
        let mut options = self.pictures.apply(self.engine.options(self.backend));
        options.confidence = self.confidence;
        options.permutation_averaging = self.permutation_averaging;
        options
    }

    /// Those for users' requests, which under `auto` fall back.
    pub fn with_fallback(&self) -> Options {
        let mut options = self.options();
        options.backend = self.backend;
        options
    }

    pub fn open(&self, bundle: &Bundle) -> Result<Model> {
        self.open_with(bundle, &self.with_fallback())
    }

    pub fn open_with(&self, bundle: &Bundle, options: &Options) -> Result<Model> {
        let model = Model::of_bundle(bundle, options)?;
        if self.permutation_averaging && model.config().d3pack.decision.prompt_layout.is_some() {
            let name = &model.config().model_name;
            return Err(Error::input(format!(
                "{name} lists the options in a header, so they cannot be reversed"
            ))
            .with_hint("leave out `--permutation-averaging`"));
        }
        Ok(model)
    }
}
