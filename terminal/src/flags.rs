//! Flags that several commands take.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum, value_parser};
use d3pack_base::{Error, Result};
use d3pack_runtime::{Backend, ComputeUnits, Confidence, Model, Options, Precision, Prompter};
use d3pack_sheets::Questions;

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

/// The flag of every command that reads the user's requests.
#[derive(Args)]
pub struct QuestionsFlag {
    /// The questions of every case, as a request's `questions` would hold them. Cases may then be CSV or TSV with a
    /// `state` column, or JSON Lines without questions
    #[arg(long, value_name = "FILE")]
    questions: Option<PathBuf>,
}

impl QuestionsFlag {
    pub fn path(&self) -> Option<&PathBuf> {
        self.questions.as_ref()
    }

    pub fn read(&self) -> Result<Option<Questions>> {
        self.questions.as_deref().map(Questions::read).transpose()
    }
}

/// How to run a bundle.
#[derive(Args)]
pub struct ModelFlags {
    /// What computes the model
    #[arg(long, value_enum, default_value = "auto")]
    backend: BackendFlag,
    #[command(flatten)]
    tuning: TuningFlags,
    /// The formula for `confidence`
    #[arg(long, value_enum, default_value = "entropy")]
    confidence: ConfidenceFlag,
    /// Also run each choice with its options reversed, and average the two
    #[arg(long)]
    pub permutation_averaging: bool,
    #[command(flatten)]
    pub pictures: PictureFlag,
}

/// The flag of every command that builds the prompts of the user's requests.
#[derive(Args)]
pub struct PictureFlag {
    /// Shrink each image that has more pixels than this, so that it fits the bundle; answers then differ from upstream's
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1024..))]
    pub max_pixels: Option<u32>,
}

impl PictureFlag {
    /// The prompts of the bundle in this folder, without its weights.
    pub fn prompter(&self, bundle: &Path, file_check: &FileCheckFlag) -> Result<Prompter> {
        let mut options = Options::default();
        options.skip_file_check = file_check.no_file_check;
        let mut prompter = Prompter::open_with(bundle, &options)?;
        self.max_pixels.into_iter().for_each(|pixels| prompter.set_max_pixels(pixels as usize));
        Ok(prompter)
    }
}

/// The flag of every command that opens a bundle's model files.
#[derive(Args)]
pub struct FileCheckFlag {
    /// Run the model files even if they are not what the bundle's entry lists
    #[arg(long)]
    pub no_file_check: bool,
}

/// The settings of each backend.
#[derive(Args)]
pub struct TuningFlags {
    /// The arithmetic of the CPU backends
    #[arg(long, value_enum, default_value = "fp16")]
    precision: PrecisionFlag,
    /// The processors that Core ML may use
    #[arg(long, value_enum, default_value = "cpu-and-gpu")]
    compute_units: ComputeUnitsFlag,
    /// The memory that Core ML's loaded graphs must fit, such as 12GB; GB is 1,000 MB, and GiB 1,024 MiB [default: the GPU's share]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_budget: Option<u64>,
    #[command(flatten)]
    pub file_check: FileCheckFlag,
}

#[derive(Clone, Copy, ValueEnum)]
enum ComputeUnitsFlag {
    CpuAndGpu,
    Cpu,
    CpuAndNeuralEngine,
    All,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BackendFlag {
    /// `coreml` on a Mac, `native` elsewhere
    Auto,
    /// The graphs, through Apple's Core ML
    Coreml,
    /// The graphs, through d3pack's executor
    Mil,
    /// The weights, through a direct implementation on the CPU
    Native,
}

#[derive(Clone, Copy, ValueEnum)]
enum PrecisionFlag {
    /// `mil` rounds every fp16 tensor; `native` multiplies quantised weights in 16-bit integers
    Fp16,
    /// Everything in f32
    Fp32,
}

#[derive(Clone, Copy, ValueEnum)]
enum ConfidenceFlag {
    /// That of the runtime shipped with each model
    Entropy,
    /// That of the semantic router
    Router,
}

impl TuningFlags {
    pub fn options(&self, backend: BackendFlag) -> Options {
        let mut options = Options::default();
        options.backend = match backend {
            BackendFlag::Auto => Backend::Auto.resolved(),
            BackendFlag::Coreml => Backend::CoreMl,
            BackendFlag::Mil => Backend::Mil,
            BackendFlag::Native => Backend::Native,
        };
        options.precision = match self.precision {
            PrecisionFlag::Fp16 => Precision::Fp16,
            PrecisionFlag::Fp32 => Precision::Fp32,
        };
        options.compute_units = match self.compute_units {
            ComputeUnitsFlag::CpuAndGpu => ComputeUnits::CpuAndGpu,
            ComputeUnitsFlag::Cpu => ComputeUnits::Cpu,
            ComputeUnitsFlag::CpuAndNeuralEngine => ComputeUnits::CpuAndNeuralEngine,
            ComputeUnitsFlag::All => ComputeUnits::All,
        };
        options.memory_budget = self.memory_budget;
        options.skip_file_check = self.file_check.no_file_check;
        options
    }
}

impl ModelFlags {
    /// The library's options for these flags.
    pub fn options(&self) -> Options {
        self.tuning.options(self.backend)
    }

    /// Opens the bundle in this folder.
    pub fn open(&self, bundle: &Path) -> Result<Model> {
        let mut model = Model::open(bundle, &self.options())?;
        if self.permutation_averaging && model.config().d3pack.decision.prompt_layout.is_some() {
            let name = &model.config().model_name;
            return Err(Error::input(format!(
                "{name} lists the options in a header, so they cannot be reversed"
            ))
            .with_hint("leave out `--permutation-averaging`"));
        }
        self.pictures.max_pixels.into_iter().for_each(|pixels| model.set_max_pixels(pixels as usize));
        model.set_permutation_averaging(self.permutation_averaging);
        model.set_confidence(match self.confidence {
            ConfidenceFlag::Entropy => Confidence::Entropy,
            ConfidenceFlag::Router => Confidence::Router,
        });
        Ok(model)
    }
}
