//! Random choices for the property tests and the fuzzers. `D3PACK_SEED` picks others, and `D3PACK_ROUNDS` more.

use crate::random::{key, mix};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

/// `D3PACK_SEED`, or 0.
pub fn seed() -> u64 {
    setting("D3PACK_SEED", 0)
}

/// The cases to run of a test that usually runs `usual`.
pub fn cases(usual: usize) -> usize {
    usual * setting("D3PACK_ROUNDS", 1) as usize
}

/// A stream of choices that is the same on every platform.
pub struct Random(u64);

impl Random {
    /// The stream for one case of one test, which does not depend on the cases before it.
    pub fn new(test: &str, case: usize) -> Self {
        Self(mix(key(seed(), test) ^ case as u64))
    }

    /// Any 64 bits.
    pub fn bits(&mut self) -> u64 {
        self.0 = mix(self.0);
        self.0
    }

    /// A number under `end`.
    pub fn below(&mut self, end: usize) -> usize {
        (self.bits() % end as u64) as usize
    }

    /// True one time in `times`.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// One of `choices`.
    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }
}
