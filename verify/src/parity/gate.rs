//! Whether answers have drifted too far.

use d3pack_base::text;
use d3pack_bundle::{Cause, Finding};
use d3pack_eval::{AnswerPair, DECISIVE_LEAD, Drift};

use super::audit::Audit;
use crate::limits;
use crate::report::Answers;

/// What one set of answers is compared with.
#[derive(Clone, Copy, Debug)]
pub(super) enum Limit {
    /// The mean change, and next to no decisive flip.
    Mean(f64),
    /// Every change.
    Each(f64),
    /// Every change, and no flip at all.
    EachDecision(f64),
}

impl Limit {
    /// The most that one of this many questions can move in a run that passes.
    pub fn of_one(self, questions: usize) -> f64 {
        match self {
            Self::Mean(mean) => limits::sum(mean * questions as f64, 0.0).clamp(mean, 1.0),
            Self::Each(limit) | Self::EachDecision(limit) => limit,
        }
    }

    /// The same kind of limit, scaled.
    pub fn times(mut self, factor: f64) -> Self {
        let (Self::Mean(limit) | Self::Each(limit) | Self::EachDecision(limit)) = &mut self;
        *limit *= factor;
        self
    }

    /// These questions, as a report has them.
    pub fn answers(self, questions: Vec<AnswerPair>) -> Answers {
        let drift = Drift::of(&questions);
        Answers {
            largest_difference: drift.max,
            limit: self.of_one(questions.len()),
            flipped: drift.flips,
            questions,
        }
    }

    /// The question most to blame and what is wrong, if anything is.
    pub fn failure(self, questions: &[AnswerPair]) -> Option<(String, String)> {
        let message = self.breach(&Drift::of(questions))?;
        let worst = worst_first(questions.to_vec()).into_iter().next();
        Some((worst.map_or("probes".into(), |pair| pair.id), message))
    }

    /// The figures in one line.
    pub fn summary(self, drift: &Drift) -> String {
        match self {
            Self::Mean(limit) => format!("{drift}; the limit for the mean is {limit}"),
            Self::Each(limit) | Self::EachDecision(limit) => {
                format!("{drift}; the limit for each is {limit}")
            }
        }
    }

    /// What is wrong, if anything is. Comparing nothing is wrong too.
    pub fn breach(self, drift: &Drift) -> Option<String> {
        let of_all = text::count(drift.questions, "question");
        Some(match self {
            _ if drift.questions == 0 => "no question was compared".into(),
            Self::Mean(limit) if drift.mean.exceeds(limit) => {
                format!("the mean change over {of_all} is {}, over the limit of {limit}", drift.mean)
            }
            Self::Mean(_) if flips_too_often(drift) => {
                format!(
                    "the answer flips in {} of {of_all} where it led by over {DECISIVE_LEAD}",
                    drift.decisive_flips
                )
            }
            Self::Each(limit) | Self::EachDecision(limit) if drift.max.exceeds(limit) => {
                format!("the change of a probability is {}, over the limit of {limit}", drift.max)
            }
            Self::EachDecision(_) if drift.flips > 0 => {
                format!("the decision differs in {} of {of_all}", drift.flips)
            }
            _ => return None,
        })
    }
}

/// Decisive flips, and then the largest changes.
pub(super) fn worst_first(mut pairs: Vec<AnswerPair>) -> Vec<AnswerPair> {
    pairs.sort_by(|a, b| {
        b.is_decisive_flip().cmp(&a.is_decisive_flip()).then(b.difference().0.total_cmp(&a.difference().0))
    });
    pairs
}

pub(crate) fn flips_too_often(drift: &Drift) -> bool {
    drift.decisive_flips > drift.questions / limits::QUESTIONS_PER_DECISIVE_FLIP
}

/// The finding for weights that are right, but whose rounding gave this drift. It names every way out.
pub(super) fn too_coarse(subject: &str, message: String, drift: &Drift, audit: &Audit) -> Finding {
    let finding = Cause::Quantisation.finding(subject, message);
    let mut finer = match audit.is_quantised() {
        false => "the weights are fp16 already, so `--keep-fp16 auto` has nothing more to keep".into(),
        true => finding.next_step.clone(),
    };
    if audit.rounds_embeddings() {
        finer += "; or use `--layout d3manager`, which keeps the embeddings in fp16";
    }
    if flips_too_often(drift) || drift.mean.exceeds(1.0) || drift.questions == 0 {
        return finding.then(finer);
    }
    finding.then(format!("{finer}; or accept this drift with `--tolerance {}`", rounded_up(drift.mean.0)))
}

/// To two digits, with room for another machine's last bits.
pub(super) fn rounded_up(change: f64) -> f64 {
    let scale = 10f64.powi(1 - change.max(1e-9).log10().floor() as i32);
    ((change * 1.01 * scale).ceil().max(1.0) / scale).min(1.0)
}

#[cfg(test)]
mod tests {
    use d3pack_base::Gap;

    use super::*;

    #[test]
    fn one_large_change_passes_and_decisive_flips_are_one_in_a_thousand() {
        let drift = |questions, decisive_flips| Drift {
            questions,
            mean: Gap(0.01),
            p99: Gap(0.05),
            max: Gap(0.3),
            flips: 9,
            decisive_flips,
        };
        let passes = [(150, 0), (150, 1), (999, 1), (1000, 1), (1000, 2), (0, 0)]
            .map(|(questions, flips)| Limit::Mean(0.025).breach(&drift(questions, flips)).is_none());
        assert_eq!(passes, [true, false, false, true, false, false]);
        assert!(Limit::Mean(0.009).breach(&drift(150, 0)).is_some());
    }

    #[test]
    fn a_suggested_tolerance_is_short_and_enough() {
        assert_eq!([0.0117, 0.012, 0.00042, 0.999].map(rounded_up), [0.012, 0.013, 0.00043, 1.0]);
    }
}
