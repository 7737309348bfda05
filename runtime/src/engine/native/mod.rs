//! The model written directly, with no padding and no graph.
//!
//! It is the reference that converted graphs are compared with, so it shares no logic with the converter:
//! DeltaNet, for one, runs token by token here and in chunks there.
//!
//! Its fp32 arithmetic is the same on every CPU, and calibration rounds by it. So a change to it, even to the order
//! of a sum, changes calibrated bundles.

mod attention;
mod delta;
mod full;
mod pass;
mod projector;
mod rows;
mod text;
mod vision;

use d3pack_base::Result;
use d3pack_registry::BundleConfig;

pub use self::projector::Observer;
use crate::Cancellation;
use crate::engine::weights::Weights;
use crate::engine::{Engine, Products, TextInput, VisionInput};
use crate::lab::Tap;

/// Short prompts run together, which decodes the weights once for all. It changes no bit of their answers.
pub(crate) const JOINED_TOKENS: usize = 1536;

pub(crate) struct NativeEngine {
    pub config: BundleConfig,
    pub weights: Weights,
    pub products: Products,
    pub tap: Option<Tap>,
    /// Whether it holds only one layer's weights at a time, as it seldom runs or shares its memory.
    pub is_frugal: bool,
    /// Once it is cancelled, a run ends at the next layer with no rows.
    pub cancellation: Cancellation,
}

impl NativeEngine {
    pub fn new(config: BundleConfig, weights: Weights, products: Products) -> Self {
        Self { config, weights, products, tap: None, is_frugal: false, cancellation: Cancellation::default() }
    }

    fn finished_layer(&self, rows: &mut [f32]) {
        if let Some(tap) = &self.tap {
            tap.record_layer(rows);
            tap.steer(rows);
        }
        if self.is_frugal {
            self.weights.release();
        }
    }
}

impl Engine for NativeEngine {
    fn text(&mut self, input: &TextInput) -> Result<Vec<f32>> {
        let rows =
            self.text_layers(input, 0..self.config.d3pack.text.layer_types.len(), input.hidden.clone());
        self.cancellation.check().map(|()| rows)
    }

    fn vision(&mut self, input: &VisionInput) -> Result<Vec<f32>> {
        let rows = self.run_tower(input);
        self.cancellation.check().map(|()| rows)
    }

    fn watch(&mut self, cancellation: Cancellation) {
        self.cancellation = cancellation;
    }

    fn set_products(&mut self, products: Products) {
        self.products = products;
    }

    fn joined_tokens(&self) -> usize {
        JOINED_TOKENS
    }

    fn release(&self) {
        self.weights.release();
    }
}
