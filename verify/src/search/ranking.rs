//! The quantised projections, in order of how much drift each removes for the bytes that it costs in fp16.

use std::collections::BTreeSet;
use std::time::Instant;

use d3pack_base::{Progress, Result, text};
use d3pack_bundle::Bundle;
use d3pack_checkpoint::Checkpoint;
use d3pack_checkpoint::architecture::{self, Role};
use d3pack_runtime::lab::{Lab, Sweep};

use crate::parity::asking::Set;

/// The tokens that go through the model, over all projections. It gives d3-lite's 150 about three prompts each.
const TOKEN_PASSES: usize = 50_000;
/// A smaller model gets as many more prompts as this many multiplications pay for.
const SPARE_MULTIPLICATIONS: f64 = 8e12;
/// More than this many gained little on trained weights.
const MOST_PROMPTS: usize = 12;
/// How much the effects' sum counts beside their squares; see [`order`]. On trained weights, going by the squares
/// alone gained almost nothing with half of the weights kept, and a weight of 3 fitted the few prompts too closely.
const CANCELLATION: f64 = 0.7;
/// The answers are read for these numbers of options, whatever a prompt's own is, to learn more from each run.
const OPTION_COUNTS: [usize; 3] = [2, 4, 8];

struct Projection {
    name: String,
    layer: usize,
    values: u64,
    /// The bytes that fp16 adds to it.
    cost: f64,
}

pub struct Ranking {
    /// In the model's order until they are sorted.
    projections: Vec<Projection>,
    /// The values of all projections, quantised or not.
    all_values: u64,
    /// Once sorted: the drift that is predicted with none, one, two, ... of them kept, in no unit.
    predicted: Vec<f64>,
}

impl Ranking {
    /// Those of `bundle`, not yet sorted.
    pub fn of_quantised(bundle: &Bundle, source: &Checkpoint) -> Result<Self> {
        let stored = bundle.read_tensor_map()?.tensors;
        let mut all = architecture::tensors(source.config());
        all.retain(|tensor| tensor.role == Role::Projection);
        let all_values = all.iter().map(|tensor| tensor.elements()).sum();
        let projections = all.into_iter().filter_map(|tensor| {
            let encoding = d3pack_quantise::of(stored.get(&tensor.name)?.storage);
            let values = tensor.elements();
            let layer = tensor.layer().filter(|_| encoding.is_quantised())?;
            let cost = 2.0 * values as f64 - encoding.parts(&tensor.shape)[0].bytes() as f64;
            Some(Projection { name: tensor.name, layer, values, cost })
        });
        Ok(Self { projections: projections.collect(), all_values, predicted: Vec::new() })
    }

    pub fn len(&self) -> usize {
        self.projections.len()
    }

    /// Whether the model runs at least twice as fast as d3-lite.
    pub fn is_small(&self) -> bool {
        self.all_values < 250_000_000
    }

    pub fn first(&self, count: usize) -> BTreeSet<String> {
        self.projections[..count].iter().map(|projection| projection.name.clone()).collect()
    }

    /// The first `count`, in words.
    pub fn describe(&self, count: usize) -> String {
        let values: u64 = self.projections[..count].iter().map(|projection| projection.values).sum();
        let share = 100.0 * values as f64 / self.all_values as f64;
        format!("{count} of {} in fp16 ({share:.0}% of their weights)", text::count(self.len(), "projection"))
    }

    /// The fewest that are predicted to leave at most `factor` of the drift that `kept` of them leave.
    pub fn enough(&self, kept: usize, factor: f64) -> usize {
        let wanted = self.predicted[kept] * factor;
        let fewest = if factor < 1.0 { kept + 1 } else { 0 };
        (fewest..self.len()).find(|&count| self.predicted[count] <= wanted).unwrap_or(self.len())
    }

    /// Measures each projection on some of `prompts`, unless that has been done.
    pub fn sort(
        &mut self,
        lab: &mut Lab,
        source: &Checkpoint,
        prompts: &Set,
        progress: &dyn Progress,
    ) -> Result<()> {
        if !self.predicted.is_empty() {
            return Ok(());
        }
        let start = Instant::now();
        let mut sweep = self.sweep(lab, source, prompts)?;
        let plain = scores(lab, &sweep.states(0, BTreeSet::new()));
        let mut effects = Vec::new();
        for (index, Projection { name, layer, .. }) in self.projections.iter().enumerate() {
            progress.keep_going()?;
            progress.begin(&format!("Trying projection {} of {} in fp16", index + 1, self.len()), 0);
            let kept = scores(lab, &sweep.states(*layer, BTreeSet::from([name.clone()])));
            effects.push(plain.iter().zip(kept).map(|(plain, kept)| plain - kept).collect());
        }
        let costs: Vec<_> = self.projections.iter().map(|projection| projection.cost).collect();
        let (order, predicted) = order(&effects, &costs);
        let mut unsorted: Vec<_> = self.projections.drain(..).map(Some).collect();
        self.projections = order.into_iter().filter_map(|index| unsorted[index].take()).collect();
        self.predicted = predicted;
        progress.end();
        let projections = text::count(self.len(), "projection");
        let time = text::duration(start.elapsed());
        progress.status("Ranked", &format!("{projections} on {} tokens in {time}", sweep.tokens()));
        Ok(())
    }

