//! Sizes as flags take them. Each needs its unit: a bare `12` would be twelve bytes, which nobody means.

use bytesize::ByteSize;

/// Where `GB` is a power of 1,000, and `GiB` one of 1,024.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    parse(text, str::to_owned).ok_or("give a size above zero with its unit, such as 12GB or 48MiB")
}

/// Where `KB`, `MB` and `GB` are powers of 1,024, as with memory: a Mac sold with 16 GB has 16 GiB.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let binary = |unit: &str| match unit.to_lowercase().trim_end_matches('b').trim_end_matches('i') {
        prefix @ ("k" | "m" | "g") => format!("{prefix}ib"),
        _ => String::new(),
    };
    parse(text, binary)
}

fn parse(text: &str, spell: impl Fn(&str) -> String) -> Option<u64> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = Some(spell(&text.trim()[number.len()..])).filter(|unit| !unit.is_empty())?;
    let ByteSize(unit) = format!("1{unit}").parse().ok()?;
    let bytes = number.trim().parse::<f64>().ok()? * unit as f64;
    (1.0..u64::MAX as f64).contains(&bytes).then_some(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit_and_a_positive_number() {
        let read = ["2GB", "2 gib", "2g", "1.5MB", "300KiB", "300kb"].map(parse_bytes);
        assert_eq!(read, [2 << 30, 2 << 30, 2 << 30, 3 << 19, 300 << 10, 300 << 10].map(Some));
        assert_eq!(["2", "GB", "0GB", "-1MB", "nanG", "1e30GB", "2TB", ""].map(parse_bytes), [None; 8]);
    }

    #[test]
    fn sizes_need_a_unit() {
        assert_eq!(
            ["12GB", "1.5 gb", "48MiB"].map(parse_size),
            [12_000_000_000, 1_500_000_000, 48 << 20].map(Ok)
        );
        assert!(["12", "0GB", "-1GB", "GB", "12 parsecs", ""].map(parse_size).iter().all(Result::is_err));
    }
}
