//! `d3run serve`.

use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use d3pack_base::{Error, IoContext, Progress, Result, text};
use d3pack_packager::destination::Destinations;
use d3pack_registry::layout;
use d3pack_server::{AccessLog, Key, Schema, Settings};
use d3pack_terminal::Terminal;
use d3pack_terminal::flags::ModelFlags;
use d3pack_terminal::size::parse_size;

const STANDARD: &str = "systemone/0.2";

#[derive(Args)]
#[command(
    mut_arg("confidence", |flag| flag.default_value_if("schema", STANDARD, "router")),
    after_help = "With DECISION_API_KEY set, every route but /health needs `Authorization: Bearer KEY`.

Examples:
  d3run serve dist/d3-mini --preload
  d3run serve dist/d3-mini --schema systemone/0.2 --deadline 10 --access-log access.jsonl
  d3run serve dist/d3-mini --port 0   # prints the address that it took"
)]
pub struct Serve {
    /// The bundle's folder
    bundle: PathBuf,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// Speak the published standard, as its official client and the vLLM Semantic Router do; `--confidence` is then
    /// `router` [default: the interface of the server that ships with each model]
    #[arg(long, value_parser = [STANDARD])]
    schema: Option<String>,
    /// Run each graph once before serving, so that no request waits for a compilation
    #[arg(long)]
    preload: bool,
    /// How many requests may wait behind the running one; more get a 503, or under `--schema` a 529
    #[arg(long, value_name = "N", default_value_t = 32)]
    queue: u16,
    /// The largest request body; a larger one gets a 413. MB is 1,000 kB, and MiB 1,024 KiB. Under `--schema` the default
    /// is 32MiB, and it holds after decompression too
    #[arg(long, value_name = "SIZE", default_value = "48MiB", default_value_if("schema", STANDARD, "32MiB"), value_parser = parse_size)]
    max_body: u64,
    /// How long a connection may stay idle, take over a head or a body, or leave a reply unread
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
    /// Stop a request that has no answer this long after its body arrived, with a 504
    #[arg(long, value_name = "SECONDS", value_parser = parse_deadline, allow_negative_numbers = true)]
    deadline: Option<Duration>,
    /// Append a line of JSON for each request, with none of its content; `-` is standard error
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    access_log: Option<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
}

fn parse_deadline(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds above zero, such as 10 or 0.5")
}

impl Serve {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let key = Key::from_environment()?;
        // A log may also go to a pipe or a device, which holds nothing to spoil.
        let log =
            self.access_log.as_ref().filter(|log| log.as_os_str() != "-" && (log.is_file() || !log.exists()));
        Destinations::default().results(log).check()?;
        let mut model = self.model.open(&self.model.options().open_bundle(&self.bundle)?)?;
        model.warning().into_iter().for_each(|warning| terminal.warn(warning));
        let settings = self.settings(key)?;
        let listener = self.bind()?;
        if self.preload {
            let start = Instant::now();
            terminal.begin("Preloading", 0);
            model.preload()?;
            terminal.end();
            terminal.status("Preloaded", &format!("in {}", text::duration(start.elapsed())));
        }
        d3pack_server::serve(model, listener, settings, terminal)
    }

    fn settings(&self, key: Option<Key>) -> Result<Settings> {
        // An entry holds no date, so the day that the bundle was written here stands in for one.
        let config = self.bundle.join(layout::CONFIG);
        let released = config.metadata().and_then(|file| file.modified()).reading(&config)?;
        Ok(Settings {
            schema: if self.schema.is_some() { Schema::Standard { released } } else { Schema::Upstream },
            key,
            queue: self.queue.into(),
            body_bytes: self.max_body as usize,
            timeout: Duration::from_secs(self.timeout.into()),
            deadline: self.deadline,
            access_log: self.access_log.as_deref().map(AccessLog::open).transpose()?,
        })
    }

    fn bind(&self) -> Result<TcpListener> {
        TcpListener::bind((self.host.as_str(), self.port)).map_err(|cause| {
            let message = format!("cannot listen on `{}`, port {}: {cause}", self.host, self.port);
            match cause.kind() {
                io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied => {
                    Error::environment(message).with_hint("choose another `--port`, or 0 for any free one")
                }
                _ => Error::input(message)
                    .with_hint("give `--host` an address of this machine, without a port"),
            }
        })
    }
}
