//! One figure for each layer, on a logarithmic axis, as inline SVG.

use d3pack_eval::Gap;

use super::markup::escape;

const LEFT: f64 = 58.0;
const RIGHT: f64 = 328.0;
const TOP: f64 = 20.0;
const BOTTOM: f64 = 166.0;
/// Smaller figures, and zero, lie on the bottom of the axis.
const MOST_DECADES: i32 = 12;

/// A chart with this caption and label for its vertical axis, both plain text.
pub fn by_layer(caption: &str, axis: &str, values: &[Gap], limit: Option<f64>) -> String {
    let (low, high) = decades(values.iter().map(|value| value.0).chain(limit));
    let x = |layer: usize| LEFT + (RIGHT - LEFT) * (layer as f64 + 0.5) / values.len() as f64;
    let y = |power: f64| {
        BOTTOM - (BOTTOM - TOP) * ((power - f64::from(low)) / f64::from(high - low)).clamp(0.0, 1.0)
    };
    let rule = |class: &str, y: f64| {
        format!("<line class=\"{class}\" x1=\"{LEFT}\" x2=\"{RIGHT}\" y1=\"{y:.1}\" y2=\"{y:.1}\"/>")
    };
    let mut svg = String::new();
    for power in (low..=high).step_by(((high - low) as usize).div_ceil(6)) {
        let y = y(power.into());
        svg += &(rule("grid", y) + &label("end", LEFT - 5.0, y + 4.0, &format!("1e{power}")));
    }
    for layer in (0..values.len()).step_by(values.len().div_ceil(8).max(1)) {
        svg += &label("middle", x(layer), BOTTOM + 16.0, &layer.to_string());
    }
    svg += &label("middle", (LEFT + RIGHT) / 2.0, BOTTOM + 31.0, "layer");
    svg +=
        &format!("<g transform=\"rotate(-90)\">{}</g>", label("middle", -(TOP + BOTTOM) / 2.0, 12.0, axis));
    if let Some(limit) = limit {
        let y = y(limit.log10());
        svg += &(rule("limit", y) + &label("end", RIGHT, y - 5.0, &format!("limit {limit}")));
    }
    let (mut line, mut marks) = (String::new(), String::new());
    for (layer, value) in values.iter().enumerate() {
        let (x, title) = (x(layer), format!("<title>layer {layer}: {value}</title>"));
        if value.0.is_finite() {
            let y = y(value.0.max(f64::MIN_POSITIVE).log10());
            let class =
                if limit.is_some_and(|limit| value.exceeds(limit)) { " class=\"failed\"" } else { "" };
            line += &format!("{x:.1},{y:.1} ");
            marks += &format!("<circle{class} cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"2.5\">{title}</circle>");
        } else {
            marks += &format!("<path class=\"failed\" d=\"M{x:.1} 1l4 8h-8z\">{title}</path>");
        }
    }
    let broken = values.iter().position(|value| !value.0.is_finite());
    let broken = broken.map(|layer| format!(" <b class=\"failed\">▲ not finite, first in layer {layer}</b>"));
    format!(
        "<figure><figcaption>{caption}{}</figcaption><svg viewBox=\"0 0 336 202\" role=\"img\" aria-label=\"{caption}\">\
         {svg}<polyline points=\"{line}\"/>{marks}</svg></figure>\n",
        broken.unwrap_or_default(),
        caption = escape(caption),
    )
}

/// The powers of ten that enclose the values.
fn decades(values: impl Iterator<Item = f64>) -> (i32, i32) {
    let powers: Vec<_> = values.map(f64::log10).filter(|power| power.is_finite()).collect();
    let high = powers.iter().map(|power| power.ceil() as i32).max().unwrap_or(0);
    let low = powers.iter().map(|power| power.floor() as i32).min().unwrap_or(-6);
    (low.clamp(high - MOST_DECADES, high - 1), high)
}

fn label(anchor: &str, x: f64, y: f64, text: &str) -> String {
    format!("<text text-anchor=\"{anchor}\" x=\"{x:.1}\" y=\"{y:.1}\">{}</text>", escape(text))
}
