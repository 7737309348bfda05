//! Tokenising, such that what a user wrote is never taken for a special token.

use std::ops::Range;

use d3pack_checkpoint::Tokenizer;
use tokenizers::normalizers::NFC;
use tokenizers::{AddedVocabulary, OffsetReferential, OffsetType, Result};

use super::text::Text;

/// The tokenizer takes some 500 bytes for each token, so a text that may be far too long is tried in such pieces.
const SAMPLE_BYTES: usize = 16 << 10;

pub(super) struct Token {
    pub id: u32,
    pub bytes: Range<usize>,
}

pub(super) struct Encoder {
    /// It reads a special token's spelling as ordinary characters.
    tokenizer: Tokenizer,
    /// This finds them.
    added: AddedVocabulary,
    /// Whether all of a text counts as d3pack's wording.
    pub trusts_text: bool,
}

impl Encoder {
    pub fn new(mut tokenizer: Tokenizer) -> Self {
        let added = tokenizer.get_added_vocabulary().clone();
        tokenizer.set_encode_special_tokens(true);
        Self { tokenizer, added, trusts_text: false }
    }

    pub fn added_tokens(&self) -> impl Iterator<Item = &String> {
        self.added.get_vocab().keys()
    }

    /// The tokenizer itself cuts a text at each special token, so one in which the user spells none has its ids.
    pub fn encode(&self, text: &Text) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        let mut done = 0;
        for special in self.special_tokens(text.as_str()) {
            if self.trusts_text || text.is_wording(special.bytes.clone()) {
                self.encode_plain(text.as_str(), done..special.bytes.start, &mut tokens)?;
                done = special.bytes.end;
                tokens.push(special);
            }
        }
        self.encode_plain(text.as_str(), done..text.len(), &mut tokens)?;
        Ok(tokens)
    }

    /// About how many tokens `text` has, as soon as its start alone has more than `most`.
    pub fn estimate_beyond(&self, text: &str, most: usize) -> Result<Option<Estimate>> {
        let mut tokens = 0;
        let mut bytes_read = 0;
        while bytes_read < text.len() {
            let end = text.floor_char_boundary(bytes_read + SAMPLE_BYTES);
            tokens += self.tokenizer.encode_fast(&text[bytes_read..end], false)?.len();
            bytes_read = end;
            if tokens > most {
                return Ok(Some(Estimate { tokens: tokens * text.len() / bytes_read, bytes_read }));
            }
        }
        Ok(None)
    }

    fn special_tokens(&self, text: &str) -> Vec<Token> {
        let is_special =
            |id| self.added.get_added_tokens_decoder().get(&id).is_some_and(|token| token.special);
        let pieces = self.added.extract_and_normalize(None::<&NFC>, text);
        let splits = pieces.get_splits(OffsetReferential::Original, OffsetType::Byte);
        let added = splits.into_iter().filter_map(|(_, (start, end), tokens)| {
            Some(Token { id: tokens.as_ref()?.first()?.id, bytes: start..end })
        });
        added.filter(|token| is_special(token.id)).collect()
    }

    fn encode_plain(&self, text: &str, bytes: Range<usize>, tokens: &mut Vec<Token>) -> Result<()> {
        let offset = bytes.start;
        let encoding = self.tokenizer.encode(&text[bytes], false)?;
        let places = encoding.get_offsets().iter().map(|(start, end)| offset + start..offset + end);
        tokens.extend(encoding.get_ids().iter().zip(places).map(|(&id, bytes)| Token { id, bytes }));
        Ok(())
    }
}

/// The length of a text of which only the start was tokenised.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub tokens: usize,
    pub bytes_read: usize,
}
