//! Fitting a question's readout and temperature to the final hidden states of labelled cases. No model runs here.

mod choice;
mod examples;
mod minimise;
mod regression;
#[cfg(test)]
mod tests;
mod trial;

pub use choice::{Choice, FP16_MEAN_CHANGE, choose};
pub use examples::{Example, Examples};
