//! `d3run bench`.

mod measure;
mod padding;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use d3pack_base::{Error, Progress, Result, text};
use d3pack_registry::BundleConfig;
use d3pack_runtime::{Backend, Graph, Options, Prompter};
use d3pack_terminal::check_flags::require_file_for;
use d3pack_terminal::flags::{EngineFlags, PictureFlag, SheetFlags};
use d3pack_terminal::{self as terminal, Terminal};
use serde::Serialize;

use self::measure::Measurement;
use self::padding::Padding;
use crate::arrivals::Arrivals;

#[derive(Args)]
pub struct Bench {
    /// The bundle's folder
    bundle: PathBuf,
    /// Also report the padding that these requests need, and buckets that would cut it
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
    #[command(flatten)]
    questions: SheetFlags,
    #[command(flatten)]
    pictures: PictureFlag,
    /// The backends to measure
    #[arg(long, value_enum, value_delimiter = ',', default_value = "auto")]
    backend: Vec<Backend>,
    /// Measure prompts of these lengths [default: every text and vision bucket]
    #[arg(long, value_delimiter = ',', value_name = "N,...")]
    tokens: Vec<NonZeroUsize>,
    /// Timed runs after the first; 0 measures nothing, for the padding report alone
    #[arg(long, value_name = "N", default_value_t = 3)]
    runs: usize,
    #[command(flatten)]
    engine: EngineFlags,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// One thing to measure.
struct Target {
    options: Options,
    input: Graph,
    /// The smallest graph that holds the input.
    bucket: Graph,
}

#[derive(Serialize)]
struct Report {
    model: String,
    runs: usize,
    measurements: Vec<Row>,
    padding: Option<Padding>,
}

#[derive(Serialize)]
struct Row {
    backend: Backend,
    size: usize,
    unit: &'static str,
    graph: String,
    #[serde(flatten)]
    measured: Measurement,
    /// The entry's figure for running this graph alone, with all its parts, under Core ML.
    estimated_bytes: Option<u64>,
}

impl Bench {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let options = self.pictures.apply(self.engine.options(Backend::Auto));
        let bundle = options.open_bundle(&self.bundle)?;
        let config = bundle.config();
        let targets = self.targets(config)?;
        if let Some(target) = measure::assigned_case().and_then(|index| targets.get(index)) {
            return terminal::print_json_line(&measure::here(
                &self.bundle,
                &target.options,
                target.input,
                self.runs,
            ));
        }
        if self.runs == 0 && self.requests.is_none() {
            return Err(
                Error::input("with `--runs 0` there is nothing to report").with_hint("add `--requests FILE`")
            );
        }
        require_file_for(&self.questions, self.requests.is_some(), "`--requests FILE`")?;
        let padding = self.requests.as_ref().map(|path| {
            let items = Arrivals::open(path, self.questions.read()?)?;
            Padding::of(items, config, &Prompter::of_bundle(&bundle, &options)?, terminal)
        });
        let mut report = Report {
            model: config.model_name.clone(),
            runs: self.runs,
            measurements: Vec::new(),
            padding: padding.transpose()?,
        };
        for (index, Target { options, input, bucket }) in targets.into_iter().enumerate() {
            let backend = options.backend;
            let size = input.size();
            let graph = bucket.to_string();
            let unit = if matches!(input, Graph::Text(_)) { "tokens" } else { "patches" };
            let label = format!("{size} {unit} on {backend}");
            terminal.begin(&label, 0);
            let measured = measure::in_child(index).map_err(|error| error.at(&label))?;
            terminal.end();
            terminal.status("Measured", &format!("{label}: {}", latency(measured.median_seconds)));
            let estimated_bytes = bundle.entry().and_then(|entry| entry.memory.minimum_for(bucket));
            report.measurements.push(Row { backend, size, unit, graph, measured, estimated_bytes });
        }
        if self.json { terminal::print_json_line(&report) } else { terminal::print(&report.text()) }
    }

    fn targets(&self, config: &BundleConfig) -> Result<Vec<Target>> {
        let at_length = |tokens: usize| match config.text_buckets.iter().find(|&&bucket| bucket >= tokens) {
            Some(&bucket) => Ok((Graph::Text(tokens), Graph::Text(bucket))),
            None => Err(Error::input(format!(
                "{tokens} tokens fit none of the bundle's buckets ({})",
                text::join(&config.text_buckets, ", ")
            ))
            .with_hint("lower `--tokens`, or convert with a larger bucket")),
        };
        let sizes: Vec<_> = match (self.runs, &self.tokens[..]) {
            (0, _) => Vec::new(),
            (_, []) => config.whole_graphs().map(|graph| (graph, graph)).collect(),
            (_, lengths) => lengths.iter().map(|tokens| at_length(tokens.get())).collect::<Result<_>>()?,
        };
        let on = |backend| {
            sizes.iter().map(move |&(input, bucket)| Target {
                options: self.engine.options(backend),
                input,
                bucket,
            })
        };
        Ok(self.backend.iter().copied().flat_map(on).collect())
    }
}

impl Report {
    fn text(&self) -> String {
        let headings =
            ["backend", "input", "graph", ">first", ">median", ">fastest", ">peak memory", ">estimate"];
        let cells = |Row { backend, size, unit, graph, measured, estimated_bytes }: &Row| {
            vec![
                backend.to_string(),
                format!("{size} {unit}"),
                graph.clone(),
                latency(measured.first_seconds),
                latency(measured.median_seconds),
                latency(measured.fastest_seconds),
                text::size(measured.peak_resident_bytes),
                estimated_bytes.map_or("none".into(), text::size),
            ]
        };
        let rows: Vec<_> = self.measurements.iter().map(cells).collect();
        let timings = (!rows.is_empty()).then(|| {
            format!(
                "{}\n\n`first` includes loading; the next two are of {}. The estimate is the entry's, for Core ML.",
                terminal::table(&headings, &rows),
                text::count(self.runs, "warm run")
            )
        });
        text::join(timings.into_iter().chain(self.padding.as_ref().map(Padding::text)), "\n\n")
    }
}

fn latency(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.1} ms", seconds * 1e3) } else { format!("{seconds:.2} s") }
}
