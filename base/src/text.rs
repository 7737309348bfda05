//! Figures and words as text.

use std::fmt::Display;
use std::time::Duration;

/// A size in decimal units, such as `6.17 GB`. Cards are hashed and signed, so these digits must not change with
/// a crate's.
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

/// The first `most` items, and then a line that counts any others.
pub fn abridged(items: impl IntoIterator<Item = String>, most: usize) -> Vec<String> {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(most).collect();
    let others = items.count();
    shown.extend((others > 0).then(|| format!("and {others} more, which `--json` lists")));
    shown
}

/// The first `most` names in backticks, and a count of any others.
pub fn abridged_names(names: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown = join(names.by_ref().take(most).map(|name| format!("`{name}`")), ", ");
    match names.count() {
        0 => shown,
        others => format!("{shown} and {others} more"),
    }
}

/// A name's letters and digits in lower case, so that `Long Context` and `long_context` are the same.
pub fn folded(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether one letter added, dropped, changed or swapped with the next turns one word into the other.
pub fn is_one_slip_apart(first: &str, second: &str) -> bool {
    let shared = first.chars().zip(second.chars()).take_while(|(a, b)| a == b).count();
    let [first, second] = [first, second].map(|word| Vec::from_iter(word.chars().skip(shared)));
    match (&first[..], &second[..]) {
        ([a, b, rest @ ..], [c, d, other @ ..]) if (a, b) == (d, c) && rest == other => true,
        ([_, rest @ ..], [_, other @ ..]) if rest == other => true,
        ([_, rest @ ..], other) | (other, [_, rest @ ..]) if rest == other => true,
        _ => false,
    }
}

/// The start of a hash, enough to tell two apart by eye.
pub fn short_hash(hash: &str) -> &str {
    hash.get(..12).unwrap_or(hash)
}

/// `name` as that of a file, which cannot lead out of the folder that it is joined to.
pub fn file_name(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "-");
    Some(plain.trim_matches(['.', '-'])).filter(|name| !name.is_empty()).unwrap_or("bundle").into()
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

/// `text` with nothing left that Markdown or HTML would act on.
pub fn markdown(text: &str) -> String {
    let is_digit = |c: char| c.is_ascii_digit();
    let escape = |(at, c): (usize, char)| match c {
        _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') => " ".into(),
        '-' | ',' | '/' | '(' | ')' => c.to_string(),
        // A decimal point starts no list and no link, and figures should read well in the raw file.
        '.' if text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit) => c.to_string(),
        // Nor does an underscore inside a word start emphasis, or these marks before a space anything at all.
        '_' if text[..at].ends_with(char::is_alphanumeric)
            && text[at + 1..].starts_with(char::is_alphanumeric) =>
        {
            c.to_string()
        }
        ':' | ';' if text[at + 1..].starts_with(' ') => c.to_string(),
        _ if c.is_ascii_punctuation() => format!("&#{};", u32::from(c)),
        _ => c.to_string(),
    };
    text.char_indices().map(escape).collect()
}

/// A float as Python's `json.dumps` writes it.
pub fn python_float(value: f64) -> String {
    if !value.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    let scientific = shortest_scientific(value.abs());
    let (mantissa, exponent) = scientific.split_once('e').expect("`{:e}` writes an exponent");
    let exponent: i32 = exponent.parse().expect("`{:e}` writes an integer exponent");
    let sign = if value.is_sign_negative() { "-" } else { "" };
    let digits = mantissa.replace('.', "");
    let whole = exponent.max(0) as usize + 1;
    match exponent {
        -4..0 => format!("{sign}0.{}{digits}", "0".repeat((-exponent - 1) as usize)),
        0..16 if digits.len() <= whole => format!("{sign}{digits:0<whole$}.0"),
        0..16 => format!("{sign}{}.{}", &digits[..whole], &digits[whole..]),
        _ => format!("{sign}{mantissa}e{exponent:+03}"),
    }
}

/// Between two equally near shortest forms Rust takes the upper and Python the even one, as for 2^-25.
/// Rust's fixed precision does round to even, so that form is preferred when it reads back.
fn shortest_scientific(value: f64) -> String {
    let shortest = format!("{value:e}");
    let decimals = shortest.find('e').unwrap_or(0).saturating_sub(2);
    let even = format!("{value:.decimals$e}");
    if even.parse() == Ok(value) { even } else { shortest }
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
    fn only_marks_that_start_nothing_are_left_as_they_are() {
        assert_eq!(markdown("d3_E256: _a_ b__c"), "d3_E256: &#95;a&#95; b&#95;&#95;c");
        assert_eq!(markdown("1. www.é.com 0.05."), "1&#46; www&#46;é&#46;com 0.05&#46;");
    }

    #[test]
    fn a_slip_is_one_edit() {
        for slip in ["stat", "tate", "staet", "stste", "sttate", "xstate", "stäte"] {
            assert!(is_one_slip_apart(slip, "state") && is_one_slip_apart("state", slip), "{slip}");
        }
        for other in ["state", "status", "date", "taste", ""] {
            assert!(!is_one_slip_apart(other, "state"), "{other}");
        }
    }

    #[test]
    fn shell_words_stay_text() {
        assert_eq!(shell_word("dist/d3-mini"), "dist/d3-mini");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}
