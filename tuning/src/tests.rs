//! On made-up states, whose best possible answers are known.

use d3pack_eval::likeliest;
use d3pack_registry::format::Fit;
use d3pack_runtime::lab::BaseReadout;
use d3pack_testkit::seeded::Random;

use crate::minimise::minimise;
use crate::{Choice, Example, Examples, choose};

const WIDTH: usize = 24;
const OPTIONS: usize = 4;

type Rows = Vec<(Vec<f32>, usize, String)>;

/// Option `k` adds `signal` to feature `k` of noise that is about standard normal, around a large mean.
fn rows(name: &str, count: usize, signal: f32, labels: usize) -> Rows {
    let random = &mut Random::new(name, 0);
    let row = |number: usize| {
        let mut noise = || (0..12).map(|_| random.below(1000) as f32 / 1000.0).sum::<f32>() - 6.0;
        let mut state = Vec::from_iter((0..WIDTH).map(|_| 5.0 + noise()));
        state[number % labels] += signal;
        (state, number % labels, format!("{:016x}", random.bits()))
    };
    (0..count).map(row).collect()
}

/// Option `k` reads feature `features[k]`, times `gain`.
fn readout(features: [usize; OPTIONS], gain: f32) -> Vec<f32> {
    features.iter().flat_map(|&own| (0..WIDTH).map(move |feature| gain * f32::from(feature == own))).collect()
}

fn base(rows: &[f32]) -> BaseReadout<'_> {
    BaseReadout { rows, temperature: 1.0 }
}

fn tuned(rows: &Rows, readout: &[f32], rounding: f32) -> Choice {
    let all = rows.iter().map(|(state, gold, subject)| Example { state, gold: *gold, subject }).collect();
    let added = Vec::from_iter((0..WIDTH).map(|feature| rounding * [1.0, -1.0][feature % 2]));
    choose(&Examples::new(all, base(readout)), ("q", ""), || Ok(vec![added])).unwrap()
}

fn accuracy(rows: &Rows, answer: impl Fn(usize, &[f32]) -> Vec<f64>) -> f64 {
    let right = rows
        .iter()
        .enumerate()
        .filter(|(place, (state, gold, _))| likeliest(&answer(*place, state)) == *gold);
    right.count() as f64 / rows.len() as f64
}

#[test]
fn a_badly_scaled_quadratic_is_minimised() {
    let mut point = vec![0.0; 30];
    minimise(&mut point, |point, gradient| {
        let term = |(index, (own, slope)): (usize, (&f32, &mut f32))| {
            *slope = (1 + index * index) as f32 * (own - 2.0);
            f64::from(*slope * (own - 2.0)) / 2.0
        };
        point.iter().zip(gradient).enumerate().map(term).sum()
    });
    assert!(point.iter().all(|own| (own - 2.0).abs() < 1e-3), "{point:?}");
}

#[test]
fn a_useless_readout_becomes_nearly_the_best_and_its_figures_hold_on_fresh_rows() {
    let useless = readout([10, 11, 12, 13], 3.0);
    let train = rows("train", 400, 2.0, OPTIONS);
    let choice = tuned(&train, &useless, 0.001);
    let fresh = rows("fresh", 4000, 2.0, OPTIONS);
    let best = accuracy(&fresh, |_, state| base(&readout([0, 1, 2, 3], 2.0)).probabilities(state));
    let found =
        accuracy(&fresh, |_, state| choice.readout.as_ref().unwrap().probabilities(state, base(&useless)));
    assert!(choice.fit == Fit::Readout && found > best - 0.05, "{found} against {best}");
    assert!((accuracy(&train, |place, _| choice.after[place].clone()) - found).abs() < 0.06);
}

#[test]
fn a_good_readout_is_left_alone_and_one_that_is_too_sure_gets_its_temperature() {
    for count in [5, 20, 400] {
        assert_eq!(
            tuned(&rows("good", count, 2.0, OPTIONS), &readout([0, 1, 2, 3], 2.0), 0.001).fit,
            Fit::None
        );
    }
    let choice = tuned(&rows("sure", 400, 2.0, OPTIONS), &readout([0, 1, 2, 3], 8.0), 0.001);
    let temperature = choice.readout.unwrap().question.temperature;
    assert!(choice.fit == Fit::Temperature && (3.0..5.5).contains(&temperature), "{temperature}");
}

#[test]
fn labels_that_mean_nothing_get_no_readout_even_if_every_row_is_repeated() {
    for seed in 0..10 {
        let once = rows(&format!("noise {seed}"), 60, 0.0, OPTIONS);
        let repeated = [once.clone(), once.clone(), once].concat();
        assert_ne!(tuned(&repeated, &readout([0, 1, 2, 3], 2.0), 0.001).fit, Fit::Readout);
    }
}

#[test]
fn an_option_with_no_label_is_found_as_often_as_before() {
    // It knows the last option well, and confuses the others.
    let confused = readout([1, 2, 0, 3], 4.0);
    let choice = tuned(&rows("three", 300, 6.0, 3), &confused, 0.001);
    let own = choice.readout.unwrap();
    assert_eq!(own.question.options, [0, 1, 2]);
    let fresh = rows("four", 2000, 6.0, OPTIONS);
    assert!(accuracy(&fresh, |_, state| own.probabilities(state, base(&confused))) > 0.98);
}

#[test]
fn rows_that_all_have_one_label_teach_nothing() {
    let choice = tuned(&rows("one", 50, 2.0, 1), &readout([10, 11, 12, 13], 3.0), 0.001);
    assert!(choice.readout.is_none() && choice.caveat.unwrap().contains("same label"));
}

#[test]
fn a_readout_that_rounding_would_upset_is_not_kept() {
    let choice = tuned(&rows("train", 400, 2.0, OPTIONS), &readout([10, 11, 12, 13], 3.0), 0.5);
    assert!(choice.fit != Fit::Readout && choice.caveat.unwrap().contains("fp16"));
}
