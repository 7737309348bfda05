//! Turning what the user asked for into a valid recipe.

use std::collections::BTreeSet;

use d3pack_base::{Error, Result};
use d3pack_registry::format::{Layout, Recipe};
use d3pack_registry::text_graph::{CHUNK, MAX_BUCKET};

/// Give a layout an unused number whenever the same source and recipe would give other model files.
pub fn graph_version(layout: Layout) -> u32 {
    match layout {
        Layout::D3manager => 2,
        Layout::Compact => 3,
    }
}

/// The vision graph's mask has an fp32 for each pair of patches, and is 1 GiB here. Upstream's largest image has 6,400.
const MAX_PATCHES: usize = 16_384;
/// Each costs a graph to build, and a copy of the weights in `D3Manager`.
const MAX_GRAPHS: usize = 32;

/// Parses a list such as `1536,4096` or `4096, 1536` given to `flag`. `none` is the empty list.
pub fn parse_sizes(list: &str, flag: &str) -> Result<Vec<usize>> {
    if list.trim().eq_ignore_ascii_case("none") {
        return Ok(Vec::new());
    }
    let parse = |item: &str| {
        item.trim().parse().map_err(|_| {
            Error::input(format!("`{flag}` has {:?}, which is not a whole number", item.trim()))
                .with_hint(format!("separate numbers with commas, as in `{flag} 1024,4096`"))
        })
    };
    list.split(',').map(parse).collect()
}

/// The recipe that was asked for, with sizes sorted, repeats dropped and this release's graph version.
pub fn checked(mut asked: Recipe) -> Result<Recipe> {
    if asked.buckets.is_empty() {
        let error = Error::input("`--buckets` needs at least one length");
        return Err(error.with_hint("try `--buckets 1536,4096`"));
    }
    asked.keep_fp16.sort();
    asked.keep_fp16.dedup();
    Ok(Recipe {
        buckets: sizes(&asked.buckets, "--buckets", CHUNK, MAX_BUCKET)?,
        patches: sizes(&asked.patches, "--patches", 4, MAX_PATCHES)?,
        graph_version: graph_version(asked.layout),
        ..asked
    })
}

fn sizes(given: &[usize], flag: &str, step: usize, most: usize) -> Result<Vec<usize>> {
    let mut sizes = given.to_vec();
    sizes.sort_unstable();
    sizes.dedup();
    for &size in &sizes {
        let (what, hint) = if size > most {
            (format!("over the limit of {most}"), format!("use {most} or less"))
        } else if size < step {
            (format!("under the minimum of {step}"), format!("use {step} or a multiple of it"))
        } else if !size.is_multiple_of(step) {
            let below = size / step * step;
            (format!("which is not a multiple of {step}"), format!("use {below} or {}", below + step))
        } else {
            continue;
        };
        return Err(Error::input(format!("`{flag}` has {size}, {what}")).with_hint(hint));
    }
    if sizes.len() > MAX_GRAPHS {
        let message = format!("`{flag}` has {} sizes, over the limit of {MAX_GRAPHS}", sizes.len());
        return Err(Error::input(message).with_hint("list fewer"));
    }
    Ok(sizes)
}

/// Whether `pattern` occurs in `name`, with `*` standing for any run of characters.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    pattern.split('*').try_fold(name, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

/// Patterns that match `wanted` and no other of `all`, which are names like `language_model.layers.3.mlp.up_proj.weight`.
pub(crate) fn patterns_for(wanted: &BTreeSet<String>, all: &[&str]) -> Vec<String> {
    let from_widest: [fn(&[&str]) -> String; 6] = [
        |_| "*".into(),
        |parts| format!(".{}.", parts[3]),
        |parts| format!("layers.{}.", parts[2]),
        |parts| parts[3..5].join("."),
        |parts| parts[1..4].join(".") + ".",
        |parts| parts[1..5].join("."),
    ];
    let mut patterns: Vec<String> = Vec::new();
    for pattern_of in from_widest {
        for name in wanted {
            let pattern = pattern_of(&name.split('.').collect::<Vec<_>>());
            let is_new = !patterns.iter().any(|known| matches(known, name));
            if is_new && all.iter().all(|other| wanted.contains(*other) || !matches(&pattern, other)) {
                patterns.push(pattern);
            }
        }
    }
    patterns
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buckets(list: &str) -> Result<Vec<usize>> {
        Ok(checked(Recipe { buckets: parse_sizes(list, "--buckets")?, ..Recipe::default() })?.buckets)
    }

    #[test]
    fn lists_are_read_as_people_type_them() {
        assert_eq!(buckets(" 4096, 1536,4096 "), Ok(vec![1536, 4096]));
        assert_eq!(buckets("1000").unwrap_err().hint(), Some("use 960 or 1024"));
    }

    #[test]
    fn any_choice_of_projections_has_patterns_that_match_just_those() {
        let kinds = ["self_attn.q_proj", "mlp.up_proj", "mlp.down_proj"];
        let names =
            [1, 11, 12].map(|layer| kinds.map(|kind| format!("language_model.layers.{layer}.{kind}.weight")));
        let all: Vec<_> = names.iter().flatten().map(String::as_str).collect();
        let chosen = |bits: u32| -> BTreeSet<String> {
            (0..all.len()).filter(|index| bits >> index & 1 == 1).map(|index| all[index].into()).collect()
        };
        for wanted in (0..512).map(chosen) {
            let patterns = patterns_for(&wanted, &all);
            assert!(
                all.iter().all(|name| wanted.contains(*name) == patterns.iter().any(|p| matches(p, name)))
            );
        }
        assert_eq!(patterns_for(&chosen(0b100_100_111), &all), ["layers.1.", "mlp.down_proj"]);
    }

    #[test]
    fn patterns_match_anywhere_in_a_name() {
        let name = "language_model.layers.12.mlp.down_proj.weight";
        let is_match = |pattern| matches(pattern, name);
        assert_eq!(["down_proj", "layers.12.", "layers.*.mlp", "*"].map(is_match), [true; 4]);
        assert_eq!(["layers.1.", "mlp*layers", "up_proj"].map(is_match), [false; 3]);
    }
}
