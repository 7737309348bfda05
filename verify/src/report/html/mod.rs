//! A report as one self-contained page, with no script and no external resource.

mod chart;
mod figures;
mod markup;
mod summary;

use d3pack_registry::format::Entry;

use crate::report::Report;

/// The page. There is no entry when the bundle's cannot be read.
pub fn render(entry: Option<&Entry>, report: &Report) -> String {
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
