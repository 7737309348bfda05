//! Data goes to standard output; progress, warnings and errors go to standard error.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, Table};
use d3pack_base::{Error, Progress, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// What a shell reports for a program ended by Ctrl-C.
pub const INTERRUPTED: i32 = 130;
/// What a shell reports for a program ended by SIGPIPE.
const READER_GONE: i32 = 141;

/// Where data goes, once [`reserve_output`] has run.
static OUTPUT: OnceLock<File> = OnceLock::new();

/// Keeps standard output for our data alone. Core ML prints its complaints there, even in the middle of a line, so
/// ours moves to a descriptor of its own, and whatever else is printed goes to standard error.
pub fn reserve_output() {
    // Without a standard output there is nothing to protect.
    if let Ok(own) = io::stdout().as_fd().try_clone_to_owned()
        && OUTPUT.set(own.into()).is_ok()
    {
        let _ = rustix::stdio::dup2_stdout(io::stderr());
    }
}

/// One lasting line per finished stage and, on a terminal, a live bar for the running one.
pub struct Terminal {
    quiet: bool,
    bar: Mutex<ProgressBar>,
}

impl Terminal {
    /// A quiet one prints nothing.
    pub fn new(quiet: bool) -> Self {
        Self { quiet, bar: Mutex::new(ProgressBar::hidden()) }
    }

    /// Something that the user should know, which does not stop the command.
    pub fn warn(&self, message: &str) {
        self.line(&format!("warning: {message}"));
    }

    fn bar(&self) -> MutexGuard<'_, ProgressBar> {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn line(&self, line: &str) {
        if !self.quiet {
            self.bar().suspend(|| write_error_stream(line));
        }
    }

    fn show_bar(&self, label: &str, total: u64, template: &str) {
        self.end();
        if self.quiet || !io::stderr().is_terminal() {
            return;
        }
        let style =
            ProgressStyle::with_template(template).expect("each template is valid").progress_chars("=> ");
        let bar = ProgressBar::new(total).with_style(style).with_message(printable(label));
        bar.enable_steady_tick(Duration::from_millis(120));
        *self.bar() = bar;
    }
}

impl Progress for Terminal {
    fn begin(&self, label: &str, total_bytes: u64) {
        let template = match total_bytes {
            0 => "{spinner:>12} {msg} {elapsed}",
            _ => "{msg:>12} [{bar:32}] {decimal_bytes} of {decimal_total_bytes}, {eta} left",
        };
        self.show_bar(label, total_bytes, template);
    }

    fn begin_counting(&self, label: &str, total: u64) {
        self.show_bar(label, total, "{msg:>12} [{bar:32}] {human_pos} of {human_len}, {eta} left");
    }

    fn advance(&self, bytes: u64) {
        self.bar().inc(bytes);
    }

    fn end(&self) {
        std::mem::replace(&mut *self.bar(), ProgressBar::hidden()).finish_and_clear();
    }

    fn status(&self, verb: &str, detail: &str) {
        self.line(&format!("{verb:>12} {detail}"));
    }

    fn caution(&self, message: &str) {
        self.warn(message);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.end();
    }
}

/// Names from files reach messages, and must not be able to drive the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

fn write_error_stream(line: &str) {
    // With standard error gone there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

fn write_output(line: &str) -> Result<()> {
    let line = format!("{line}\n");
    let written = match OUTPUT.get() {
        Some(mut own) => own.write_all(line.as_bytes()),
        None => io::stdout().write_all(line.as_bytes()),
    };
    match written {
        // As in `d3run ask ... | head -1`: the reader has what it wanted.
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => std::process::exit(READER_GONE),
        written => {
            written.map_err(|cause| Error::environment(format!("cannot write to standard output: {cause}")))
        }
    }
}

/// Prints text for people, and a newline.
pub fn print(text: &str) -> Result<()> {
    write_output(&printable(text))
}

/// Prints labelled lines for people, after a blank one. Each value stays on its line.
pub fn print_summary(lines: Vec<(&str, String)>) -> Result<()> {
    let line = |(label, value): &(&str, String)| format!("\n  {label:9} {}", value.replace('\n', "\\n"));
    if lines.is_empty() { Ok(()) } else { print(&lines.iter().map(line).collect::<String>()) }
}

/// Prints a value as one line of JSON.
pub fn print_json_line(value: &impl Serialize) -> Result<()> {
    write_output(&serde_json::to_string(value).expect("d3pack's output has only string keys"))
}

/// Rows of cells in aligned columns. Columns whose heading starts with `>` are right-aligned.
pub fn table(headings: &[&str], rows: &[Vec<String>]) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.iter().cloned());
    for (column, heading) in table.column_iter_mut().zip(headings) {
        let side = if heading.starts_with('>') { CellAlignment::Right } else { CellAlignment::Left };
        column.set_padding((0, 2)).set_cell_alignment(side);
    }
    table.trim_fmt()
}

/// Prints any error with its hint, and gives the exit status.
pub fn exit_code(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    write_error_stream(&format!("error: {error}"));
    if let Some(hint) = error.hint() {
        write_error_stream(&format!("\nhint: {hint}"));
    }
    ExitCode::from(error.kind().exit_status())
}
