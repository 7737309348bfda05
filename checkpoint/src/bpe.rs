//! Byte-pair encoding, inside the `tokenizers` crate's pipeline.
//!
//! That crate's own model copies Qwen's vocabulary and merges several times as it is built, which was three quarters
//! of a host's start-up.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::path::{Path, PathBuf};

use ahash::AHashMap;
use rayon::prelude::*;
use tokenizers::models::bpe::{BpeTrainer, Vocab};
use tokenizers::{Model, Result, Token};

#[derive(Clone, Debug, PartialEq)]
pub struct Bpe {
    ids: Vocab,
    /// For two neighbours, their merge's rank and the token that it gives.
    merges: AHashMap<(u32, u32), (u32, u32)>,
    /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    takes_whole_words: bool,
}

/// A token of a word, linked to its neighbours. One that was merged into the token before it has no id.
#[derive(Clone, Copy)]
struct Symbol {
    id: Option<u32>,
    span: (usize, usize),
    previous: usize,
    next: usize,
}

impl Bpe {
    /// `merges` are in order of rank.
    pub(crate) fn new(ids: Vocab, merges: &[(&str, &str)], takes_whole_words: bool) -> Result<Self> {
        let id = |token: &str| {
            ids.get(token)
                .copied()
                .ok_or_else(|| format!("a merge needs {token:?}, which is not in the vocabulary"))
        };
        let merge = |joined: &mut String, (rank, &(first, second)): (usize, &(&str, &str))| {
            joined.clear();
            joined.extend([first, second]);
            Ok(((id(first)?, id(second)?), (rank as u32, id(joined)?)))
        };
        let merges: Vec<std::result::Result<_, String>> =
            merges.par_iter().enumerate().map_init(String::new, merge).collect();
        let mut ranked = AHashMap::with_capacity(merges.len());
        for merge in merges {
            ranked.extend([merge?]);
        }
        Ok(Self { ids, merges: ranked, takes_whole_words })
    }

    /// The best merge comes first, and the leftmost of equals.
    fn merge(&self, symbols: &mut [Symbol]) {
        let candidate = |symbols: &[Symbol], at: usize| {
            let first = symbols.get(at)?;
            let &(rank, id) = self.merges.get(&(first.id?, symbols.get(first.next)?.id?))?;
            Some(Reverse((rank, at, id)))
        };
        let mut queue: BinaryHeap<_> = (0..symbols.len()).filter_map(|at| candidate(symbols, at)).collect();
        while let Some(Reverse((_, at, id))) = queue.pop() {
            // An earlier merge may have taken one of the two.
            if candidate(symbols, at).is_none_or(|Reverse((.., now))| now != id) {
                continue;
            }
            let (first, second) = (symbols[at], symbols[symbols[at].next]);
            symbols[first.next].id = None;
            symbols[at] =
                Symbol { id: Some(id), span: (first.span.0, second.span.1), next: second.next, ..first };
            symbols.get_mut(second.next).into_iter().for_each(|after| after.previous = at);
            queue.extend([first.previous, at].into_iter().filter_map(|at| candidate(symbols, at)));
        }
    }
}

impl Model for Bpe {
    type Trainer = BpeTrainer;

    fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        let token = |id, (start, end): (usize, usize)| Token::new(id, word[start..end].into(), (start, end));
        if let Some(id) = self.takes_whole_words.then(|| self.token_to_id(word)).flatten() {
            return Ok(vec![token(id, (0, word.len()))]);
        }
        let spans = word.char_indices().map(|(start, letter)| (start, start + letter.len_utf8()));
        let known =
            spans.filter_map(|span| Some((self.token_to_id(&word[span.0..span.1])?, span))).enumerate();
        let symbol = |(at, (id, span)): (usize, _)| Symbol {
            id: Some(id),
            span,
            previous: at.wrapping_sub(1),
            next: at + 1,
        };
        let mut symbols: Vec<_> = known.map(symbol).collect();
        self.merge(&mut symbols);
        Ok(symbols.into_iter().filter_map(|symbol| Some(token(symbol.id?, symbol.span))).collect())
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        self.ids.get(token).copied()
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        self.ids.iter().find(|(_, known)| **known == id).map(|(token, _)| token.clone())
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        self.ids.clone().into_iter().collect()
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
    use tokenizers::models::bpe::BPE;

    use super::*;

    /// Few letters and merges in no useful order, so that ties, overlaps and stale candidates are common.
    #[test]
    fn it_splits_words_as_the_crates_own_model_does() {
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        for round in 0..300 {
            let (mut tokens, mut merges) = (["a", "b", "é"].map(String::from).to_vec(), Vec::new());
            for _ in 0..30 {
                let [first, second] = [0; 2].map(|_| tokens[below(tokens.len().min(9))].clone());
                tokens.push(format!("{first}{second}"));
                merges.insert(below(merges.len() + 1), (first, second));
            }
            let ids: Vocab = tokens.iter().cloned().zip(0..).collect();
            let pairs: Vec<_> = merges.iter().map(|(first, second)| (&**first, &**second)).collect();
            let ours = Bpe::new(ids.clone(), &pairs, round % 2 == 0).unwrap();
            let theirs =
                BPE::builder().vocab_and_merges(ids, merges).ignore_merges(round % 2 == 0).build().unwrap();
            for length in 1..40 {
                let word: String = (0..length).map(|_| &*tokens[below(3)]).collect();
                assert_eq!(ours.tokenize(&word).unwrap(), theirs.tokenize(&word).unwrap(), "{word}");
            }
        }
    }
}
