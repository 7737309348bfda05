//! From the distributions over a box's four edges to the box and its confidence.

use serde::Serialize;

/// The steps of the scale on which an edge is read.
pub(crate) const BINS: usize = 128;
const SAMPLES: usize = 512;
/// The root of x⁵ = x + 1, whose powers spread samples evenly over four dimensions.
const PHI: f64 = 1.167_303_978_261_418_7;
const LEAST_OVERLAP: f64 = 0.5;

/// A box, as fractions of its picture's height and width from the top left corner.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Edges {
    /// From 0 to 1, and less than `bottom`.
    pub top: f64,
    /// From 0 to 1.
    pub bottom: f64,
    /// From 0 to 1, and less than `right`.
    pub left: f64,
    /// From 0 to 1.
    pub right: f64,
}

impl Edges {
    fn area(self) -> f64 {
        (self.bottom - self.top).max(0.0) * (self.right - self.left).max(0.0)
    }

    /// Intersection over union. It is 0 if `other` is empty or inside out.
    fn overlap(self, other: Self) -> f64 {
        let common = Self {
            top: self.top.max(other.top),
            bottom: self.bottom.min(other.bottom),
            left: self.left.max(other.left),
            right: self.right.min(other.right),
        };
        common.area() / (self.area() + other.area() - common.area())
    }
}

fn centre(bin: usize) -> f64 {
    (bin as f64 + 0.5) / BINS as f64
}

/// The expected box, from the finite distributions of its top, bottom, left and right, and its confidence.
pub(crate) fn locate(distributions: &[Vec<f64>; 4], calibration: &[[f64; 2]]) -> (Edges, f64) {
    let expected = |bins: &Vec<f64>| bins.iter().enumerate().map(|(bin, p)| p * centre(bin)).sum::<f64>();
    let in_order = |near: f64, far: f64| {
        let middle = (near + far) / 2.0;
        let half = 0.5 / BINS as f64;
        if near < far { (near, far) } else { ((middle - half).max(0.0), (middle + half).min(1.0)) }
    };
    let [top, bottom, left, right] = distributions.each_ref().map(expected);
    let (top, bottom) = in_order(top, bottom);
    let (left, right) = in_order(left, right);
    let edges = Edges { top, bottom, left, right };
    (edges, interpolate(calibration, agreement(distributions, edges)))
}

/// The share of a fixed set of samples from the distributions that overlap `edges`.
fn agreement(distributions: &[Vec<f64>; 4], edges: Edges) -> f64 {
    let cumulative = distributions.each_ref().map(|bins| {
        let running = bins.iter().scan(0.0, |sum, p| {
            *sum += p;
            Some(*sum)
        });
        running.collect::<Vec<f64>>()
    });
    let overlaps = |&sample: &usize| {
        let [top, bottom, left, right] = std::array::from_fn(|edge| {
            let quantile = (0.5 + sample as f64 * PHI.powi(-(edge as i32 + 1))).fract();
            centre(cumulative[edge].partition_point(|&sum| sum < quantile).min(BINS - 1))
        });
        edges.overlap(Edges { top, bottom, left, right }) >= LEAST_OVERLAP
    };
    (1..=SAMPLES).filter(overlaps).count() as f64 / SAMPLES as f64
}

/// Linear between the table's pairs and flat beyond them. An empty table changes nothing.
fn interpolate(table: &[[f64; 2]], raw: f64) -> f64 {
    let (below, above) = table.split_at(table.partition_point(|&[x, _]| x <= raw));
    match (below.last(), above.first()) {
        (Some([x0, y0]), Some([x1, y1])) => y0 + (y1 - y0) * (raw - x0) / (x1 - x0),
        (Some(&[_, y]), None) | (None, Some(&[_, y])) => y,
        (None, None) => raw,
    }
}
