//! The built-in requests. They are part of no training or calibration set, and their right answers play no part.

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Result};
use d3pack_bundle::parent::has_media;
use d3pack_eval::Case;
use d3pack_registry::format::CheckLevel;
use d3pack_registry::layout;
use d3pack_runtime::{MediaPolicy, Request};

/// Every question type, JSON states, several scripts, text that tells the two split patterns apart, an image and
/// a video.
const QUICK: &str = include_str!("../../probes/quick.jsonl");
/// More subjects and languages, longer states, and up to 100 options.
const REST_OF_FULL: &str = include_str!("../../probes/full.jsonl");
/// No prompt of [`QUICK`] is longer in Qwen's tokens.
pub const QUICK_TOKENS: usize = 320;

/// The SHA-256 of the six probes in the earliest records of format 1, with and without those that need a tower.
const FORMAT_1_PROBES: [&str; 2] = [
    "a41bac88f96fd87883af867e147563929a7d7047693f88210cec4a3aa99cc628",
    "a23eb876b43f6a8eea9f4ccff3e5d4189dadbca991f78a85c347b308dfda45b1",
];

/// Whether some release up to this one records just these probes for such a bundle.
pub fn are_a_releases(probes: &str, level: CheckLevel, has_tower: bool) -> bool {
    probes == built_in(level, has_tower)
        || sha256_hex(probes.as_bytes()) == FORMAT_1_PROBES[usize::from(!has_tower)]
}

/// Those of this level that a model with or without a tower can answer, as JSON Lines.
pub fn built_in(level: CheckLevel, has_tower: bool) -> String {
    let applies =
        |line: &&str| has_tower || serde_json::from_str(line).is_ok_and(|request| !has_media(&request));
    let rest = if level == CheckLevel::Full { REST_OF_FULL } else { "" };
    [QUICK, rest].iter().flat_map(|lines| lines.split_inclusive('\n')).filter(applies).collect()
}

/// Each line as a case, with the name in its `id`. Probes never name files.
pub fn parse(lines: &str) -> Result<Vec<Case>> {
    let parse = |(number, line)| {
        Case::built_in(number, Request::parse(line)?.with_media_policy(MediaPolicy::DataUrls))
    };
    (1..)
        .zip(lines.lines())
        .map(parse)
        .collect::<Result<_>>()
        .map_err(|error: Error| error.at(layout::PROBES))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_model_without_a_tower_still_gets_enough_questions_each_under_its_own_name() {
        for (level, least) in [(CheckLevel::Quick, 16), (CheckLevel::Full, 100)] {
            let probes = parse(&built_in(level, false)).unwrap();
            assert!(probes.iter().map(|probe| probe.request.question_ids().count()).sum::<usize>() >= least);
        }
        let all = parse(&built_in(CheckLevel::Full, true)).unwrap();
        assert!(all.iter().all(|probe| probe.request.invalid_questions().next().is_none()));
        assert_eq!(all.iter().map(|probe| &probe.name).collect::<BTreeSet<_>>().len(), all.len());
    }
}
