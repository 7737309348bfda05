//! Loading a `tokenizer.json` in one pass, kept clear of the inputs on which the `tokenizers` crate panics.
//!
//! That crate's own reader copies the merges into a tree before it looks at them, which doubles a host's start-up.

use compact_str::CompactString;
use d3pack_base::{Error, Result, files};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{AddedToken, PostProcessorWrapper, PreTokenizerWrapper, TokenizerBuilder, TokenizerImpl};

use crate::bpe::Bpe;
use crate::lexicon::Listing;

pub type Tokenizer = TokenizerImpl<Bpe, NFC, PreTokenizerWrapper, PostProcessorWrapper, ByteLevel>;

/// The readers for any kind of normaliser or decoder unwrap their errors, and those for one kind do not.
#[derive(Deserialize)]
struct File {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    normalizer: Option<NFC>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    post_processor: Option<PostProcessorWrapper>,
    decoder: Option<ByteLevel>,
    model: Model,
}

#[derive(Deserialize)]
struct Model {
    #[serde(rename = "type")]
    _kind: Option<Kind>,
    #[serde(deserialize_with = "tokens")]
    vocab: Listing,
    #[serde(deserialize_with = "merges")]
    merges: Listing,
    dropout: Option<f32>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    ignore_merges: Option<bool>,
}

#[derive(Deserialize)]
enum Kind {
    #[serde(rename = "BPE")]
    Bpe,
}

/// The byte-level BPE tokenizer in the file called `name`. It neither pads nor truncates, whatever the file says.
pub fn parse_tokenizer(bytes: &[u8], name: &str) -> Result<Tokenizer> {
    files::parse_json::<File>(bytes, name)?.build().map_err(|fault| {
        Error::input(format!("`{name}` cannot be used: {fault}"))
            .with_hint("restore the file from its origin")
    })
}

impl File {
    fn build(self) -> tokenizers::Result<Tokenizer> {
        let mut tokenizer = TokenizerBuilder::new()
            .with_model(self.model.build()?)
            .with_normalizer(self.normalizer)
            .with_pre_tokenizer(self.pre_tokenizer)
            .with_post_processor(self.post_processor)
            .with_decoder(self.decoder)
            .build()?;
        tokenizer.add_tokens(self.added_tokens)?;
        Ok(tokenizer)
    }
}

impl Model {
    /// Every byte has a token, so the settings for unknown ones play no part.
    fn build(self) -> tokenizers::Result<Bpe> {
        let has_text = |affix: Option<String>| affix.is_some_and(|text| !text.is_empty());
        let unusual = [
            ("continuing_subword_prefix", has_text(self.continuing_subword_prefix)),
            ("end_of_word_suffix", has_text(self.end_of_word_suffix)),
            ("dropout", self.dropout.is_some_and(|chance| chance != 0.0)),
        ];
        if let Some((setting, _)) = unusual.iter().find(|(_, is_set)| *is_set) {
            return Err(format!("it sets `{setting}`, which Qwen's tokenizer does not").into());
        }
        Ok(Bpe::new(self.vocab, self.merges, self.ignore_merges.unwrap_or(false)))
    }
}

fn tokens<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Listing, D::Error> {
    deserializer.deserialize_map(ListingVisitor("an object of tokens and their ids"))
}

fn merges<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Listing, D::Error> {
    deserializer.deserialize_seq(ListingVisitor("a list of merges"))
}

/// Reads either, and says which it expects.
struct ListingVisitor(&'static str);

impl<'de> Visitor<'de> for ListingVisitor {
    type Value = Listing;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.0)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut tokens: A) -> Result<Listing, A::Error> {
        let mut listing = Listing::default();
        while let Some((token, id)) = tokens.next_entry::<CompactString, _>()? {
            listing.push_token(&token, id);
        }
        Ok(listing)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut merges: A) -> Result<Listing, A::Error> {
        let mut listing = Listing::default();
        while merges.next_element_seed(Merge(&mut listing))?.is_some() {}
        Ok(listing)
    }
}

/// Adds one merge, in either spelling.
struct Merge<'a>(&'a mut Listing);

impl<'de> DeserializeSeed<'de> for Merge<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Merge<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a merge, which is a pair of tokens")
    }

    fn visit_str<E: de::Error>(self, line: &str) -> Result<(), E> {
        match line.split_once(' ') {
            _ if line.starts_with("#version") => {}
            Some((first, second)) if !second.contains(' ') => self.0.push_pair(first, second),
            _ => return Err(E::invalid_value(de::Unexpected::Str(line), &self)),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<(), A::Error> {
        let [first, second] = <[CompactString; 2]>::deserialize(de::value::SeqAccessDeserializer::new(pair))?;
        self.0.push_pair(&first, &second);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn file() -> Value {
        json!({
            "normalizer": {"type": "NFC"},
            "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false},
            "model": {
                "type": "BPE", "continuing_subword_prefix": "",
                "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]],
            },
        })
    }

    fn changed(pointer: &str, value: Value) -> Result<Tokenizer> {
        let mut file = file();
        *file.pointer_mut(pointer).unwrap() = value;
        parse_tokenizer(file.to_string().as_bytes(), "tokenizer.json")
    }

    #[test]
    fn merges_are_read_in_both_spellings() {
        for merges in [json!([["a", "b"]]), json!(["#version: 0.2", "a b"])] {
            let tokenizer = changed("/model/merges", merges).unwrap();
            assert_eq!(tokenizer.encode("aba", false).unwrap().get_ids(), [2, 0]);
        }
    }

    #[test]
    fn a_merge_into_an_unknown_token_is_named_by_the_check_and_when_a_word_needs_it() {
        let tokenizer = changed("/model/merges", json!(["a b", "ab a"])).unwrap();
        for refusal in
            [tokenizer.get_model().check_merges().unwrap_err(), tokenizer.encode("aba", false).unwrap_err()]
        {
            assert!(refusal.to_string().contains(r#""aba""#), "{refusal}");
        }
    }

    #[test]
    fn what_the_crate_panics_on_is_refused() {
        for (pointer, value, cause) in [
            ("/model/continuing_subword_prefix", json!("##"), "continuing_subword_prefix"),
            ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": 1}), "Precompiled"),
        ] {
            let refusal = changed(pointer, value).unwrap_err();
            assert!(refusal.to_string().contains(cause) && refusal.hint().is_some(), "{refusal}");
        }
        for broken in [r#""trim_offsets" false"#, r#""trim_offsets":1e999"#] {
            let text = file().to_string().replace(r#""trim_offsets":false"#, broken);
            assert!(parse_tokenizer(text.as_bytes(), "tokenizer.json").is_err());
        }
    }
}
