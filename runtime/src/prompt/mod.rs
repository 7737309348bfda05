//! Turns a prompt's text into token ids.

mod encoder;
pub(crate) mod oversize;
pub(crate) mod prepare;
pub(crate) mod scene;
pub(crate) mod text;
pub(crate) mod tokens;
pub(crate) mod wording;

use std::path::Path;

use d3pack_base::{Error, Fault, Result, files};
use d3pack_checkpoint::{Tokenizer, parse_tokenizer};
use d3pack_registry::text_graph::MAX_BUCKET;
use d3pack_registry::{BundleConfig, layout};

use self::encoder::{Encoder, Estimate, Token};
use self::text::Text;
use crate::limits::buckets_serving;
use crate::media::{self, Visual};
use crate::prompt::wording::{OwnText, StateText};

/// A text of up to this size, about the largest bucket's worth of prose, is always counted exactly.
const ALWAYS_COUNTED_BYTES: usize = 128 << 10;

const REBUILD_HINT: &str = "convert or download the bundle again";

/// Builds and tokenises prompts. It needs no weights, and threads may share it.
pub struct Prompter {
    config: BundleConfig,
    encoder: Encoder,
}

impl Prompter {
    pub(crate) fn new(config: BundleConfig, tokenizer: Tokenizer) -> Self {
        Self { config, encoder: Encoder::new(tokenizer) }
    }

    /// The model's shapes, buckets and special tokens.
    pub fn config(&self) -> &BundleConfig {
        &self.config
    }

    /// As [`crate::Model::set_max_pixels`].
    pub fn set_max_pixels(&mut self, pixels: usize) {
        let image = &mut self.config.image;
        image.max_pixels = image.max_pixels.min(pixels);
    }

    /// Refuses from now on what `bundle` has no room for; without one, nothing for its size.
    pub(crate) fn keep_to(&mut self, bundle: Option<&BundleConfig>) {
        let config = &mut self.config;
        config.text_buckets = bundle.map(|bundle| bundle.text_buckets.clone()).unwrap_or_default();
        config.vision_buckets = bundle.map(|bundle| bundle.vision_buckets.clone()).unwrap_or_default();
        config.d3pack.decision.max_input_tokens =
            bundle.and_then(|bundle| bundle.d3pack.decision.max_input_tokens);
    }

    /// Whether requests are d3pack's own from now on, so that a special token in them is meant as one.
    pub(crate) fn trust_text(&mut self, on: bool) {
        self.encoder.trusts_text = on;
    }

    /// The most tokens that one question may take without `long_context`: the model's own cap or the
    /// largest bucket.
    pub fn max_input_tokens(&self) -> Option<usize> {
        self.token_limit(false)
    }

    pub(crate) fn token_limit(&self, long_context: bool) -> Option<usize> {
        let cap = self.config.d3pack.decision.token_cap(long_context);
        cap.into_iter().chain(self.config.text_buckets.last().copied()).min()
    }

    /// The state block, and the tokens after it that start every question block. Media is not expanded.
    ///
    /// A prompt is cut between a blank line and `Question:`. The split pattern ends a piece at any line break
    /// before a letter, and NFC joins nothing to a line break, so the halves give the ids of the whole.
    pub(crate) fn encode_state(&self, state: &StateText) -> Result<(Vec<u32>, Vec<u32>)> {
        if self.encoder.added_tokens().any(|token| token.contains("\nQ")) {
            return Err(unusable("an added token could join the state to a question"));
        }
        let tokens = self.encode(&state.text)?;
        let inside = tokens.iter().take_while(|token| token.bytes.end <= state.end).count();
        Ok((ids(&tokens[..inside]), ids(&tokens[inside..])))
    }

    /// The ids, with media not expanded, and for each token that is read, how many are left from it on.
    pub(crate) fn encode_own(&self, own: &OwnText) -> Result<(Vec<u32>, Vec<usize>)> {
        let tokens = self.encode(&own.text)?;
        let from_end = |&byte: &usize| {
            let after = tokens.iter().rev().position(|token| token.bytes.start <= byte);
            after.map(|after| after + 1).ok_or_else(|| unusable("it drops text"))
        };
        Ok((ids(&tokens), own.reads.iter().map(from_end).collect::<Result<_>>()?))
    }

