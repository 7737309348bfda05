//! `d3run serve`: upstream's HTTP interface.

mod connections;
mod description;
mod key;
mod routes;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{io, process};

use clap::{Args, value_parser};
use d3pack_base::{Error, Progress, Result, text};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use self::description::Description;
use self::key::Key;
use self::routes::Limits;
use crate::flags::{ModelFlags, parse_size};
use crate::terminal::{self, Terminal};

/// What a shell reports for a program ended by Ctrl-C.
const INTERRUPTED: i32 = 130;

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
    /// The largest request body; a larger one gets a 413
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
        let listener = self.bind()?;
        if self.preload {
            let start = Instant::now();
            terminal.begin("Preloading", 0);
            model.preload()?;
            terminal.end();
            terminal.status("Preloaded", &format!("in {}", text::duration(start.elapsed())));
        }
        let address = listener.local_addr().map_err(cannot_start)?;
        if let Some(warning) = exposure_warning(address.ip(), key.is_some()) {
            terminal.warn(&warning);
        }
        let (name, description) =
            (model.config().model_name.clone(), Description::of(model.prompter(), key.is_some()));
        let timeout = Duration::from_secs(self.timeout.into());
        let limits = Limits { queue: self.queue.into(), body_bytes: self.max_body as usize, timeout };
        let router = routes::router(routes::answerer(model), description, key, limits);

        let runtime = runtime().map_err(cannot_start)?;
        let served = runtime.block_on(async {
            // Before the address is printed, since whoever reads it may signal at once.
            let stop = stop_signal(terminal).map_err(cannot_start)?;
            terminal.status("Serving", &format!("{name}; Ctrl-C stops"));
            terminal::print(&format!("http://{address}"))?;
            connections::serve(listener, router, timeout, stop).await.map_err(cannot_start)
        });
        // All that can still be running is a request whose client has gone.
        runtime.shutdown_background();
        served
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

/// One thread for all the connections, and one that lasts for the model.
fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .thread_stack_size(8 << 20)
        .build()
}

/// Resolves at the first SIGINT or SIGTERM. A second one ends the process.
fn stop_signal(terminal: &Terminal) -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        terminal.status("Stopping", "after the requests in flight; Ctrl-C again drops them");
        tokio::spawn(async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            process::exit(INTERRUPTED)
        });
    })
}

fn exposure_warning(address: IpAddr, has_key: bool) -> Option<String> {
    (!has_key && !address.to_canonical().is_loopback()).then(|| {
        format!("anyone who can reach {address} can use the model; set {} to ask for a key", key::VARIABLE)
    })
}

fn cannot_start(cause: io::Error) -> Error {
    Error::environment(format!("cannot start the server: {cause}"))
        .with_hint("check the limits that `ulimit -a` shows")
}
