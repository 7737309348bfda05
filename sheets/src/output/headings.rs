//! The headings that answers add, by which such a sheet is known again.

/// The last heading.
pub const ERROR: &str = "error";

/// Whether this is the last heading of those that answers add.
pub fn ends_answers(headings: &[&str], column: usize) -> bool {
    // A heading that the user had already gets a number.
    let plain =
        |column: usize| headings[column].trim_end_matches(|own: char| own.is_ascii_digit() || own == '_');
    column > 0
        && plain(column) == ERROR
        && ["_probability", "_tuned"].iter().any(|end| plain(column - 1).ends_with(end))
}
