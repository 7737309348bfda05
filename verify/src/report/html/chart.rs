//! One figure for each layer, on a logarithmic axis, as inline SVG.

use askama::Template;
use d3pack_base::Gap;

const LEFT: f64 = 58.0;
const RIGHT: f64 = 328.0;
const TOP: f64 = 20.0;
const BOTTOM: f64 = 166.0;
/// Smaller figures, and zero, lie on the bottom of the axis.
const MOST_DECADES: i32 = 12;

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart {
    caption: String,
    /// The vertical axis's label.
    axis: &'static str,
    values: Vec<Gap>,
    limit: Option<f64>,
    /// The powers of ten that enclose the values.
    low: i32,
    high: i32,
}

impl Chart {
    pub fn new(caption: String, axis: &'static str, values: Vec<Gap>, limit: Option<f64>) -> Self {
        let powers =
            values.iter().map(|value| value.0).chain(limit).map(f64::log10).filter(|power| power.is_finite());
        let high = powers.clone().map(|power| power.ceil() as i32).max().unwrap_or(0);
        let low =
            powers.map(|power| power.floor() as i32).min().unwrap_or(-6).clamp(high - MOST_DECADES, high - 1);
        Self { caption, axis, values, limit, low, high }
    }

    fn x(&self, layer: &usize) -> String {
        format!("{:.1}", LEFT + (RIGHT - LEFT) * (*layer as f64 + 0.5) / self.values.len() as f64)
    }

    fn y(&self, value: &f64) -> String {
        let share =
            (value.max(f64::MIN_POSITIVE).log10() - f64::from(self.low)) / f64::from(self.high - self.low);
        format!("{:.1}", BOTTOM - (BOTTOM - TOP) * share.clamp(0.0, 1.0))
    }

    /// The powers of ten that get a line, each with its height.
    fn grid(&self) -> impl Iterator<Item = (i32, String)> {
        let step = ((self.high - self.low) as usize).div_ceil(6);
        (self.low..=self.high).step_by(step).map(|power| (power, self.y(&10f64.powi(power))))
    }

    fn labelled_layers(&self) -> impl Iterator<Item = usize> {
        (0..self.values.len()).step_by(self.values.len().div_ceil(8).max(1))
    }

    fn is_over(&self, value: &Gap) -> bool {
        self.limit.is_some_and(|limit| value.exceeds(limit))
    }

    fn first_broken(&self) -> Option<usize> {
        self.values.iter().position(|value| !value.0.is_finite())
    }
}
