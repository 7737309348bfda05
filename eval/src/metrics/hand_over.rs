//! The probability from which a question's answers can be taken with no person looking at them.

use serde::Serialize;

/// A threshold passes if so few errors would be this unlikely at an accuracy of just the target. Many thresholds are
/// tried, so it is half of the one run in ten that may miss the target on new cases.
const RISK: f64 = 0.05;
const CURVE_POINTS: usize = 50;

/// What comes of taking every answer whose probability is at least `threshold`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct HandOver {
    pub threshold: f64,
    /// The share of the labelled cases that are taken.
    pub coverage: f64,
    /// That of the cases that are taken.
    pub accuracy: f64,
}

/// A question's answers, the surest first.
pub struct Ranked {
    /// Each answer's probability, and how many are wrong up to it and with it.
    answers: Vec<(f64, usize)>,
    /// Those that failed count too.
    labelled: usize,
}

impl Ranked {
    /// From each answer's probability, and whether it is right.
    pub fn new(mut answers: Vec<(f64, bool)>, labelled: usize) -> Self {
        answers.sort_by(|a, b| b.0.total_cmp(&a.0));
        let counted = answers.into_iter().scan(0, |wrong, (probability, is_right)| {
            *wrong += usize::from(!is_right);
            Some((probability, *wrong))
        });
        Self { answers: counted.collect(), labelled }
    }

    /// The lowest threshold whose accuracy an exact binomial test shows to be above `target`.
    pub fn hand_over(&self, target: f64) -> Option<HandOver> {
        let logs = (1..=self.answers.len()).scan(0.0, |sum, number| {
            *sum += (number as f64).ln();
            Some(*sum)
        });
        let log_factorials = Vec::from_iter([0.0].into_iter().chain(logs));
        let is_shown = |&taken: &usize| {
            let wrong = self.answers[taken - 1].1;
            let chance_of = |wrong: usize| {
                let right = taken - wrong;
                let ways = log_factorials[taken] - log_factorials[wrong] - log_factorials[right];
                (ways + wrong as f64 * (1.0 - target).ln() + right as f64 * target.ln()).exp()
            };
            // Below the expected count the terms only fall, so the sum can stop early.
            (wrong as f64) < taken as f64 * (1.0 - target)
                && (0..=wrong).rev().map(chance_of).take_while(|&chance| chance > 1e-12).sum::<f64>() <= RISK
        };
        self.cuts().rev().find(is_shown).map(|taken| self.taking(taken))
    }

    pub fn curve(&self) -> Vec<HandOver> {
        let cuts = Vec::from_iter(self.cuts());
        let chosen = cuts.iter().rev().step_by(cuts.len().div_ceil(CURVE_POINTS).max(1)).rev();
        chosen.map(|&taken| self.taking(taken)).collect()
    }

    /// The numbers of answers that a threshold can take. Equal probabilities go together.
    fn cuts(&self) -> impl DoubleEndedIterator<Item = usize> {
        let is_cut =
            |&taken: &usize| self.answers.get(taken).is_none_or(|next| next.0 < self.answers[taken - 1].0);
        (1..=self.answers.len()).filter(is_cut)
    }

    /// With the fewest digits that take just those.
    fn taking(&self, taken: usize) -> HandOver {
        let (least, wrong) = self.answers[taken - 1];
        let next = self.answers.get(taken).map_or(-1.0, |next| next.0);
        let mut rounded = (2..15).map(|digits| (least * 10f64.powi(digits)).floor() / 10f64.powi(digits));
        HandOver {
            threshold: rounded.find(|&own| next < own && own <= least).unwrap_or(least),
            coverage: taken as f64 / self.labelled as f64,
            accuracy: (taken - wrong) as f64 / taken as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use d3pack_testkit::seeded::Random;

    use super::*;

    /// The chance that an answer of some probability is right.
    type Truth = fn(f64) -> f64;

    /// A probability is the largest of `draws` even ones from a half to 1.
    fn sample(random: &mut Random, cases: usize, draws: usize, truth: Truth) -> Vec<(f64, bool)> {
        let mut even = || random.below(1 << 30) as f64 / f64::from(1 << 30);
        let case = |_| {
            let probability = 0.5 + 0.5 * (0..draws).map(|_| even()).fold(0.0, f64::max);
            (probability, even() < truth(probability))
        };
        (0..cases).map(case).collect()
    }

    /// The share of the runs whose threshold holds on fresh cases, and their mean share of the best coverage.
    fn simulate(draws: usize, truth: Truth, target: f64) -> (f64, f64) {
        const RUNS: usize = 400;
        const FRESH: usize = 200_000;
        let random = &mut Random::new("hand-over", 0);
        let mut fresh = sample(random, FRESH, draws, truth);
        fresh.sort_by(|a, b| b.0.total_cmp(&a.0));
        let sums = fresh.iter().scan(0.0, |sum, &(probability, _)| {
            *sum += truth(probability);
            Some(*sum)
        });
        let best = sums.zip(1..).take_while(|&(right, taken)| right >= target * f64::from(taken)).count();
        let taken = Vec::from_iter((0..RUNS).map(|_| {
            let found = Ranked::new(sample(random, 300, draws, truth), 300).hand_over(target);
            found.map_or(0, |found| fresh.partition_point(|case| case.0 >= found.threshold))
        }));
        let held = taken.iter().filter(|&&taken| taken <= best).count();
        (held as f64 / RUNS as f64, taken.iter().sum::<usize>() as f64 / (RUNS * best) as f64)
    }

    #[test]
    fn a_threshold_from_300_cases_holds_on_fresh_ones_and_covers_half_of_the_best() {
        let settings: [(usize, Truth, f64); 4] = [
            (2, |p| p, 0.9),
            (6, |p| p, 0.95),
            (4, |p| p * p, 0.85),
            (1, |p| (1.6 * p - 0.3).min(0.995), 0.95),
        ];
        for (draws, truth, target) in settings {
            let (held, covered) = simulate(draws, truth, target);
            println!("{draws} draws, target {target}: held {held:.3}, covered {covered:.3}");
            assert!(held >= 0.9 && covered >= 0.5, "{draws} draws, target {target}: {held}, {covered}");
        }
    }

    #[test]
    fn probabilities_that_mean_nothing_seldom_give_a_threshold() {
        assert!(simulate(1, |_| 0.88, 0.9).0 >= 0.9);
    }

    #[test]
    fn the_fewest_cases_that_show_a_target_are_those_of_the_binomial_tables() {
        let found = |cases: usize, wrong: usize| {
            Ranked::new((0..cases).map(|case| (0.987, case >= wrong)).collect(), 100).hand_over(0.95)
        };
        // For 95% with 95% confidence: 59 with no error, and 93 with one.
        assert!(found(58, 0).is_none() && found(92, 1).is_none() && found(93, 1).is_some());
        let HandOver { threshold, coverage, accuracy } = found(59, 0).unwrap();
        assert_eq!((threshold, coverage, accuracy), (0.98, 0.59, 1.0));
    }
}
