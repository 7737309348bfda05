//! A report as one self-contained page, with no script and no external resource.

mod chart;
mod figures;
mod markup;
mod summary;

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use d3pack_base::{IoContext, Result};
use d3pack_packager::verify::Report;
use d3pack_registry::Entry;

pub use super::destination::check_destination;
use super::destination::folder_of;

/// Writes the page, whole or not at all. There is no entry when the bundle's cannot be read.
pub fn write(page: &Path, entry: Option<&Entry>, report: &Report) -> Result<()> {
    let mut file = tempfile::Builder::new()
        .prefix(".d3pack-report-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder_of(page))
        .writing(page)?;
    file.write_all(render(entry, report).as_bytes()).writing(page)?;
    file.persist(page).map(drop).map_err(|failure| failure.error).writing(page)
}

fn render(entry: Option<&Entry>, report: &Report) -> String {
    let name = markup::escape(if report.name.is_empty() { "Unreadable bundle" } else { &report.name });
    let sections = [
        summary::verdict(entry, report),
        summary::findings(report),
        summary::steps(report),
        figures::all(report),
        entry.map(summary::memory).unwrap_or_default(),
    ];
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{name}: d3pack report</title>\n<style>\n{}</style>\n<main>\n<h1>{name}</h1>\n{}</main>\n</html>\n",
        include_str!("page.css"),
        sections.concat()
    )
}
