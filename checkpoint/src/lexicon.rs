//! Numbered tokens, or pairs of tokens, in little memory.
//!
//! A host's start-up is mostly the first touch of each page. For Qwen's tokenizer, maps of strings touch four times
//! as many as these do.

use hashbrown::HashTable;

/// A token or a pair as one text, and the byte at which a pair's second token starts. For a lone token that is 0.
pub type Key<'a> = (&'a str, usize);

/// Entries in the order of their file, which is too small for an offset to pass 32 bits.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    text: String,
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    end: u32,
    split: u32,
    number: u32,
}

impl Listing {
    pub fn push_token(&mut self, token: &str, id: u32) {
        self.push("", token, id);
    }

    /// Its number is its rank.
    pub fn push_pair(&mut self, first: &str, second: &str) {
        self.push(first, second, self.entries.len() as u32);
    }

    fn push(&mut self, first: &str, second: &str, number: u32) {
        self.text.extend([first, second]);
        self.entries.push(Entry { end: self.text.len() as u32, split: first.len() as u32, number });
    }

    fn key(&self, at: u32) -> Key<'_> {
        let start = at.checked_sub(1).map_or(0, |before| self.entries[before as usize].end);
        let Entry { end, split, .. } = self.entries[at as usize];
        (&self.text[start as usize..end as usize], split as usize)
    }
}

/// A listing that can be searched. A key that it repeats has its last number.
#[derive(Clone, Debug)]
pub struct Lexicon {
    listing: Listing,
    places: HashTable<u32>,
    hasher: ahash::RandomState,
}

impl Lexicon {
    pub fn new(listing: Listing) -> Self {
        let mut places = HashTable::with_capacity(listing.entries.len());
        let hasher = ahash::RandomState::new();
        let hash = |at: &u32| hasher.hash_one(listing.key(*at));
        for at in 0..listing.entries.len() as u32 {
            places.entry(hash(&at), |other| listing.key(*other) == listing.key(at), hash).insert(at);
        }
        Self { listing, places, hasher }
    }

    pub fn get(&self, key: Key) -> Option<u32> {
        let at = self.places.find(self.hasher.hash_one(key), |at| self.listing.key(*at) == key)?;
        Some(self.listing.entries[*at as usize].number)
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Each key and its number, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (Key<'_>, u32)> {
        self.places.iter().map(|&at| (self.listing.key(at), self.listing.entries[at as usize].number))
    }
}

impl PartialEq for Lexicon {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().all(|(key, number)| other.get(key) == Some(number))
    }
}
