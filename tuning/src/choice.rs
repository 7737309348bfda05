//! How much of a question to tune: its readout, only its temperature, or nothing.

use d3pack_base::{Gap, Result};
use d3pack_eval::likeliest;
use d3pack_registry::format::Fit;
use d3pack_registry::tuned::TunedQuestion;
use d3pack_runtime::lab::TunedReadout;
use rayon::prelude::*;

use crate::examples::{Examples, FOLDS};
use crate::regression::Regression;
use crate::trial::{Trial, loss};

/// The most that a graph's rounding may move a tuned answer on average. It is under what int8 may do to any answer.
pub const FP16_MEAN_CHANGE: f64 = 0.02;
/// The strengths of the pull toward the model's own readout, the strongest first.
const PULLS: [f32; 9] = [10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001];
/// Two in each fold.
const FEWEST_SUBJECTS: usize = 2 * FOLDS;
/// A gain in mean loss is shown if it is this large, and this many standard errors.
const LEAST_GAIN: f64 = 0.01;
const STANDARD_ERRORS: f64 = 2.0;
/// The examples that each sample of rounding is tried on.
const MOST_DISTURBED: usize = 200;

pub struct Choice {
    pub fit: Fit,
    /// Fitted to every example. None if the question is left alone.
    pub readout: Option<TunedReadout>,
    /// For each example, what the base gives, and what a fit that has not seen it gives.
    pub before: Vec<Vec<f64>>,
    pub after: Vec<Vec<f64>>,
    pub fp16_change: Option<f64>,
    /// Why it has no readout, or a weaker one than the labels call for.
    pub caveat: Option<&'static str>,
}

/// `id` and `wording_sha256` name the question. `rounding` gives, for a few examples, what the graphs in fp16 add to
/// their states; it is called only if a readout helps.
pub fn choose(
    examples: &Examples,
    (id, wording_sha256): (&str, &str),
    rounding: impl FnOnce() -> Result<Vec<Vec<f32>>>,
) -> Result<Choice> {
    let before = examples.untuned.clone();
    let mut choice = Choice {
        fit: Fit::None,
        readout: None,
        after: before.clone(),
        before,
        fp16_change: None,
        caveat: None,
    };
    if examples.groups.len() < FEWEST_SUBJECTS {
        return Ok(Choice { caveat: Some("it has under ten distinct labelled rows"), ..choice });
    }
    if examples.all.iter().all(|own| own.gold == examples.all[0].gold) {
        return Ok(Choice { caveat: Some("all its rows have the same label"), ..choice });
    }
    let question = TunedQuestion {
        id: id.into(),
        wording_sha256: wording_sha256.into(),
        temperature: examples.base.temperature,
        options: Vec::new(),
        unlabelled_odds: 1.0,
    };
    let mut tempered = TunedReadout { question: question.clone(), rows: Vec::new() };
    let trials = [Trial::new(vec![tempered.clone(); FOLDS], examples)];
    let by_temperature = held_out(&Trial::chosen(&trials), examples);
    if is_better(&by_temperature, &choice.before, examples) {
        tempered.question.temperature *= trials[0].best(None).1;
        choice = Choice {
            fit: Fit::Temperature,
            readout: Some(tempered),
            after: by_temperature.clone(),
            ..choice
        };
    }

    let mut trials = path(examples, &question);
    let mut rounding = Some(rounding);
    let mut samples = Vec::new();
    while !trials.is_empty() {
        let readouts = Trial::chosen(&trials);
        let found = held_out(&readouts, examples);
        if !helps(&found, [&choice.before, &by_temperature], examples) {
            break;
        }
        if let Some(rounding) = rounding.take() {
            samples = rounding()?;
        }
        let change = mean_change(&readouts, &found, &samples, examples);
        let (best, factor) = Trial::best_among(&trials, None);
        if change.exceeds(FP16_MEAN_CHANGE) {
            choice.caveat = Some("a closer fit would not hold through the graphs in fp16");
            trials.truncate(best);
            continue;
        }
        let mut readout = Regression::new(examples, &examples.outside(None)).fit(PULLS[best], &question);
        readout.question.temperature = factor;
        return Ok(Choice {
            fit: Fit::Readout,
            readout: Some(readout),
            after: found,
            fp16_change: Some(change.0),
            ..choice
        });
    }
    Ok(Choice { caveat: choice.caveat.or(Some("a readout of its own is not shown to help")), ..choice })
}

