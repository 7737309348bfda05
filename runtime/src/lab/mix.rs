//! A bundle as it would answer with some of its projections in fp16, without writing that bundle.

use std::collections::BTreeSet;

use d3pack_base::Result;
use d3pack_checkpoint::Checkpoint;
use d3pack_registry::BundleConfig;
use rayon::prelude::*;

use super::{Lab, Weights, tapped_native};
use crate::Request;
use crate::engine::native::NativeEngine;
use crate::engine::{Products, TextInput};

/// Some prompts on their way through the text model, to try its projections one at a time from the first layer
/// to the last. No layer before a projection's own runs again, which halves the work.
pub struct Sweep {
    engine: NativeEngine,
    /// Each prompt, with its residual stream before `layer`.
    prompts: Vec<(TextInput, Vec<f32>)>,
    layer: usize,
}

impl Lab {
    /// Answers from now on as the bundle would with just these projections of its source kept in fp16.
    pub fn keep_fp16(&mut self, source: &Checkpoint, projections: BTreeSet<String>) -> Result<()> {
        let (config, weights) = self.mixed(source, projections)?;
        self.model.engine = tapped_native(&config, weights, &self.tap);
        Ok(())
    }

    /// A sweep with no prompts yet.
    pub fn sweep(&self, source: &Checkpoint) -> Result<Sweep> {
        let (config, weights) = self.mixed(source, BTreeSet::new())?;
        // On trained weights, the noise of the 16-bit products would hide one projection's rounding.
        Ok(Sweep {
            engine: NativeEngine::new(config, weights, Products::Fp32),
            prompts: Vec::new(),
            layer: 0,
        })
    }

    /// Adds the pass of `request` that has this index to a sweep that has not started.
    pub fn add_prompt(&mut self, sweep: &mut Sweep, request: &Request, pass: usize) -> Result<()> {
        let input = self.passes(request)?.into_iter().nth(pass);
        sweep.prompts.extend(input.map(|input| (input.clone(), input.hidden)));
        Ok(())
    }

    fn mixed(&self, source: &Checkpoint, projections: BTreeSet<String>) -> Result<(BundleConfig, Weights)> {
        let bundle = self.bundle()?;
        Ok((bundle.config().clone(), Weights::of_bundle(bundle)?.with_fp16(source, projections)?))
    }
}

impl Sweep {
    /// The tokens of all its prompts.
    pub fn tokens(&self) -> usize {
        self.prompts.iter().map(|(input, _)| input.tokens).sum()
    }

    /// The final states of every prompt, end to end, with these projections in fp16. None of them lies before
    /// `layer`, which is not before that of the last call.
    pub fn states(&mut self, layer: usize, projections: BTreeSet<String>) -> Vec<f32> {
        let engine = &mut self.engine;
        for (input, x) in &mut self.prompts {
            *x = engine.text_layers(input, self.layer..layer, std::mem::take(x));
        }
        self.layer = layer;
        engine.weights.set_fp16(projections);
        // Short prompts leave threads idle between products, so they run side by side.
        let rest = layer..engine.config.d3pack.text.layer_types.len();
        let states = self
            .prompts
            .par_iter()
            .flat_map_iter(|(input, x)| engine.text_layers(input, rest.clone(), x.clone()));
        let states = states.collect();
        engine.weights.set_fp16(BTreeSet::new());
        states
    }
}
