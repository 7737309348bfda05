//! When values die, and how much is alive at once.

use crate::{Graph, TensorType, VarId};

impl Graph {
    /// For each node, the values that nothing after it reads.
    pub(crate) fn last_uses(&self) -> Vec<Vec<VarId>> {
        let mut last = vec![None; self.vars.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            node.arguments().chain(node.outputs.iter().copied()).for_each(|id| last[id] = Some(index));
        }
        self.outputs.iter().for_each(|&id| last[id] = None);
        let mut dying = vec![Vec::new(); self.nodes.len()];
        for (id, index) in last.into_iter().enumerate() {
            index.into_iter().for_each(|index| dying[index].push(id));
        }
        dying
    }

    /// The most bytes of non-constant tensors alive at once, run in program order with nothing fused or in place.
    /// Inputs count throughout, since their caller holds them.
    pub fn peak_live_bytes(&self) -> u64 {
        let bytes = |id: &VarId| u128::from(self.vars[*id].kind.as_ref().map_or(0, TensorType::bytes));
        let computed = |id: &&VarId| self.producer(**id).is_some_and(|node| !node.is_constexpr());
        let mut live: u128 = self.inputs.iter().map(bytes).sum();
        let mut peak = live;
        for (node, dying) in self.nodes.iter().zip(self.last_uses()) {
            live += node.outputs.iter().filter(computed).map(bytes).sum::<u128>();
            peak = peak.max(live);
            live -= dying.iter().filter(computed).map(bytes).sum::<u128>();
        }
        peak.try_into().unwrap_or(u64::MAX)
    }
}
