//! Where tokens and patches are: the text model's M-RoPE, and the tower's rope and position rows.

use d3pack_registry::bundle_config::{Rope, Vision};

use crate::media::Grid;

/// The cosines and sines of each row's angles, with the angles given twice over.
#[derive(Default)]
pub(crate) struct Rotation {
    pub cos: Vec<f32>,
    pub sin: Vec<f32>,
}

impl Rotation {
    fn push_row(&mut self, angles: impl Iterator<Item = f64>) {
        let start = self.cos.len();
        for angle in angles {
            // The system's functions differ in the last bit, which would reach a calibrated bundle's bytes.
            let (sin, cos) = libm::sincos(angle);
            self.cos.push(cos as f32);
            self.sin.push(sin as f32);
        }
        self.cos.extend_from_within(start..);
        self.sin.extend_from_within(start..);
    }
}

fn frequencies(theta: f64, count: usize) -> Vec<f64> {
    (0..count).map(|index| libm::pow(theta, -(index as f64) / count as f64)).collect()
}

/// Each token's time, row and column, counting from `first`, and where a later token would go on. `grids` has the
/// pad token and grid of each image or frame pair.
pub(crate) fn token_positions(
    ids: &[u32],
    grids: impl Iterator<Item = (u32, Grid)>,
    first: usize,
) -> (Vec<[usize; 3]>, usize) {
    let mut grids = grids.peekable();
    let mut positions = Vec::with_capacity(ids.len());
    let mut next = first;
    while let Some(id) = ids.get(positions.len()) {
        let (rows, columns) = grids.next_if(|(pad, _)| pad == id).map_or((1, 1), |(_, grid)| grid.merged());
        positions
            .extend((0..rows * columns).map(|index| [next, next + index / columns, next + index % columns]));
        next += rows.max(columns);
    }
    (positions, next)
}

pub(crate) fn text_rotation(positions: &[[usize; 3]], rope: &Rope) -> Rotation {
    let frequencies = frequencies(rope.theta, rope.rotary_dim / 2);
    let axis = |index: usize| if index < 3 * rope.mrope_section[index % 3] { index % 3 } else { 0 };
    let mut rotation = Rotation::default();
    for position in positions {
        let angles =
            frequencies.iter().enumerate().map(|(index, frequency)| position[axis(index)] as f64 * frequency);
        rotation.push_row(angles);
    }
    rotation
}

pub(crate) fn vision_rotation(grid: Grid, vision: &Vision) -> Rotation {
    let frequencies = frequencies(vision.rope_theta, vision.head_dim() / 4);
    let angles = |place: usize| frequencies.iter().map(move |frequency| place as f64 * frequency);
    let mut rotation = Rotation::default();
    for (row, column) in grid.patch_order() {
        rotation.push_row(angles(row).chain(angles(column)));
    }
    rotation
}

/// The square table of learned positions, sampled bilinearly at each patch with the corners aligned.
pub(crate) fn position_rows(grid: Grid, table: &[f32], vision: &Vision) -> Vec<f32> {
    let side = vision.num_position_embeddings.isqrt();
    let width = vision.hidden_size;
    let neighbours = |index: usize, count: usize| {
        let place = (index * (side - 1)) as f64 / (count - 1).max(1) as f64;
        let lower = place as usize;
        [(lower, 1.0 - place.fract()), ((lower + 1).min(side - 1), place.fract())]
    };
    let mut rows = vec![0.0; grid.patches() * width];
    for ((row, column), sums) in grid.patch_order().zip(rows.chunks_exact_mut(width)) {
        for (y, y_weight) in neighbours(row, grid.rows) {
            for (x, x_weight) in neighbours(column, grid.columns) {
                let weight = (y_weight * x_weight) as f32;
                let values = &table[(y * side + x) * width..][..width];
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }
    rows
}
