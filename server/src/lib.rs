//! Upstream's HTTP interface, or the published standard, over one model.

mod access_log;
mod connections;
mod description;
mod key;
mod origin;
mod refusal;
mod routes;
mod settings;
mod standard;
#[cfg(test)]
mod tests;
mod upstream;
mod values;

use std::net::{IpAddr, TcpListener};
use std::time::Duration;
use std::{io, process};

use d3pack_base::{Error, Progress, Result};
use d3pack_runtime::Model;
use d3pack_terminal::{self as terminal, INTERRUPTED, Terminal};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

pub use self::access_log::AccessLog;
use self::description::Description;
pub use self::key::Key;
pub use self::settings::{Schema, Settings};

/// Prints its address, and answers requests until a signal stops it.
pub fn serve(model: Model, listener: TcpListener, settings: Settings, terminal: &Terminal) -> Result<()> {
    let address = listener.local_addr().map_err(cannot_start)?;
    if let Some(warning) = exposure_warning(address.ip(), settings.key.is_some()) {
        terminal.warn(&warning);
    }
    let name = model.config().model_name.clone();
    let timeout = settings.timeout;
    let description = Description::of(&model, &settings);
    let router = routes::router(routes::answerer(model, settings.schema), description, settings);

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
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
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
