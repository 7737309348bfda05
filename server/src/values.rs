//! A bound on a body's JSON values. Once parsed, each can take a hundred times its text.

use d3pack_base::{Error, Fault, Result};

/// The model's positions. Every value in a prompt takes at least one.
pub const MAX_VALUES: usize = 262_144;

/// It builds nothing, and leaves JSON that is broken to the parser.
pub fn check_count(json: &[u8]) -> Result<()> {
    if inner_values(json) < MAX_VALUES {
        return Ok(());
    }
    Err(Error::input(format!("the body has more than the limit of {MAX_VALUES} JSON values"))
        .with_hint("send less at once")
        .because(Fault::OverLimit { unit: "JSON values", limit: MAX_VALUES as u64 }))
}

/// Each value but the outermost comes after a comma, or is the first in its brackets.
fn inner_values(json: &[u8]) -> usize {
    let mut count = 0;
    let mut has_just_opened = false;
    let mut bytes = json.iter().filter(|byte| !byte.is_ascii_whitespace());
    while let Some(byte) = bytes.next() {
        count += usize::from(*byte == b',' || (has_just_opened && !matches!(byte, b']' | b'}')));
        has_just_opened = matches!(byte, b'[' | b'{');
        if *byte == b'"' {
            while let Some(inside) = bytes.next().filter(|inside| **inside != b'"') {
                if *inside == b'\\' {
                    bytes.next();
                }
            }
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A value, and how many it has in all.
    fn random(below: &mut impl FnMut(usize) -> usize, depth: usize) -> (Value, usize) {
        const TEXTS: [&str; 6] = ["", "a,b", "[{", "\\", "\",\" ", "\\\"]"];
        if depth == 0 || below(3) == 0 {
            return (if below(2) == 0 { json!(TEXTS[below(6)]) } else { json!(-1.5) }, 1);
        }
        let (items, counts): (Vec<_>, Vec<_>) = (0..below(5)).map(|_| random(below, depth - 1)).unzip();
        let whole = if below(2) == 0 { Value::from(items) } else { TEXTS.into_iter().zip(items).collect() };
        (whole, 1 + counts.iter().sum::<usize>())
    }

    #[test]
    fn it_counts_the_values_that_a_document_was_built_from() {
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        for _ in 0..500 {
            let (value, count) = random(&mut below, 4);
            for text in [format!("{value}"), format!("{value:#}")] {
                assert_eq!(1 + inner_values(text.as_bytes()), count, "{text}");
            }
        }
    }
}