/// A trial for each of [`PULLS`], until two in a row are no better.
fn path(examples: &Examples, question: &TunedQuestion) -> Vec<Trial> {
    let mut folds =
        Vec::from_iter((0..FOLDS).map(|fold| Regression::new(examples, &examples.outside(Some(fold)))));
    let mut trials = Vec::new();
    for pull in PULLS {
        trials
            .push(Trial::new(folds.par_iter_mut().map(|fold| fold.fit(pull, question)).collect(), examples));
        if Trial::best_among(&trials, None).0 + 2 < trials.len() {
            break;
        }
    }
    trials
}

/// Each example's probabilities under its fold's readout.
fn held_out(readouts: &[TunedReadout], examples: &Examples) -> Vec<Vec<f64>> {
    let all = examples.all.iter().zip(&examples.folds);
    all.map(|(example, &fold)| readouts[fold].probabilities(example.state, examples.base)).collect()
}

/// A readout must beat the other ways, and the labels' mere frequencies, and get no fewer right.
fn helps(found: &[Vec<f64>], [base, tempered]: [&[Vec<f64>]; 2], examples: &Examples) -> bool {
    let right = |all: &[Vec<f64>]| {
        all.iter().zip(&examples.all).filter(|(own, example)| likeliest(own) == example.gold).count()
    };
    let frequencies = Vec::from_iter((0..FOLDS).map(|fold| {
        let places = examples.outside(Some(fold));
        let share = 1.0 / (places.len() + examples.options()) as f64;
        let mut shares = vec![share; examples.options()];
        places.iter().for_each(|&place| shares[examples.all[place].gold] += share);
        shares
    }));
    let guessed = Vec::from_iter(examples.folds.iter().map(|&fold| frequencies[fold].clone()));
    right(found) >= right(base)
        && [base, tempered, &guessed].iter().all(|other| is_better(found, other, examples))
}

/// By a paired test, in which each subject counts once.
fn is_better(found: &[Vec<f64>], other: &[Vec<f64>], examples: &Examples) -> bool {
    let gain = |&place: &usize| {
        let gold = examples.all[place].gold;
        loss(other[place][gold]) - loss(found[place][gold])
    };
    let gains = Vec::from_iter(
        examples.groups.iter().map(|own| own.iter().map(gain).sum::<f64>() / own.len() as f64),
    );
    let count = gains.len() as f64;
    let mean = gains.iter().sum::<f64>() / count;
    let variance = gains.iter().map(|own| (own - mean).powi(2)).sum::<f64>() / (count - 1.0);
    mean >= LEAST_GAIN && mean >= STANDARD_ERRORS * (variance / count).sqrt()
}

/// A fit is so sure of its own examples that rounding would not move them. So each sample of rounding is added to the
/// states of many examples, under readouts that have not seen them.
fn mean_change(
    readouts: &[TunedReadout],
    found: &[Vec<f64>],
    samples: &[Vec<f32>],
    examples: &Examples,
) -> Gap {
    let places = (0..found.len()).step_by(found.len().div_ceil(MOST_DISTURBED));
    let changes = Vec::from_iter(places.flat_map(|place| {
        samples.iter().map(move |added| {
            let state =
                Vec::from_iter(examples.all[place].state.iter().zip(added).map(|(own, added)| own + added));
            Gap::between(&found[place], &readouts[examples.folds[place]].probabilities(&state, examples.base))
                .0
        })
    }));
    // With no sample, nothing shows that it holds.
    Some(changes.iter().sum::<f64>() / changes.len() as f64).into()
}
