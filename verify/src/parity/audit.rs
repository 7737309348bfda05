//! Every stored tensor against its source, value by value; and later, against the fingerprint taken then.

use std::collections::BTreeMap;
use std::io::Write;

use d3pack_base::hash::HashingWriter;
use d3pack_base::{Gap, Progress, Result};
use d3pack_bundle::{Bundle, Cause, Finding};
use d3pack_checkpoint::architecture::{self, Expected, Role};
use d3pack_checkpoint::{Checkpoint, Factors};
use d3pack_kernels::quantise::largest_magnitude;
use d3pack_kernels::rows::sum_of_squares;
use d3pack_kernels::vectorised;
use d3pack_registry::format::StoredTensor;
use d3pack_registry::layout;
use d3pack_runtime::lab::Weights;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::report::TensorError;

/// Mapped pages are given back after this many values or bytes.
const CHUNK_BYTES: usize = 32 << 20;
const MOST_FINDINGS: usize = 4;

/// One tensor as it was when it was compared with its source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audited {
    #[serde(flatten)]
    pub cost: TensorError,
    /// Of its type, transform, values and scales. Null if it was not within rounding of its source.
    pub fingerprint: Option<String>,
}

pub struct Audit {
    weights: Weights,
    tensors: Vec<(Expected, StoredTensor)>,
    is_calibrated: bool,
}

impl Audit {
    pub fn open(bundle: &Bundle, is_calibrated: bool) -> Result<Self> {
        let weights = Weights::of_bundle(bundle)?;
        let map = bundle.read_tensor_map()?;
        let tensors = architecture::tensors(bundle.config()).into_iter().filter_map(|expected| {
            let stored = map.tensors.get(&expected.name)?.clone();
            Some((expected, stored))
        });
        Ok(Self { weights, tensors: tensors.collect(), is_calibrated })
    }

    pub fn rounds_embeddings(&self) -> bool {
        self.tensors.iter().any(|(_, stored)| stored.file == layout::COMPACT_EMBEDDINGS)
    }

    pub fn is_quantised(&self) -> bool {
        self.tensors.iter().any(|(_, stored)| is_quantised_projection(stored))
    }

    /// `checkpoint` must have the same config.
    pub fn against_source(
        &self,
        checkpoint: &Checkpoint,
        progress: &dyn Progress,
    ) -> Result<BTreeMap<String, Audited>> {
        let source = Weights::of_checkpoint(checkpoint)?;
        let audited = self.each(progress, |name, stored| -> Result<_> {
            let tensor = checkpoint.tensor(name)?;
            let update = tensor.update().map(|update| update.factors(0..stored.shape[0]));
            let (error, is_faithful) =
                self.compare((&source, tensor.gain), update.transpose()?, name, stored);
            let fingerprint = is_faithful.then(|| self.fingerprint(name, stored));
            Ok(Audited { cost: TensorError { storage: stored.storage, error }, fingerprint })
        });
        audited.into_iter().map(|(name, audited)| Ok((name, audited?))).collect()
    }

    /// The tensors that are not as `record` has them, in the model's order. A fresh record is not hashed again.
    pub fn findings(
        &self,
        record: &BTreeMap<String, Audited>,
        is_fresh: bool,
        progress: &dyn Progress,
    ) -> Vec<Finding> {
        let is_right = self.each(progress, |name, stored| {
            let recorded = record.get(name).and_then(|audited| audited.fingerprint.as_ref());
            recorded.is_some_and(|recorded| is_fresh || *recorded == self.fingerprint(name, stored))
        });
        let wrong: Vec<_> = self.tensors.iter().filter(|(expected, _)| !is_right[&expected.name]).collect();
        let finding = |(index, (expected, stored)): (usize, &&(Expected, StoredTensor))| {
            let is_table = matches!(expected.role, Role::Embeddings | Role::Readout | Role::PositionRows);
            let others = wrong.len().saturating_sub(MOST_FINDINGS);
            let more = if index + 1 == MOST_FINDINGS && others > 0 {
                format!(", and {others} more tensors do not")
            } else {
                String::new()
            };
            let message = format!("`{}` does not hold the source's values{more}", stored.file);
            (if is_table { Cause::HostFiles } else { Cause::Weights })
                .finding(&expected.name, message)
                .in_layer(expected.layer())
        };
        wrong.iter().enumerate().take(MOST_FINDINGS).map(finding).collect()
    }

