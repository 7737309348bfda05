//! Multiplying activations by named weights.

use d3pack_kernels::{Matrix, MatrixMut, QuantisedRows, Right, Rounding, Update, matmul, matmul_int16};

use crate::engine::Products;
use crate::engine::weights::Weights;

/// Sees each input, with the weights that it is about to meet.
pub type Observer<'a> = &'a (dyn Fn(&[String], &[f32]) + Sync);

pub struct Projector<'a> {
    pub weights: &'a Weights,
    /// Absent in the exact mode.
    rounded: Option<QuantisedRows>,
    pub observer: Option<Observer<'a>>,
}

impl<'a> Projector<'a> {
    pub fn new(weights: &'a Weights, products: Products) -> Self {
        let rounded = match products {
            Products::Fp32 => None,
            Products::Int8Weights => Some(QuantisedRows::default()),
            Products::RoundedWeights => Some(QuantisedRows::for_floats()),
        };
        Self { weights, rounded, observer: None }
    }

    /// Projects `input` by each of the layers under `prefix`, into that layer's output.
    pub fn project<const N: usize>(
        &mut self,
        input: &[f32],
        prefix: &str,
        outputs: [(&str, &mut [f32]); N],
        update: Update,
    ) {
        let mut is_rounded = false;
        let names = outputs.each_ref().map(|(layer, _)| format!("{prefix}.{layer}.weight"));
        self.observer.iter().for_each(|observe| observe(&names, input));
        for (name, (layer, output)) in names.into_iter().zip(outputs) {
            let (holder, rounding) = self.weights.holder(&name);
            let weights = holder.matrix(&name);
            // A source's adapter runs unmerged too, as in training, so that the converter's merge is checked.
            let update = holder.update(&name).map_or(update, |([a, b], scale)| {
                let exact = |factor| Right::Weights(factor, Rounding::None);
                let mut low = vec![0.0; input.len() / a.columns() * a.rows()];
                matmul(
                    Matrix::new(input, a.columns()),
                    exact(a),
                    MatrixMut::new(&mut low, a.rows()),
                    Update::Overwrite,
                );
                low.iter_mut().for_each(|value| *value *= scale);
                matmul(Matrix::new(&low, a.rows()), exact(b), MatrixMut::new(output, b.rows()), update);
                Update::Add
            });
            let input = Matrix::new(input, weights.columns());
            let output = MatrixMut::new(output, weights.rows());
            // These two are tiny, and feed an exponential.
            let is_gate = matches!(layer, "in_proj_a" | "in_proj_b");
            match self.rounded.as_mut().filter(|rounded| rounded.suits(&weights) && !is_gate) {
                Some(rounded) => {
                    if !std::mem::replace(&mut is_rounded, true) {
                        rounded.set(input);
                    }
                    matmul_int16(rounded, weights, output, update);
                }
                None => matmul(input, Right::Weights(weights, rounding), output, update),
            }
        }
    }
}
