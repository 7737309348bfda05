//! A bound on a body's JSON values. Once parsed, each can take a hundred times its text.

use d3pack_base::{Error, Fault, Result};

/// The model's positions. Every value in a prompt takes at least one.
const MAX_VALUES: usize = 262_144;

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
    use d3pack_testkit::seeded::Random;
    use serde_json::{Value, json};

    use super::*;

    /// A value, and how many it has in all.
    fn document(random: &mut Random, depth: usize) -> (Value, usize) {
        const TEXTS: [&str; 6] = ["", "a,b", "[{", "\\", "\",\" ", "\\\"]"];
        if depth == 0 || random.one_in(3) {
            return (if random.one_in(2) { json!(random.pick(&TEXTS)) } else { json!(-1.5) }, 1);
        }
        let (items, counts): (Vec<_>, Vec<_>) =
            (0..random.below(5)).map(|_| document(random, depth - 1)).unzip();
        let whole = if random.one_in(2) { items.into() } else { TEXTS.into_iter().zip(items).collect() };
        (whole, 1 + counts.iter().sum::<usize>())
    }

    #[test]
    fn it_counts_the_values_that_a_document_was_built_from() {
        for case in 0..500 {
            let (value, count) = document(&mut Random::new("values", case), 4);
            for text in [format!("{value}"), format!("{value:#}")] {
                assert_eq!(1 + inner_values(text.as_bytes()), count, "{text}");
            }
        }
    }
}
