//! Splitting a large text model by layers.

use d3pack_mil::blob::BLOCK;

/// The largest text model reported to have run as one graph has about 7 GB of weights.
const LARGEST_WHOLE: u64 = 8_000_000_000;
/// A weight file of 2 GiB is reported to shut out the Neural Engine.
const LARGEST_PART: u64 = (1 << 31) - 1;

/// How many layers each part takes, given each layer's bytes; nothing if the model stays whole.
/// A part has at least one layer, whatever `part_size` says.
pub fn split(layer_bytes: &[u64], part_size: Option<u64>) -> Vec<usize> {
    if part_size.is_none() && BLOCK + layer_bytes.iter().sum::<u64>() <= LARGEST_WHOLE {
        return Vec::new();
    }
    let limit = part_size.map_or(LARGEST_PART, |size| size.min(LARGEST_PART));
    let mut parts: Vec<(usize, u64)> = Vec::new();
    for &layer in layer_bytes {
        match parts.last_mut() {
            Some((layers, bytes)) if *bytes + layer <= limit => {
                (*layers, *bytes) = (*layers + 1, *bytes + layer)
            }
            _ => parts.push((1, BLOCK + layer)),
        }
    }
    if parts.len() == 1 { Vec::new() } else { parts.into_iter().map(|(layers, _)| layers).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_weights_over_8_gb_or_the_asked_size_are_split() {
        const MB: u64 = 1_000_000;
        assert_eq!(split(&[499 * MB; 16], None), [0; 0]);
        assert_eq!(split(&[500 * MB; 17], None), [4, 4, 4, 4, 1]);
        assert_eq!(split(&[500 * MB; 6], Some(100_000 * MB)), [4, 2]);
        assert_eq!(split(&[1 << 30; 2], Some(1 << 31)), [1, 1]);
        assert_eq!(split(&[MB, 5 * MB, MB, MB], Some(3 * MB)), [1, 1, 2]);
        assert_eq!(split(&[MB, MB], Some(3 * MB)), [0; 0]);
    }
}