    fn each<T: Send>(
        &self,
        progress: &dyn Progress,
        work: impl Fn(&str, &StoredTensor) -> T + Sync,
    ) -> BTreeMap<String, T> {
        let bytes = |(_, stored): &(Expected, StoredTensor)| {
            d3pack_quantise::placed(stored).map(|(part, _)| part.bytes()).sum()
        };
        progress.begin("Auditing", self.tensors.iter().map(bytes).sum());
        let results = self.tensors.iter().par_bridge().map(|tensor @ (expected, stored)| {
            let result = work(&expected.name, stored);
            progress.advance(bytes(tensor));
            (expected.name.clone(), result)
        });
        results.collect()
    }

    fn compare(
        &self,
        (source, gain): (&Weights, f32),
        update: Option<Factors>,
        name: &str,
        stored: &StoredTensor,
    ) -> (Gap, bool) {
        let mut size = 0.0;
        let mut error = 0.0;
        let mut is_faithful = true;
        let encoding = d3pack_quantise::of(stored.storage);
        let scales = self.weights.bytes(name)[1];
        let is_calibrated = self.is_calibrated && is_quantised_projection(stored);
        let mut scales = scales.chunks((scales.len() / stored.shape[0]).max(1));
        let mut add = |expected: &[f32], found: &mut [f32]| {
            is_faithful &= !is_calibrated
                || encoding.may_be_calibrated(expected, found, scales.next().unwrap_or_default());
            let squares = vectorised!({
                found.iter_mut().zip(expected).for_each(|(found, expected)| *found -= expected);
                [sum_of_squares(expected), sum_of_squares(found)]
            });
            is_faithful &= is_calibrated
                || largest_magnitude(found) <= encoding.error_bound(largest_magnitude(expected));
            size += f64::from(squares[0]);
            error += f64::from(squares[1]);
        };
        if stored.shape.len() == 1 {
            add(&source.values(name), &mut self.weights.values(name));
        } else {
            let expected = source.matrix(name);
            let found = self.weights.matrix(name);
            let mut rows = [(); 2].map(|()| vec![0.0; expected.columns()]);
            for row in 0..expected.rows() {
                expected.read(row, 0, &mut rows[0]);
                if gain != 1.0 {
                    rows[0].iter_mut().for_each(|value| *value *= gain);
                }
                update.iter().for_each(|update| update.add_to(row, &mut rows[0]));
                found.read(row, 0, &mut rows[1]);
                let [expected_row, found_row] = &mut rows;
                add(expected_row, found_row);
                if (expected.rows() - 1 - row).is_multiple_of(CHUNK_BYTES.div_ceil(expected.columns())) {
                    source.release();
                    self.weights.release();
                }
            }
        }
        (Some((error / size.max(f64::MIN_POSITIVE)).sqrt()).into(), is_faithful)
    }

    fn fingerprint(&self, name: &str, stored: &StoredTensor) -> String {
        let mut hasher = HashingWriter::new(std::io::sink());
        let kind = serde_json::json!([stored.storage, stored.transform]).to_string();
        let [values, scales] = self.weights.bytes(name);
        for chunk in [kind.as_bytes(), scales, values].into_iter().flat_map(|part| part.chunks(CHUNK_BYTES)) {
            hasher.write_all(chunk).expect("a sink takes everything");
            if chunk.len() > 1 << 16 {
                self.weights.release();
            }
        }
        hasher.finish().1.sha256
    }
}

fn is_quantised_projection(stored: &StoredTensor) -> bool {
    stored.is_in_text_graph() && d3pack_quantise::of(stored.storage).is_quantised()
}