    fn encode(&self, text: &Text) -> Result<Vec<Token>> {
        let tokens = self.encoder.encode(text).map_err(|cause| unusable(cause.to_string()))?;
        let rows = self.config.vocab_size;
        match tokens.iter().find(|token| token.id as usize >= rows) {
            Some(Token { id, .. }) => Err(unusable(format!("token {id} is beyond the model's {rows} rows"))),
            None => Ok(tokens),
        }
    }

    /// The length of a long text whose start shows that it is far too long, so that the rest need not be read.
    pub(crate) fn estimate_if_hopeless(&self, text: &Text, long_context: bool) -> Result<Option<Estimate>> {
        let Some(limit) = self.token_limit(long_context).filter(|_| text.len() > ALWAYS_COUNTED_BYTES) else {
            return Ok(None);
        };
        // Twice the limit is more than cutting the text into samples could add.
        self.encoder.estimate_beyond(text.as_str(), 2 * limit).map_err(|cause| unusable(cause.to_string()))
    }

    /// `ids` has one pad token for each image or frame pair, which is repeated here to its full count.
    pub(crate) fn expand(&self, ids: &[u32], visuals: &[Visual]) -> Result<Vec<u32>> {
        let mut grids = media::grids(visuals, &self.config).peekable();
        let mut expanded = Vec::with_capacity(ids.len());
        for &id in ids {
            let count = grids.next_if(|(pad, _)| *pad == id).map_or(1, |(_, grid)| grid.tokens());
            expanded.extend(std::iter::repeat_n(id, count));
        }
        if grids.next().is_some() {
            return Err(unusable(format!("its special tokens are not those of {}", layout::CONFIG)));
        }
        Ok(expanded)
    }

    /// Why a prompt of this length cannot run, if it cannot.
    pub(crate) fn length_problem(&self, length: Length, long_context: bool) -> Option<(String, Fault)> {
        let (Length::Exact(tokens) | Length::About(tokens)) = length;
        let decision = &self.config.d3pack.decision;
        let buckets = &self.config.text_buckets;
        let largest = buckets.last().filter(|&&largest| tokens > largest);
        let fits_no_bundle = largest.is_some() && tokens > MAX_BUCKET;
        let (whose, limit, advice) =
            if let Some(cap) = decision.token_cap(long_context).filter(|&cap| tokens > cap) {
                let lifted = decision.token_cap(true).filter(|&lifted| tokens <= lifted && !fits_no_bundle);
                let advice = lifted.map(|lifted| format!(", or set `long_context` to lift that to {lifted}"));
                ("the model's limit", cap, advice.unwrap_or_default())
            } else {
                let advice = match fits_no_bundle {
                    true => format!(", as no bucket can have more than {MAX_BUCKET}"),
                    false => format!(", or convert with `--buckets {}`", buckets_serving(buckets, tokens)),
                };
                ("the bundle's largest bucket", *largest?, advice)
            };
        let message = format!("the prompt has {length} tokens, over {whose} of {limit}; shorten it{advice}");
        Some((message, Fault::PromptTooLong { tokens, limit }))
    }
}

/// A prompt's tokens.
#[derive(Clone, Copy, derive_more::Display)]
pub(crate) enum Length {
    Exact(usize),
    #[display("about {_0}")]
    About(usize),
}

fn ids(tokens: &[Token]) -> Vec<u32> {
    tokens.iter().map(|token| token.id).collect()
}

fn unusable(problem: impl Into<String>) -> Error {
    Error::input(problem).at(layout::TOKENIZER).with_hint(REBUILD_HINT)
}

/// Reads the effective tokenizer of the bundle in this folder.
pub(crate) fn read_tokenizer(bundle: &Path) -> Result<Tokenizer> {
    let path = bundle.join(layout::TOKENIZER);
    parse_tokenizer(&files::read(&path, files::MAX_JSON_BYTES)?, &path.display().to_string())
}