    /// One prompt from each case of ordinary length, as many as the budget allows and at least one.
    fn sweep(&self, lab: &mut Lab, source: &Checkpoint, prompts: &Set) -> Result<Sweep> {
        // A run from a projection's own layer goes through half of the model, on average.
        let passes = (2.0 * SPARE_MULTIPLICATIONS / self.all_values as f64) as usize;
        let budget = passes.max(TOKEN_PASSES) / self.len().max(1);
        let mut sweep = lab.sweep(source)?;
        lab.keep_to(prompts.bundle);
        lab.expect_probes(prompts.bundle.is_none());
        let mut candidates = Vec::new();
        for (index, case) in prompts.cases.iter().enumerate() {
            // Cases often ask the same questions in the same order, so they take turns.
            let passes = lab.model().prompter().tokens(&case.request)?.passes;
            let Some(turn) = index.checked_rem(passes.len()) else { continue };
            candidates.push((passes[turn].tokens(), &case.request, turn));
        }
        let mut lengths: Vec<_> = candidates.iter().map(|(tokens, ..)| *tokens).collect();
        lengths.sort_unstable();
        let ordinary =
            lengths.get(lengths.len().saturating_sub(1) / 2).map_or(0, |median| median + median / 4);
        candidates.retain(|(tokens, ..)| *tokens <= ordinary);
        for (tokens, request, turn) in candidates.into_iter().take(MOST_PROMPTS) {
            if sweep.tokens() == 0 || sweep.tokens() + tokens <= budget {
                lab.add_prompt(&mut sweep, request, turn)?;
            }
        }
        lab.keep_to(None);
        lab.expect_probes(false);
        Ok(sweep)
    }
}

/// The options' scores less their mean, which is all of a state that an answer depends on.
fn scores(lab: &Lab, states: &[f32]) -> Vec<f64> {
    let centred = |state, options: usize| {
        let logs: Vec<_> =
            lab.probabilities(state, options).into_iter().map(|p| p.max(f64::MIN_POSITIVE).ln()).collect();
        let mean = logs.iter().sum::<f64>() / options as f64;
        logs.into_iter().map(move |log| (log - mean) / (options as f64).sqrt())
    };
    let states = states.chunks_exact(lab.model().config().hidden_size);
    states
        .flat_map(|state| OPTION_COUNTS.into_iter().flat_map(move |options| centred(state, options)))
        .collect()
}

/// The indices of `effects` from the best gain for its cost to the worst, and the drift predicted at each step.
///
/// Small effects add up. Prompts have much in common, so the effects' sum shows a bias that most prompts share and
/// that a few projections can undo. The sum of their squares is what to expect where nothing cancels.
fn order(effects: &[Vec<f64>], costs: &[f64]) -> (Vec<usize>, Vec<f64>) {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let mut left: Vec<_> = (0..effects.len()).collect();
    let mut order = Vec::new();
    let mut predicted = Vec::new();
    loop {
        let width = effects.first().map_or(0, Vec::len);
        let sum: Vec<f64> = (0..width).map(|at| left.iter().map(|&index| effects[index][at]).sum()).collect();
        let squares: f64 = left.iter().map(|&index| dot(&effects[index], &effects[index])).sum();
        predicted.push((CANCELLATION * dot(&sum, &sum) + squares).sqrt());
        // Without e, |sum|² falls by 2 sum·e − |e|², and the squares by |e|².
        let gain = |at: usize| {
            let effect = &effects[left[at]];
            let cost = costs[left[at]];
            (2.0 * CANCELLATION * dot(&sum, effect) + (1.0 - CANCELLATION) * dot(effect, effect)) / cost
        };
        match (0..left.len()).max_by(|&a, &b| gain(a).total_cmp(&gain(b))) {
            Some(best) => order.push(left.remove(best)),
            None => return (order, predicted),
        }
    }
}
