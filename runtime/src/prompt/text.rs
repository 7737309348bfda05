//! A prompt's text, which tells d3pack's words from the user's.

use std::ops::Range;

/// Only the parts that d3pack wrote can hold a special token.
#[derive(Clone, Debug, Default)]
pub(crate) struct Text {
    string: String,
    /// The bytes that d3pack wrote, in order.
    wording: Vec<Range<usize>>,
}

impl Text {
    pub fn wording(wording: &str) -> Self {
        Self::default().then_wording(wording)
    }

    /// `wording` has the bytes of `string` that are d3pack's, in order.
    pub fn mixed(string: String, wording: Vec<Range<usize>>) -> Self {
        Self { string, wording }
    }

    pub fn users(string: String) -> Self {
        Self::mixed(string, Vec::new())
    }

    pub fn then_wording(mut self, wording: &str) -> Self {
        self.wording.push(self.len()..self.len() + wording.len());
        self.string.push_str(wording);
        self
    }

    pub fn then(mut self, other: &Self) -> Self {
        let offset = self.len();
        self.wording.extend(other.wording.iter().map(|range| offset + range.start..offset + range.end));
        self.string.push_str(&other.string);
        self
    }

    pub fn as_str(&self) -> &str {
        &self.string
    }

    pub fn len(&self) -> usize {
        self.string.len()
    }

    /// Whether d3pack wrote all of these bytes, but for white space at their ends, which a token may swallow.
    pub fn is_wording(&self, bytes: Range<usize>) -> bool {
        let piece = &self.string[bytes.clone()];
        let start = bytes.end - piece.trim_start().len();
        let end = start + piece.trim().len();
        let first = self.wording.partition_point(|range| range.end < end);
        self.wording.get(first).is_some_and(|range| range.start <= start)
    }
}
