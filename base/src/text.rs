//! Figures as people read them.

use std::fmt::Display;
use std::time::Duration;

/// A size in decimal units, such as `6.17 GB`.
pub fn size(bytes: u64) -> String {
    match bytes as f64 {
        b if b >= 999.5e6 => format!("{:.2} GB", b / 1e9),
        b if b >= 99.95e6 => format!("{:.0} MB", b / 1e6),
        b if b >= 999.5e3 => format!("{:.1} MB", b / 1e6),
        b if b >= 1e3 => format!("{:.0} kB", b / 1e3),
        _ => count(bytes as usize, "byte"),
    }
}

/// A duration such as `0.4s` or `2m 05s`.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds => format!("{}m {:02}s", seconds / 60, seconds % 60),
    }
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The items with `separator` between them.
pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The start of a hash, enough to tell two apart by eye.
pub fn short_hash(hash: &str) -> &str {
    hash.get(..12).unwrap_or(hash)
}

/// `word` as a POSIX shell reads it back, for commands that the user may paste.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@,+=".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_change_unit_where_they_would_round_up() {
        let shown = [1, 999, 1000, 999_600, 99_960_000, 999_600_000].map(size);
        assert_eq!(shown, ["1 byte", "999 bytes", "1 kB", "1.0 MB", "100 MB", "1.00 GB"]);
    }

    #[test]
    fn shell_words_stay_text() {
        assert_eq!(shell_word("dist/d3-mini"), "dist/d3-mini");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}
