//! The references by which a request's text names its `assets`.

use aho_corasick::{AhoCorasick, MatchKind};
use d3pack_base::{Error, Result};

use crate::limits::{MAX_IMAGES, MAX_REFERENCE_BYTES, MAX_TOTAL_REFERENCE_BYTES};
use crate::media;
use crate::prompt::text::Text;
use crate::request::json::{self, Json};

/// Finds references from left to right, the longest first, without overlap.
pub(crate) struct References(Option<AhoCorasick>);

/// What takes a reference's place.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Substitute {
    /// In the state: the image's number, counting on from this many.
    Number { after: usize },
    /// In a question: the image itself.
    Image,
}

impl References {
    pub fn new(references: &[&str]) -> Result<Self> {
        let refuse = |message: String| {
            Err(Error::input(message)
                .with_hint(r#"name each asset by a short reference, as in "assets": {"<logo>": "logo.png"}"#))
        };
        for reference in references {
            let bytes = reference.len();
            if bytes > MAX_REFERENCE_BYTES {
                return refuse(format!(
                    "a reference in `assets` has {bytes} bytes, over the limit of {MAX_REFERENCE_BYTES}"
                ));
            }
            if reference.trim().is_empty() {
                return refuse("a reference in `assets` is blank".into());
            }
            if reference.contains(['\u{e000}', '\u{e001}', '\u{e002}']) {
                return refuse(format!(
                    "the reference {reference:?} holds one of the reserved U+E000 to U+E002"
                ));
            }
        }
        let bytes: usize = references.iter().map(|reference| reference.len()).sum();
        if bytes > MAX_TOTAL_REFERENCE_BYTES {
            return refuse(format!(
                "the references in `assets` have {bytes} bytes, over the limit of {MAX_TOTAL_REFERENCE_BYTES}"
            ));
        }
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(references);
        Ok(Self((!references.is_empty()).then(|| build().expect("64 KiB of patterns fit any automaton"))))
    }

    /// The value as a prompt shows it. Each use of a reference is replaced, and its index added to `uses`.
    /// That stops once `uses` is over [`MAX_IMAGES`], which the caller must refuse.
    pub fn show(&self, value: &Json, substitute: Substitute, uses: &mut Vec<usize>) -> Text {
        let Some(finder) = &self.0 else { return Text::users(value.text()) };
        let mut substituted = Vec::new();
        let mut replace = |text: &str, escape: fn(&str) -> String, shown: &mut String| {
            let mut done = 0;
            for found in finder.find_iter(text).take(MAX_IMAGES + 1 - uses.len()) {
                uses.push(found.pattern().as_usize());
                *shown += &escape(&text[done..found.start()]);
                let start = shown.len();
                *shown += &match substitute {
                    Substitute::Number { after } => format!("[image {}]", after + uses.len()),
                    Substitute::Image => media::image_markers(),
                };
                substituted.push(start..shown.len());
                done = found.end();
            }
            *shown += &escape(&text[done..]);
        };
        let mut shown = String::new();
        if let Json::String(text) = value {
            replace(text, str::to_owned, &mut shown);
        } else {
            shown = value.text_with(&mut |text, shown| {
                let is_one_image = substitute == Substitute::Image
                    && finder.find(text).is_some_and(|found| found.len() == text.len());
                let quote = if is_one_image { "" } else { "\"" };
                *shown += quote;
                replace(text, json::escaped, shown);
                *shown += quote;
            });
        }
        Text::mixed(shown, substituted)
    }
}
