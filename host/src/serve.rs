//! `d3run serve`.

use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use d3pack_base::{Error, Progress, Result, text};
use d3pack_server::{Key, Limits};
use d3pack_terminal::Terminal;
use d3pack_terminal::flags::ModelFlags;
use d3pack_terminal::size::parse_size;

#[derive(Args)]
#[command(
    after_help = "With DECISION_API_KEY set, every route but /health needs `Authorization: Bearer KEY`.

Examples:
  d3run serve dist/d3-mini --preload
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
    /// Run each graph once before serving, so that no request waits for a compilation
    #[arg(long)]
    preload: bool,
    /// How many requests may wait behind the running one; more get a 503
    #[arg(long, value_name = "N", default_value_t = 32)]
    queue: u16,
    /// The largest request body; a larger one gets a 413. MB is 1,000 kB, and MiB 1,024 KiB
    #[arg(long, value_name = "SIZE", default_value = "48MiB", value_parser = parse_size)]
    max_body: u64,
    /// How long a connection may stay idle, take over a head or a body, or leave a reply unread
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
    #[command(flatten)]
    model: ModelFlags,
}

impl Serve {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let key = Key::from_environment()?;
        let mut model = self.model.open(&self.bundle)?;
        model.warning().into_iter().for_each(|warning| terminal.warn(warning));
        let listener = self.bind()?;
        if self.preload {
            let start = Instant::now();
            terminal.begin("Preloading", 0);
            model.preload()?;
            terminal.end();
            terminal.status("Preloaded", &format!("in {}", text::duration(start.elapsed())));
        }
        let timeout = Duration::from_secs(self.timeout.into());
        let limits = Limits { queue: self.queue.into(), body_bytes: self.max_body as usize, timeout };
        d3pack_server::serve(model, listener, key, limits, terminal)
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
