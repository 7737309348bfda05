//! Pieces of HTML. Only [`escape`] and [`marked`] take plain text; the rest take markup.

use std::fmt::Display;

/// `text` as the content of an element or of a quoted attribute.
pub fn escape(text: impl Display) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", u32::from(c)),
        _ if c.is_control() => " ".into(),
        _ => c.to_string(),
    };
    text.to_string().chars().map(escape).collect()
}

/// A figure, which says so in words if it breaks its limit.
pub fn marked(figure: impl Display, is_over: bool) -> String {
    if is_over { format!("<b class=\"failed\">{} (over)</b>", escape(figure)) } else { escape(figure) }
}

pub fn section(title: &str, note: &str, body: &str) -> String {
    let note = if note.is_empty() { String::new() } else { format!("<p class=\"note\">{note}</p>\n") };
    format!("<h2>{title}</h2>\n{note}{body}\n")
}

pub fn folded(summary: &str, body: &str) -> String {
    format!("<details><summary>{summary}</summary>\n{body}</details>\n")
}

pub fn facts(pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let pairs = pairs.into_iter().map(|(name, value)| format!("<dt>{name}</dt><dd>{value}</dd>"));
    format!("<dl>{}</dl>\n", pairs.collect::<String>())
}

/// Columns whose heading starts with `>` are right-aligned.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let row = |tag: &str, cells: [String; N]| {
        let cells = cells.iter().zip(headings).map(|(cell, heading)| {
            let class = if heading.starts_with('>') { " class=\"number\"" } else { "" };
            format!("<{tag}{class}>{cell}</{tag}>")
        });
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let head = row("th", headings.map(|heading| heading.trim_start_matches('>').into()));
    let body: String = rows.into_iter().map(|cells| row("td", cells)).collect();
    format!("<div class=\"scroll\"><table>\n{head}{body}</table></div>\n")
}
