//! Many prompts going through a source's text model a layer at a time, for calibration to watch.

use d3pack_base::Result;
use d3pack_checkpoint::Checkpoint;

use super::{Lab, Weights};
use crate::Request;
use crate::engine::native::{JOINED_TOKENS, NativeEngine, Observer};
use crate::engine::{Products, TextInput};

/// Only the prompts' residual streams and one layer's weights are in memory.
pub struct Walk {
    engine: NativeEngine,
    /// Each has its residual stream for `hidden`.
    batches: Vec<TextInput>,
}

impl Walk {
    /// With no prompts yet.
    pub fn new(source: &Checkpoint) -> Result<Self> {
        let config = source.config().clone();
        let weights = Weights::of_checkpoint(source)?;
        Ok(Self { engine: NativeEngine::new(config, weights, Products::Fp32), batches: Vec::new() })
    }

    /// Adds the prompts of a request, which `lab` builds from the same source. Its tower runs now.
    pub fn add(&mut self, lab: &mut Lab, request: &Request) -> Result<()> {
        for pass in lab.passes(request)? {
            match self.batches.last_mut().filter(|batch| batch.tokens + pass.tokens <= JOINED_TOKENS) {
                Some(batch) => batch.append(pass),
                None => self.batches.push(pass),
            }
        }
        Ok(())
    }

    /// Takes every prompt through the next layer, which is `layer`. `between` is called after each batch.
    pub fn step(&mut self, layer: usize, observer: Observer, between: impl Fn() -> Result<()>) -> Result<()> {
        for batch in &mut self.batches {
            let before = std::mem::take(&mut batch.hidden);
            batch.hidden = self.engine.observed_layer(batch, layer, before, observer);
            between()?;
        }
        self.engine.weights.release();
        Ok(())
    }
}
