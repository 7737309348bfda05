//! One question's labelled states, and their folds.

use std::collections::BTreeMap;

use d3pack_runtime::lab::BaseReadout;

pub const FOLDS: usize = 5;

#[derive(Clone, Copy)]
pub struct Example<'a> {
    /// The final hidden state.
    pub state: &'a [f32],
    pub gold: usize,
    /// The hash of what it is about. Examples that share one are not independent.
    pub subject: &'a str,
}

/// At least one, with the readout that they have without tuning.
pub struct Examples<'a> {
    pub all: Vec<Example<'a>>,
    pub base: BaseReadout<'a>,
    /// What that gives for each.
    pub(crate) untuned: Vec<Vec<f64>>,
    /// The places of each subject's.
    pub(crate) groups: Vec<Vec<usize>>,
    pub(crate) folds: Vec<usize>,
}

impl<'a> Examples<'a> {
    /// Each label's subjects are dealt out in the order of their hashes, so every fold has its share of each, however
    /// the sheet was sorted.
    pub fn new(all: Vec<Example<'a>>, base: BaseReadout<'a>) -> Self {
        let mut by_subject = BTreeMap::<_, Vec<_>>::new();
        all.iter()
            .enumerate()
            .for_each(|(place, own)| by_subject.entry(own.subject).or_default().push(place));
        let mut groups = Vec::from_iter(by_subject.into_values());
        groups.sort_by_key(|group| all[group[0]].gold);
        let mut folds = vec![0; all.len()];
        for (number, group) in groups.iter().enumerate() {
            group.iter().for_each(|&place| folds[place] = number % FOLDS);
        }
        Self {
            untuned: all.iter().map(|own| base.probabilities(own.state)).collect(),
            all,
            base,
            groups,
            folds,
        }
    }

    /// The places of those outside a fold, or of all.
    pub(crate) fn outside(&self, fold: Option<usize>) -> Vec<usize> {
        (0..self.all.len()).filter(|&place| Some(self.folds[place]) != fold).collect()
    }

    pub(crate) fn options(&self) -> usize {
        self.untuned[0].len()
    }
}
