use d3pack_registry::format::Storage;

use super::*;

/// Values from -1 to 1.
fn noise(length: usize, seed: u64) -> Vec<f32> {
    let next = |state: &u64| {
        Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407))
    };
    let states = std::iter::successors(Some(seed), next).skip(2).take(length);
    states.map(|state| (state >> 40) as f32 / 8_388_608.0 - 1.0).collect()
}

/// Rows in which each column is mostly its neighbour, at sizes that differ.
fn inputs(rows: usize, columns: usize) -> Vec<f32> {
    let mut values = noise(rows * columns, 1);
    for row in values.chunks_mut(columns) {
        (1..columns).for_each(|column| row[column] += 0.95 * row[column - 1]);
        row.iter_mut().enumerate().for_each(|(column, value)| *value *= 1.0 + (column * 7 % 5) as f32);
    }
    values
}

fn calibrate(storage: Storage, weights: &[f32], inputs: &[f32], columns: usize) -> (Vec<f32>, Vec<u8>) {
    let encoding = crate::of(storage);
    let mut moments = Moments::new(columns);
    inputs.chunks(100 * columns).for_each(|batch| moments.add(batch));
    let values = encoding.calibrated(weights, &moments.factor().unwrap());
    let scales = encoding.round(&mut weights.to_vec(), columns);
    (encoding.matrix(&values, &scales, columns).to_vec(), scales)
}

/// The paper's first form, in f64: round a column, update the rest by the inverse, and remove it from the inverse.
fn by_the_paper(row: &[f32], steps: &[f32], inputs: &[f32], grid: Grid) -> Vec<f32> {
    let size = row.len();
    let sum =
        |i: usize, j: usize| inputs.chunks(size).map(|x| f64::from(x[i]) * f64::from(x[j])).sum::<f64>();
    let diagonal: Vec<_> = (0..size).map(|i| sum(i, i)).collect();
    let mean = diagonal.iter().sum::<f64>() / size as f64;
    let damping = |i: usize| 0.01 * mean + 0.001 * diagonal[i];
    let mut inverse: Vec<Vec<_>> = (0..size)
        .map(|i| (0..size).map(|j| sum(i, j) + if i == j { damping(i) } else { 0.0 }).collect())
        .collect();
    for k in 0..size {
        let pivot = std::mem::replace(&mut inverse[k][k], 1.0);
        inverse[k].iter_mut().for_each(|value| *value /= pivot);
        let own = inverse[k].clone();
        for (_, other) in inverse.iter_mut().enumerate().filter(|(i, _)| *i != k) {
            let share = std::mem::replace(&mut other[k], 0.0);
            other.iter_mut().zip(&own).for_each(|(value, own)| *value -= share * own);
        }
    }
    let mut order: Vec<_> = (0..size).collect();
    order.sort_by(|&a, &b| diagonal[b].total_cmp(&diagonal[a]));
    let mut weights = row.iter().map(|&weight| f64::from(weight)).collect::<Vec<_>>();
    let mut rounded = vec![0.0; size];
    for k in order {
        let step = steps[k / (size / steps.len())];
        rounded[k] = ((weights[k] / f64::from(step)).round() as f32).clamp(grid.least, grid.most) * step;
        let own = inverse[k].clone();
        let error = (weights[k] - f64::from(rounded[k])) / inverse[k][k];
        for (i, other) in inverse.iter_mut().enumerate() {
            weights[i] -= error * own[i];
            other.iter_mut().zip(&own).for_each(|(value, share)| *value -= own[i] * share / own[k]);
        }
    }
    rounded
}

#[test]
fn it_chooses_the_integers_that_the_papers_algorithm_does() {
    // Wider than a stripe, and no multiple of a leaf.
    let rows = 10;
    let columns = 208;
    let weights = noise(rows * columns, 2);
    let inputs = inputs(450, columns);
    for storage in [Storage::Int8, Storage::Int4] {
        let (found, scales) = calibrate(storage, &weights, &inputs, columns);
        let grid = crate::of(storage).grid().unwrap();
        let agrees = |&row: &usize| {
            let span = row * columns..(row + 1) * columns;
            let scales = scales.chunks(scales.len() / rows).nth(row).unwrap();
            by_the_paper(&weights[span.clone()], &steps(scales), &inputs, grid) == found[span]
        };
        // A near tie can fall either way in f32, and then the rest of its row differs.
        assert!((0..rows).filter(agrees).count() >= 8, "{storage}");
    }
}

#[test]
fn inputs_of_zero_leave_the_nearest_values_and_those_beyond_f32_are_refused() {
    let mut weights = noise(64, 3);
    weights[..16].fill(0.0);
    for storage in [Storage::Int8, Storage::Int4] {
        let mut nearest = weights.clone();
        crate::of(storage).round(&mut nearest, 32);
        assert_eq!(calibrate(storage, &weights, &[0.0; 64], 32).0, nearest);
    }
    for bad in [f32::NAN, 1e30] {
        let mut moments = Moments::new(2);
        moments.add(&[1.0, bad]);
        assert!(moments.factor().is_none());
    }
}

#[test]
fn a_calibrated_row_is_told_from_a_damaged_one() {
    // So few inputs move values far.
    let weights = noise(96, 4);
    let inputs = inputs(5, 96);
    for storage in [Storage::Int8, Storage::Int4] {
        let (mut found, mut scales) = calibrate(storage, &weights, &inputs, 96);
        let encoding = crate::of(storage);
        assert!(encoding.may_be_calibrated(&weights, &found, &scales));
        scales[0] ^= 1;
        assert!(!encoding.may_be_calibrated(&weights, &found, &scales));
        scales[0] ^= 1;
        let distance = |index: usize| (weights[index] - weights[0]).abs();
        found.swap(0, (0..16).max_by(|&a, &b| distance(a).total_cmp(&distance(b))).unwrap());
        assert!(!encoding.may_be_calibrated(&weights, &found, &scales));
    }
}
