//! Choosing each quantised projection's integers from the inputs that it sees, a layer at a time.
//!
//! The inputs are those of the source's own weights. So a projection's integers depend on no other's, and keeping
//! some in fp16 leaves the rest as they were.

mod requests;
mod store;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use d3pack_base::{Error, Fault, Progress, Result, Silent, text};
use d3pack_checkpoint::Checkpoint;
use d3pack_quantise::{Factor, Moments};
use d3pack_registry::format::StoredTensor;
use d3pack_runtime::lab::{Lab, Walk};
use rayon::prelude::*;

pub use self::requests::{BUILTIN, Requests};
pub use self::store::Calibrated;
use self::store::value_bytes;
use crate::Plan;
use crate::encode::{Slice, row_length};

/// Every token's state is in memory throughout, and more than this many gain next to nothing.
const MAX_TOKENS: usize = 131_072;
/// On fewer, calibrating has left answers further from the source's than rounding to nearest does; see
/// benchmarks/README.md. A request that is repeated counts once.
const MIN_TOKENS: usize = 500;
/// The rows of a tensor that are rounded together.
const STRIP_ROWS: usize = 256;

/// The bytes that calibrating this plan keeps in d3pack's cache while it runs.
pub fn scratch_bytes(plan: &Plan) -> u64 {
    let calibrated = plan.quantised_projections().filter(|_| plan.recipe.calibration.is_some());
    calibrated.map(|(_, stored)| value_bytes(stored)).sum()
}

impl Calibrated {
    /// Calibrates every quantised projection of `plan`.
    pub fn new(
        plan: &Plan,
        source: &Checkpoint,
        requests: &Requests,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let start = Instant::now();
        // An unmerged adapter plays no part, so that the integers are those of the base's bundle.
        let source = &source.as_stored_in(&plan.config)?;
        let (mut walk, tokens) = start_walk(source, requests, progress)?;
        let stored = BTreeMap::from_iter(plan.quantised_projections());
        let layers = plan.config.d3pack.text.layer_types.len();
        let calibrated = Self::empty(&stored)?;
        let first_layer = Instant::now();
        progress.begin("Calibrating", scratch_bytes(plan));
        for layer in 0..layers {
            // Projections that take the same input share its moments.
            let seen = Mutex::new(BTreeMap::new());
            let observe = |names: &[String], inputs: &[f32]| {
                let names: Vec<_> = names.iter().filter(|name| stored.contains_key(name)).cloned().collect();
                let Some(width) = names.first().map(|name| row_length(stored[name])) else { return };
                let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
                seen.entry(names).or_insert_with(|| Moments::new(width)).add(inputs);
            };
            walk.step(layer, &observe, || progress.keep_going())?;
            for (names, moments) in seen.into_inner().unwrap_or_else(PoisonError::into_inner) {
                let factor = moments.factor().ok_or_else(|| not_finite(plan, source, &names[0]))?;
                for name in &names {
                    calibrated.round(name, stored[name], source, &factor, progress)?;
                }
            }
            if layer == 0 {
                let left = text::duration(first_layer.elapsed() * (layers as u32 - 1));
                let layers = text::count(layers, "layer");
                progress.status("Calibrating", &format!("{layers} on {tokens} tokens, about {left} to go"));
            }
        }
        progress.end();
        let projections = text::count(stored.len(), "projection");
        let time = text::duration(start.elapsed());
        progress.status("Calibrated", &format!("{projections} on {} in {time}", requests.record));
        Ok(calibrated)
    }

    fn round(
        &self,
        name: &str,
        stored: &StoredTensor,
        source: &Checkpoint,
        factor: &Factor,
        progress: &dyn Progress,
    ) -> Result<()> {
        let source = source.tensor(name)?;
        let height = stored.shape[0];
        let strips = (0..height).into_par_iter().step_by(STRIP_ROWS).with_max_len(1).map(|first| {
            progress.keep_going()?;
            let slice = Slice { name, source, stored, rows: first..height.min(first + STRIP_ROWS) };
            let values = d3pack_quantise::of(stored.storage).calibrated(&slice.values()?, factor);
            progress.advance(values.len() as u64);
            self.write(&slice, &values)
        });
        strips.find_first(Result::is_err).unwrap_or(Ok(()))
    }
}

/// Every prompt, ready for the first layer, and their tokens. Nothing runs until all are known to be sound.
fn start_walk(source: &Checkpoint, requests: &Requests, progress: &dyn Progress) -> Result<(Walk, usize)> {
    progress.begin("Reading the calibration requests", 0);
    let mut lab = Lab::of_checkpoint(source, source.tokenizer()?.tokenizer)?;
    let mut tokens = 0;
    let mut distinct = HashMap::new();
    let is_used = requests.cases.check_each(|case| {
        let listed = match (tokens <= MAX_TOKENS).then(|| lab.model().prompter().tokens(&case.request)) {
            None => return Ok(false),
            Some(Err(error)) if requests.record.builtin && error.fault() == Some(&Fault::NoVisionTower) => {
                return Ok(false);
            }
            Some(listed) => listed?,
        };
        if let Some((id, Err(error))) = listed.questions.iter().find(|(_, ids)| ids.is_err()) {
            return Err(Error::input(format!("the question {id:?} cannot be asked: {error}"))
                .with_hint("correct or remove it"));
        }
        let own = listed.passes.iter().map(|pass| pass.tokens()).sum::<usize>();
        tokens += own;
        distinct.insert(case.request.fingerprint()?.whole, own);
        Ok(true)
    })?;
    let path = requests.cases.path.display();
    if tokens > MAX_TOKENS {
        let fitting = text::count(is_used.iter().filter(|&&is_used| is_used).count() - 1, "request");
        let message = format!("`{path}` has over {MAX_TOKENS} tokens, which is the limit for calibration");
        let hint = format!("keep at most its first {fitting}; 8,000 tokens are enough");
        return Err(Error::input(message).with_hint(hint));
    }
    let distinct_tokens: usize = distinct.values().sum();
    if distinct_tokens < MIN_TOKENS && !requests.are_recorded {
        return Err(Error::input(format!(
            "`{path}` has {distinct_tokens} tokens in distinct requests, and calibrating on under {MIN_TOKENS} can do more harm than good"
        ))
        .with_hint("give more requests, up to about 8,000 tokens; or use `--calibrate builtin`"));
    }
    let mut walk = Walk::new(source)?;
    for (case, _) in requests.cases.cases.iter().zip(is_used).filter(|(_, is_used)| *is_used) {
        progress.keep_going()?;
        walk.add(&mut lab, &case.request)?;
    }
    Ok((walk, tokens))
}

/// A damaged tensor is the likely cause, and converting finds it by name.
fn not_finite(plan: &Plan, source: &Checkpoint, projection: &str) -> Error {
    let damage = plan.files.iter().find_map(|file| file.write(source, None, &mut io::sink(), &Silent).err());
    damage.unwrap_or_else(|| {
        Error::input(format!("the inputs of `{projection}` overflow on the calibration requests"))
            .with_hint("the checkpoint is damaged or its training diverged; download or export it again")
    })
}
