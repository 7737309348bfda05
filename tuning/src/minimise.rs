//! L-BFGS for a convex function. Ours is computed in f32 products, so a step that gains nothing ends the search
//! where a general solver would report a failed line search.

use std::collections::VecDeque;

const MEMORY: usize = 10;
const MOST_STEPS: usize = 300;
/// The search ends when a step gains less than this share of the value.
const LEAST_GAIN: f64 = 2e-6;

fn dot(left: &[f32], right: &[f32]) -> f32 {
    let mut lanes = [0.0; 16];
    for (left, right) in left.chunks(16).zip(right.chunks(16)) {
        lanes.iter_mut().zip(left.iter().zip(right)).for_each(|(lane, (left, right))| *lane += left * right);
    }
    lanes.iter().sum()
}

fn add(target: &mut [f32], factor: f32, other: &[f32]) {
    target.iter_mut().zip(other).for_each(|(own, other)| *own += factor * other);
}

/// Moves `point` to the minimum. `evaluate` gives the value at a point, and writes its gradient.
pub fn minimise(point: &mut Vec<f32>, mut evaluate: impl FnMut(&[f32], &mut [f32]) -> f64) {
    let mut gradient = vec![0.0; point.len()];
    let mut value = evaluate(point, &mut gradient);
    // Each step, the change of the gradient over it, and their product.
    let mut history = VecDeque::<(Vec<f32>, Vec<f32>, f32)>::new();
    for _ in 0..MOST_STEPS {
        let ascent = scaled_by_curvature(&gradient, &history);
        let slope = f64::from(dot(&ascent, &gradient));
        let mut next_gradient = vec![0.0; point.len()];
        let found = (0..20).map(|halvings| 0.5f32.powi(halvings)).find_map(|length| {
            let mut next = point.clone();
            add(&mut next, -length, &ascent);
            let own = evaluate(&next, &mut next_gradient);
            (own < value - 1e-4 * f64::from(length) * slope).then_some((next, own))
        });
        let Some((next, next_value)) = found else { return };
        let mut step = next.clone();
        add(&mut step, -1.0, point);
        let mut change = next_gradient.clone();
        add(&mut change, -1.0, &gradient);
        let gain = value - next_value;
        (*point, value, gradient) = (next, next_value, next_gradient);
        if gain < LEAST_GAIN * value.abs() {
            return;
        }
        let curvature = dot(&step, &change);
        if curvature > 0.0 {
            history.truncate(MEMORY - 1);
            history.push_front((step, change, curvature));
        }
    }
}

/// The gradient times the inverse Hessian that `history`, newest first, implies.
fn scaled_by_curvature(gradient: &[f32], history: &VecDeque<(Vec<f32>, Vec<f32>, f32)>) -> Vec<f32> {
    let mut scaled = gradient.to_vec();
    let shares = Vec::from_iter(history.iter().map(|(step, change, curvature)| {
        let share = dot(step, &scaled) / curvature;
        add(&mut scaled, -share, change);
        share
    }));
    let first = || 1.0 / dot(gradient, gradient).sqrt().max(1.0);
    let scale = history.front().map_or_else(first, |(_, change, curvature)| curvature / dot(change, change));
    scaled.iter_mut().for_each(|own| *own *= scale);
    for ((step, change, curvature), share) in history.iter().zip(shares).rev() {
        let back = dot(change, &scaled) / curvature;
        add(&mut scaled, share - back, step);
    }
    scaled
}
