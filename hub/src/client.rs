//! The official `huggingface_hub` client, in a Python process that runs `python/d3pack_upload.py`.

use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use d3pack_base::{Error, IoContext, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::http::Http;
use crate::meter::Meter;
use crate::retry::LONGEST_WAIT;
use crate::setback::Setback;
use crate::settings::Settings;

const SCRIPT: &str =
    concat!("import sys; sys.path.append(sys.argv[1])\n", include_str!("../../python/d3pack_upload.py"));

/// A Python that can import the pinned client.
pub struct Python {
    /// What starts it.
    pub program: PathBuf,
    /// The folder that holds `huggingface_hub` and what that needs.
    pub packages: PathBuf,
}

/// The running process. It ends as soon as its input closes, as it does however d3pack ends.
pub(crate) struct Client {
    process: Child,
    events: BufReader<ChildStdout>,
    /// Python's standard error, of which users see at most a line.
    log: File,
    packages: PathBuf,
    /// False while a call goes on that nobody waits for.
    pub is_idle: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event<T> {
    /// The offset reached in the file that is being uploaded.
    Read(u64),
    /// A reply after which the client may sleep, and try again.
    Delayed(Setback),
    Done(T),
    Failed(Setback),
}

impl Client {
    pub fn start(Python { program, packages }: Python, settings: &Settings, http: &Http) -> Result<Self> {
        let temporary = env::temp_dir();
        let log = tempfile::tempfile().writing(&temporary)?;
        let script_settings = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "retries": settings.retries,
            "stall_seconds": http.stall_timeout.as_secs_f64(),
        });
        let mut command = Command::new(&program);
        command
            .args(["-I", "-S", "-X", "utf8", "-c", SCRIPT])
            .arg(&packages)
            .arg(script_settings.to_string());
        share_settings(&mut command, http);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone().writing(&temporary)?);
        // Ctrl-C is for d3pack alone, which would otherwise see the client die first and call that an error.
        let mut process = command.process_group(0).spawn().map_err(|cause| {
            Error::environment(format!("cannot run `{}`, d3pack's Python: {cause}", program.display()))
                .with_hint("restore that Python, or install d3pack again")
        })?;
        let events = BufReader::new(process.stdout.take().expect("its output is piped"));
        Ok(Self { process, events, log, packages, is_idle: true })
    }

    /// Calls one of the script's functions.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        name: &str,
        arguments: &Value,
        meter: &Meter,
    ) -> Result<Result<T, Setback>> {
        // A process that has died shows as the end of its events.
        writeln!(self.process.stdin.as_ref().expect("its input is piped"), "{}", json!([name, arguments]))
            .ok();
        loop {
            let line = (&mut self.events).lines().next().and_then(io::Result::ok);
            let event =
                line.and_then(|line| serde_json::from_str(&line).ok()).ok_or_else(|| self.broken())?;
            self.is_idle = matches!(event, Event::Done(_) | Event::Failed(_));
            match event {
                Event::Read(offset) => meter.reach(offset)?,
                Event::Delayed(setback) => match setback.requested_wait() {
                    Some(wait) if wait > LONGEST_WAIT => return Ok(Err(setback)),
                    Some(wait) => meter.waiter.announce_server(wait, "the Hub asks for that"),
                    None => {}
                },
                Event::Done(value) => return Ok(Ok(value)),
                Event::Failed(setback) => return Ok(Err(setback)),
            }
        }
    }

    fn broken(&mut self) -> Error {
        let log = self.log.rewind().and_then(|()| io::read_to_string(&self.log)).unwrap_or_default();
        let cause = log.lines().last().unwrap_or("it gave no usable answer");
        Error::environment(format!("cannot use `huggingface_hub` in `{}`: {cause}", self.packages.display()))
            .with_hint("unset D3PACK_PYTHON_ENV if it is set; otherwise run `d3pack cache clear python`")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// Has the client read the environment as [`Settings`] did.
fn share_settings(command: &mut Command, http: &Http) {
    let empty = env::vars_os().filter(|(_, value)| value.is_empty()).map(|(name, _)| name);
    // The client would fail on a fraction of a second, withhold the token, go offline or go to another Hub.
    let misread = [
        "HF_HUB_DOWNLOAD_TIMEOUT",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
        "TRANSFORMERS_OFFLINE",
        "HUGGINGFACE_CO_STAGING",
    ];
    for name in empty.chain(misread.map(Into::into)) {
        command.env_remove(name);
    }
    command.env("HF_ENDPOINT", http.url([]).as_str());
    command.env("HF_HUB_DISABLE_TELEMETRY", "1").env("HF_HUB_DISABLE_PROGRESS_BARS", "1");
    if http.is_local() {
        command.env("no_proxy", "*").env("NO_PROXY", "*");
    }
}
