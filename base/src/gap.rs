//! Differences that NaN cannot slip through.

use serde::{Deserialize, Serialize};

/// A measured difference. Anything not finite counts as infinite, and is null in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(from = "Option<f64>")]
pub struct Gap(pub f64);

impl From<Option<f64>> for Gap {
    fn from(value: Option<f64>) -> Self {
        Self(value.filter(|value| value.is_finite()).unwrap_or(f64::INFINITY))
    }
}

impl Gap {
    /// The largest of `values`, or zero if there are none.
    pub fn largest(values: impl IntoIterator<Item = Gap>) -> Self {
        values.into_iter().fold(Self(0.0), |largest, gap| if gap > largest { gap } else { largest })
    }

    /// The largest change of any probability.
    pub fn between(expected: &[f64], found: &[f64]) -> Self {
        if expected.len() != found.len() {
            return None.into();
        }
        Self::largest(expected.iter().zip(found).map(|(a, b)| Some((a - b).abs()).into()))
    }

    /// The largest error of any row of `width` values, relative to that row's length.
    pub fn of_rows(expected: &[f32], found: &[f32], width: usize) -> Self {
        if expected.len() != found.len() || expected.is_empty() || width == 0 {
            return None.into();
        }
        Self::largest(expected.chunks(width).zip(found.chunks(width)).map(|(expected, found)| {
            let size: f64 = expected.iter().map(|&value| f64::from(value).powi(2)).sum();
            let error: f64 =
                expected.iter().zip(found).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum();
            Some((error / size.max(f64::MIN_POSITIVE)).sqrt()).into()
        }))
    }

    /// Whether it is beyond `limit`.
    pub fn exceeds(self, limit: f64) -> bool {
        self.0 > limit
    }
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            value if value.is_infinite() => f.write_str("not finite"),
            value if value > 0.0 && value < 1e-3 => write!(f, "{value:.1e}"),
            value => write!(f, "{value:.4}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_and_missing_values_exceed_every_limit() {
        assert!(Gap::between(&[0.5, 0.5], &[f64::NAN, 0.5]).exceeds(1e9));
        assert!(Gap::between(&[0.5, 0.5], &[0.5]).exceeds(1e9));
        assert!(Gap::of_rows(&[1.0, 1.0], &[1.0, f32::NAN], 1).exceeds(1e9));
        assert!(Gap::of_rows(&[], &[], 1).exceeds(1e9));
        let stored = serde_json::to_string(&Gap::from(None)).unwrap();
        assert!(serde_json::from_str::<Gap>(&stored).unwrap().exceeds(1e9));
    }

    #[test]
    fn the_worst_row_counts() {
        assert_eq!(Gap::of_rows(&[300.0, 400.0, 3.0, 4.0], &[300.0, 401.0, 3.0, 5.0], 2), Gap(0.2));
    }
}
