//! Byte-pair encoding, inside the `tokenizers` crate's pipeline.
//!
//! That crate's own model copies Qwen's vocabulary and merges several times as it is built, and looks up three tokens
//! for each merge, which takes a second. This one keeps both as text, and looks up only what a word needs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use tokenizers::models::bpe::BpeTrainer;
use tokenizers::{Model, Result, Token};

use crate::lexicon::{Lexicon, Listing};

#[derive(Clone, Debug, PartialEq)]
pub struct Bpe {
    ids: Lexicon,
    /// Of the merges.
    ranks: Lexicon,
    /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    takes_whole_words: bool,
}

/// A token of a word, linked to its neighbours. One that was merged into the token before it has no span.
#[derive(Clone, Copy)]
struct Symbol {
    span: Option<(usize, usize)>,
    previous: usize,
    next: usize,
}

impl Bpe {
    pub(crate) fn new(tokens: Listing, merges: Listing, takes_whole_words: bool) -> Self {
        let (ids, ranks) = rayon::join(|| Lexicon::new(tokens), || Lexicon::new(merges));
        Self { ids, ranks, takes_whole_words }
    }

    /// Stock loaders refuse a merge of unknown tokens, or into one, so no bundle may be given such a file.
    pub(crate) fn check_merges(&self) -> Result<()> {
        let unknown = |((joined, split), rank): ((&str, _), _)| {
            let (first, second) = joined.split_at(split);
            Some((rank, [first, second, joined].into_iter().find_map(|token| self.merged_id(token).err())?))
        };
        let faults = Vec::from_iter(self.ranks.iter()).into_par_iter().filter_map(unknown);
        faults.min_by_key(|(rank, _)| *rank).map_or(Ok(()), |(_, fault)| Err(fault))
    }

    fn merged_id(&self, token: &str) -> Result<u32> {
        self.token_to_id(token)
            .ok_or_else(|| format!("a merge needs {token:?}, which is not in the vocabulary").into())
    }

    /// The best merge comes first, and the leftmost of equals.
    fn merge(&self, word: &str, symbols: &mut [Symbol]) {
        let candidate = |symbols: &[Symbol], at: usize| {
            let first = symbols.get(at)?;
            let (start, middle) = first.span?;
            let (_, end) = symbols.get(first.next)?.span?;
            let rank = self.ranks.get((&word[start..end], middle - start))?;
            Some(Reverse((rank, at, (start, end))))
        };
        let mut queue: BinaryHeap<_> = (0..symbols.len()).filter_map(|at| candidate(symbols, at)).collect();
        while let Some(Reverse((_, at, span))) = queue.pop() {
            // An earlier merge may have taken one of the two.
            if candidate(symbols, at).is_none_or(|Reverse((.., now))| now != span) {
                continue;
            }
            let first = symbols[at];
            let second = symbols[symbols[at].next];
            symbols[first.next].span = None;
            symbols[at] = Symbol { span: Some(span), next: second.next, ..first };
            symbols.get_mut(second.next).into_iter().for_each(|after| after.previous = at);
            queue.extend([first.previous, at].into_iter().filter_map(|at| candidate(symbols, at)));
        }
    }
}

impl Model for Bpe {
    type Trainer = BpeTrainer;

    fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        let token = |(start, end): (usize, usize)| {
            Ok(Token::new(self.merged_id(&word[start..end])?, word[start..end].into(), (start, end)))
        };
        if self.takes_whole_words && self.token_to_id(word).is_some() {
            return Ok(vec![token((0, word.len()))?]);
        }
        // A letter with no token is left out, as the crate's model does.
        let known = |letter: char| self.token_to_id(letter.encode_utf8(&mut [0; 4])).is_some();
        if !word.chars().all(known) {
            return self.tokenize(&word.replace(|letter| !known(letter), ""));
        }
        let symbol = |(at, (start, letter)): (usize, (usize, char))| Symbol {
            span: Some((start, start + letter.len_utf8())),
            previous: at.wrapping_sub(1),
            next: at + 1,
        };
        let mut symbols: Vec<_> = word.char_indices().enumerate().map(symbol).collect();
        self.merge(word, &mut symbols);
        symbols.into_iter().filter_map(|symbol| symbol.span).map(token).collect()
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        self.ids.get((token, 0))
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        self.ids.iter().find(|(_, known)| *known == id).map(|((token, _), _)| token.into())
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        self.ids.iter().map(|((token, _), id)| (token.into(), id)).collect()
    }

    fn get_vocab_size(&self) -> usize {
        self.ids.len()
    }

    fn save(&self, _: &Path, _: Option<&str>) -> Result<Vec<PathBuf>> {
        Err("d3pack copies a vocabulary's text, and never writes one from memory".into())
    }

    fn get_trainer(&self) -> BpeTrainer {
        BpeTrainer::default()
    }
}

#[cfg(test)]
mod tests {
    use d3pack_testkit::seeded::Random;
    use tokenizers::models::bpe::{BPE, Vocab};

    use super::*;

    /// Few letters and merges in no useful order, so that ties, overlaps and stale candidates are common.
    #[test]
    fn it_splits_words_as_the_crates_own_model_does() {
        for round in 0..300 {
            let mut random = Random::new("bpe", round);
            let mut tokens = ["a", "b", "é"].map(String::from).to_vec();
            let mut merges = Vec::new();
            for _ in 0..30 {
                let [first, second] = [0; 2].map(|_| tokens[random.below(tokens.len().min(9))].clone());
                tokens.push(format!("{first}{second}"));
                merges.insert(random.below(merges.len() + 1), (first, second));
            }
            let ids: Vocab = tokens.iter().cloned().zip(0..).collect();
            let mut listed = Listing::default();
            let mut pairs = Listing::default();
            tokens.iter().zip(0..).for_each(|(token, id)| listed.push_token(token, id));
            merges.iter().for_each(|(first, second)| pairs.push_pair(first, second));
            let ours = Bpe::new(listed, pairs, round % 2 == 0);
            let theirs =
                BPE::builder().vocab_and_merges(ids, merges).ignore_merges(round % 2 == 0).build().unwrap();
            for length in 1..40 {
                let word: String = (0..length).map(|_| &*tokens[random.below(3)]).collect();
                assert_eq!(ours.tokenize(&word).unwrap(), theirs.tokenize(&word).unwrap(), "{word}");
            }
        }
    }
}
