//! How much of an adapter's update is left once the merged weights are rounded.
//!
//! Calibration is left out, since the base was never calibrated: the figures are for rounding to nearest.
//!
//! The shipped change is the rounded merged weights less the rounded base. It is split into its projection on the
//! true update and the rest. Both are needed: fp16 drops a small update, since a bf16 base lies on its grid, while
//! quantising keeps one on average by moving a few weights a whole step, which is mostly noise.

use std::ops::{Add, Range};

use d3pack_base::{Progress, Result};
use d3pack_checkpoint::{Checkpoint, LowRank, SourceTensor};
use d3pack_kernels::vectorised;
use d3pack_registry::format::{Share, Storage, Survival, WorstTensor};
use rayon::prelude::*;

use crate::Plan;

const SLICE_VALUES: usize = 256 << 10;

/// Sums over some weights.
#[derive(Clone, Copy, Default, derive_more::Add)]
struct Sums {
    update_squared: f64,
    shipped_squared: f64,
    product: f64,
}

/// Measures every low-rank update of `checkpoint` that `plan` stores. None if they are all zero.
pub fn survival(plan: &Plan, checkpoint: &Checkpoint, progress: &dyn Progress) -> Result<Option<Survival>> {
    let mut updated = Vec::new();
    for (name, stored) in plan.tensor_map().tensors {
        let tensor = checkpoint.tensor(&name)?;
        updated.extend(tensor.update().map(|update| (name, stored.storage, tensor, update)));
    }
    progress.begin("Measuring the update", updated.iter().map(|(.., tensor, _)| bytes(tensor)).sum());
    let mut measured = Vec::new();
    for (name, storage, tensor, update) in updated {
        let rows = tensor.shape[0];
        let step = (SLICE_VALUES * rows / tensor.elements()).max(1);
        let slice = |first| measure(tensor, update, storage, first..rows.min(first + step));
        // Added in order, so that the figures do not depend on the threads.
        let slices: Vec<_> = (0..rows).into_par_iter().step_by(step).map(slice).collect::<Result<_>>()?;
        measured.push((name, storage, slices.into_iter().fold(Sums::default(), Sums::add)));
        progress.advance(bytes(tensor));
        progress.keep_going()?;
    }
    progress.end();
    Ok(summarise(measured))
}

fn bytes(tensor: &SourceTensor) -> u64 {
    (tensor.elements() * tensor.float.width()) as u64
}

fn summarise(mut measured: Vec<(String, Storage, Sums)>) -> Option<Survival> {
    measured.retain(|(.., sums)| sums.update_squared > 0.0);
    // A large update of the tower, which is not rounded, would hide the loss of the text model's.
    if measured.iter().any(|(_, storage, _)| *storage != Storage::Fp32) {
        measured.retain(|(_, storage, _)| *storage != Storage::Fp32);
    }
    let (name, storage, worst) = measured.iter().max_by(|a, b| a.2.error().total_cmp(&b.2.error()))?;
    Some(Survival {
        overall: measured.iter().map(|(.., sums)| *sums).fold(Sums::default(), Sums::add).share(),
        tensors: measured.len(),
        weak_tensors: measured.iter().filter(|(.., sums)| sums.share().is_weak()).count(),
        worst: WorstTensor { name: name.clone(), storage: *storage, share: worst.share() },
    })
}

fn measure(tensor: &SourceTensor, update: &LowRank, storage: Storage, rows: Range<usize>) -> Result<Sums> {
    let columns = tensor.elements() / tensor.shape[0];
    let [mut base, mut exact] = [(); 2].map(|()| vec![0.0; rows.len() * columns]);
    tensor.read_base(rows.start * columns, &mut Vec::new(), &mut base)?;
    update.factors(rows.clone())?.add_to(rows.start, &mut exact);
    let mut shipped = vec![0.0; columns];
    let mut sums = Sums::default();
    let encoding = d3pack_quantise::of(storage);
    for (base, exact) in base.chunks_exact_mut(columns).zip(exact.chunks_exact(columns)) {
        for ((merged, base), exact) in shipped.iter_mut().zip(&*base).zip(exact) {
            *merged = base + exact;
        }
        encoding.round(&mut shipped, columns);
        encoding.round(base, columns);
        shipped.iter_mut().zip(base.iter()).for_each(|(shipped, base)| *shipped -= base);
        let row = Sums {
            update_squared: dot(exact, exact),
            shipped_squared: dot(&shipped, &shipped),
            product: dot(&shipped, exact),
        };
        sums = sums + row;
    }
    Ok(sums)
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    let mut lanes = [0.0; 16];
    vectorised!(for (left, right) in left.chunks(16).zip(right.chunks(16)) {
        for (lane, (left, right)) in lanes.iter_mut().zip(left.iter().zip(right)) {
            *lane += f64::from(*left) * f64::from(*right);
        }
    });
    lanes.iter().sum()
}

impl Sums {
    fn share(self) -> Share {
        let kept = self.product / self.update_squared;
        let noise = (self.shipped_squared / self.update_squared - kept * kept).max(0.0).sqrt();
        let [kept, noise] = [kept, noise].map(|figure| (figure * 1e4).round() / 1e4);
        Share { kept, noise }
    }

    /// The squared distance of the shipped change from the update, as a share of the update's own square.
    fn error(self) -> f64 {
        1.0 + (self.shipped_squared - 2.0 * self.product) / self.update_squared
    }
}
