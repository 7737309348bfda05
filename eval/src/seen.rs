//! Knowing the rows that a bundle was tuned on, from a record that does not hold them.
//!
//! The record is a Bloom filter that also passes one other state in 64. That shows how much of a sheet was tuned on, and
//! proves nothing of any one row.

use std::collections::BTreeSet;

use d3pack_base::hash::hex;
use d3pack_base::{Error, Result, text};
use d3pack_registry::format::Entry;

use crate::Case;

const BITS_PER_STATE: usize = 9;
const PROBES: usize = 6;
/// The share of other states that pass is at most about this.
const FALSE_SHARE: f64 = 1.0 / 64.0;
/// So many passes are put down to chance unless they would be this unlikely.
const RISK: f64 = 1e-4;
/// One row in this many may repeat a tuned one, as happens between two samples of one log.
const MOST_SHARED: f64 = 10.0;

/// The bits of a state, among this many. A fingerprint is a SHA-256, so its parts are independent.
fn bits(subject: &str, length: usize) -> impl Iterator<Item = usize> {
    (0..PROBES)
        .map(move |probe| usize::from_str_radix(&subject[8 * probe..][..8], 16).unwrap_or_default() % length)
}

/// The record of these cases' states, in hex.
pub fn filter<'a>(cases: impl Iterator<Item = &'a Case>) -> String {
    let subjects = BTreeSet::from_iter(cases.map(|case| &case.fingerprint.subject));
    let mut bytes = vec![0; (subjects.len() * BITS_PER_STATE).div_ceil(8).max(1)];
    for bit in Vec::from_iter(subjects.iter().flat_map(|subject| bits(subject, 8 * bytes.len()))) {
        bytes[bit / 8] |= 0x80 >> (bit % 8);
    }
    hex(&bytes)
}

/// Refuses to score a tuned bundle on cases that it has largely seen, and gives a warning if it has seen a few.
pub fn require_unseen(entry: &Entry, cases: &[Case]) -> Result<Option<String>> {
    let Some(tuning) = entry.tuning.as_ref().filter(|own| !own.states_filter.is_empty()) else {
        return Ok(None);
    };
    let tuned = BTreeSet::from_iter(tuning.questions().into_iter().map(|question| question.wording_sha256));
    let is_scored = |case: &&Case| {
        let wordings = case.request.wording_hashes().unwrap_or_default();
        let mut own = case.labels.iter().zip(wordings);
        own.any(|(label, wording)| label.gold.is_some() && wording.is_some_and(|own| tuned.contains(&own)))
    };
    let scored = Vec::from_iter(cases.iter().filter(is_scored));
    let passing = Vec::from_iter(scored.iter().copied().filter(|case| passes(&tuning.states_filter, case)));
    let states =
        |cases: &[&Case]| BTreeSet::from_iter(cases.iter().map(|case| &case.fingerprint.subject)).len();
    if is_chance(states(&passing), states(&scored), &tuning.states_filter) {
        return Ok(None);
    }
    let message = format!(
        "{} was tuned on about {} of these {}, such as {}",
        entry.name,
        passing.len(),
        text::count(scored.len(), "case"),
        text::join(passing.iter().take(3).map(|case| &case.name), ", ")
    );
    if passing.len() as f64 <= scored.len() as f64 * (FALSE_SHARE + 1.0 / MOST_SHARED) {
        return Ok(Some(format!("{message}, so its figures are a little too good")));
    }
    Err(Error::input(format!("{message}, so their score would be no test"))
        .with_hint("give rows that it has not seen; `d3pack inspect` shows the cross-validated figures of those that it has"))
}

fn passes(filter: &str, case: &Case) -> bool {
    let is_set = |bit: usize| {
        char::from(filter.as_bytes()[bit / 4]).to_digit(16).is_some_and(|own| own & (8 >> (bit % 4)) != 0)
    };
    bits(&case.fingerprint.subject, 4 * filter.len()).all(is_set)
}

/// By Chernoff's bound on the binomial's tail. A small filter may by luck be fuller than usual.
fn is_chance(passing: usize, all: usize, filter: &str) -> bool {
    let ones: u32 = filter.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum();
    let chance = (f64::from(ones) / (4 * filter.len()) as f64).powi(PROBES as i32);
    let share = passing as f64 / all.max(1) as f64;
    let part = |found: f64, expected: f64| if found > 0.0 { found * (found / expected).ln() } else { 0.0 };
    share <= chance || all as f64 * (part(share, chance) + part(1.0 - share, 1.0 - chance)) < -RISK.ln()
}

#[cfg(test)]
mod tests {
    use d3pack_runtime::Request;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_recorded_state_passes_and_others_only_by_chance() {
        let case = |number: usize| {
            let request = json!({"state": format!("Ticket {number}"), "questions": {"q": {"type": "noul"}}});
            Case::built_in(number, Request::from_value(&request).unwrap()).unwrap()
        };
        let all = Vec::from_iter((0..6000).map(case));
        for recorded in [3, 20, 300, 1000] {
            let filter = filter(all[..recorded].iter());
            assert!(all[..recorded].iter().all(|case| passes(&filter, case)));
            assert!(!is_chance(5, 5, &filter));
            for others in all[1000..].chunks(200).chain([&all[1000..]]) {
                let passing = others.iter().filter(|case| passes(&filter, case)).count();
                assert!(is_chance(passing, others.len(), &filter), "{passing} beside {recorded}");
            }
        }
    }
}
