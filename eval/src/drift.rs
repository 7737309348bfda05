//! How far answers move between two runs of the same questions.

use std::fmt;

use d3pack_base::{Gap, text};
use serde::{Deserialize, Serialize};

/// A flip is decisive if the reference's likeliest option led the next by more than this. Two builds of
/// upstream's own runtime flip answers that lead by up to 0.12.
pub const DECISIVE_LEAD: f64 = 0.2;

/// One question's probabilities in two runs, in option order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnswerPair {
    /// `case/question`.
    pub id: String,
    /// What the options are called. A record of format 1 may not have them.
    #[serde(default)]
    pub options: Vec<String>,
    /// The reference's.
    pub expected: Vec<f64>,
    /// Empty if the question was not answered.
    pub found: Vec<f64>,
}

/// The changes of many questions, in sum. A question that one run did not answer makes each figure infinite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    pub questions: usize,
    pub mean: Gap,
    /// The least change that 99 in 100 questions do not exceed.
    pub p99: Gap,
    pub max: Gap,
    /// The questions whose likeliest option changed.
    pub flips: usize,
    pub decisive_flips: usize,
}

/// The first on a tie, as in a response's `choice`.
pub fn likeliest(probabilities: &[f64]) -> usize {
    (0..probabilities.len())
        .fold(0, |best, option| if probabilities[option] > probabilities[best] { option } else { best })
}

impl AnswerPair {
    /// The largest change of any probability.
    pub fn difference(&self) -> Gap {
        if self.expected.is_empty() { None.into() } else { Gap::between(&self.expected, &self.found) }
    }

    /// Whether the likeliest option changed.
    pub fn is_flip(&self) -> bool {
        self.expected.is_empty() != self.found.is_empty()
            || likeliest(&self.expected) != likeliest(&self.found)
    }

    /// Whether it changed although the reference was sure of it.
    pub fn is_decisive_flip(&self) -> bool {
        let best = likeliest(&self.expected);
        let mut others = self.expected.iter().enumerate().filter(|(option, _)| *option != best);
        self.is_flip() && others.all(|(_, other)| self.expected[best] - other > DECISIVE_LEAD)
    }

    /// The name of the option at `index`, or else that number.
    pub fn option(&self, index: usize) -> String {
        self.options.get(index).cloned().unwrap_or_else(|| index.to_string())
    }
}

/// The option that moved most, and any flip.
impl fmt::Display for AnswerPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.difference().0.is_infinite() {
            return write!(f, "{}: one run gave no answer", self.id);
        }
        let changes: Vec<_> = self.expected.iter().zip(&self.found).map(|(a, b)| (a - b).abs()).collect();
        // The two options of a pair move alike, and the likelier is the one that people look at.
        let moved = likeliest(if changes.len() == 2 { &self.expected } else { &changes });
        write!(
            f,
            "{}: {:?} from {:.3} to {:.3}",
            self.id,
            self.option(moved),
            self.expected[moved],
            self.found[moved]
        )?;
        if self.is_flip() {
            let [before, after] = [&self.expected, &self.found].map(|odds| self.option(likeliest(odds)));
            let how = if self.is_decisive_flip() { "decisively " } else { "" };
            write!(f, "; flips {how}from {before:?} to {after:?}")?;
        }
        Ok(())
    }
}

impl Drift {
    /// That of these questions; all zero if there are none.
    pub fn of(pairs: &[AnswerPair]) -> Self {
        let mut changes: Vec<_> = pairs.iter().map(|pair| pair.difference().0).collect();
        changes.sort_by(f64::total_cmp);
        let ranked = |rank: usize| Gap(rank.checked_sub(1).map_or(0.0, |index| changes[index]));
        Self {
            questions: pairs.len(),
            mean: Gap(changes.iter().fold(0.0, |sum, change| sum + change) / pairs.len().max(1) as f64),
            p99: ranked((pairs.len() * 99).div_ceil(100)),
            max: ranked(pairs.len()),
            flips: pairs.iter().filter(|pair| pair.is_flip()).count(),
            decisive_flips: pairs.iter().filter(|pair| pair.is_decisive_flip()).count(),
        }
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { questions, mean, max, flips, decisive_flips, .. } = self;
        let questions = text::count(*questions, "question");
        let flips = text::count(*flips, "flip");
        write!(f, "{questions}, mean change {mean}, largest {max}, {flips} ({decisive_flips} decisive)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(expected: &[f64], found: &[f64]) -> AnswerPair {
        let options = ["red", "green", "blue"].map(String::from).into();
        AnswerPair { id: "a/b".into(), options, expected: expected.into(), found: found.into() }
    }

    #[test]
    fn a_flip_is_decisive_by_the_references_lead_alone() {
        let near_tie = pair(&[0.5, 0.375, 0.125], &[0.0, 0.875, 0.125]);
        let decisive = pair(&[0.25, 0.25, 0.5], &[0.375, 0.25, 0.375]);
        let steady = pair(&[0.0, 1.0], &[0.125, 0.875]);
        assert_eq!(
            decisive.to_string(),
            r#"a/b: "red" from 0.250 to 0.375; flips decisively from "blue" to "red""#
        );
        let expected = Drift {
            questions: 3,
            mean: Gap(0.25),
            p99: Gap(0.5),
            max: Gap(0.5),
            flips: 2,
            decisive_flips: 1,
        };
        assert_eq!(Drift::of(&[near_tie, decisive, steady]), expected);
    }

    #[test]
    fn the_99th_percentile_leaves_out_one_question_in_a_hundred() {
        let pairs: Vec<_> = (1..=200).map(|step| pair(&[1.0], &[1.0 - f64::from(step) / 1024.0])).collect();
        assert_eq!(Drift::of(&pairs).p99, Gap(198.0 / 1024.0));
    }

    #[test]
    fn no_answer_is_never_no_drift() {
        for broken in [pair(&[0.5, 0.5], &[]), pair(&[], &[]), pair(&[0.5, 0.5], &[f64::NAN, 0.5])] {
            assert!(Drift::of(&[pair(&[1.0], &[1.0]), broken]).mean.exceeds(1e9));
        }
    }
}
