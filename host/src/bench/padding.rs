//! How much of the text graphs' work goes on padding, and the buckets that would waste least.

use d3pack_base::{Error, Result, text};
use d3pack_registry::BundleConfig;
use d3pack_runtime::lab::{Packer, Work};
use d3pack_runtime::{Pass, Prompter};
use d3pack_sheets::Item;
use d3pack_terminal::{self as terminal, Terminal};
use serde::Serialize;

/// Suggested buckets are multiples of this.
const BUCKET_STEP: usize = 64;
/// Each bucket is one more graph to compile and load, so suggestions add no more than this many.
const EXTRA_BUCKETS: usize = 2;

#[derive(Serialize)]
pub struct Padding {
    prompts: usize,
    /// The requests and questions that would not run, and so are left out.
    skipped: usize,
    current: BucketList,
    /// The best list of each length, where it beats all before it.
    suggested: Vec<BucketList>,
}

#[derive(Serialize)]
struct BucketList {
    buckets: Vec<usize>,
    /// Of the text graphs, with the requests packed as `ask` packs a file.
    calls: usize,
    /// From 0 to 1.
    padding_share: f64,
}

impl Padding {
    pub fn of(
        items: impl Iterator<Item = Result<Item>>,
        config: &BundleConfig,
        prompter: &Prompter,
        terminal: &Terminal,
    ) -> Result<Self> {
        let packs = config.layout.packs_prompts();
        if config.d3pack.attention_mode.shares_state() && !packs {
            let name = &config.model_name;
            return Err(Error::input(format!(
                "{name} has no padding report, since its questions share a call"
            ))
            .with_hint("leave out `--requests`; `d3run tokens` shows the length of each prompt"));
        }
        let mut passes = Vec::new();
        let mut skipped = 0;
        let mut skip = |cause: String| {
            skipped += 1;
            terminal.warn(&format!("left out of the padding report: {cause}"));
        };
        for item in items {
            let Item { position, request, warnings, .. } = item?;
            warnings.iter().for_each(|warning| terminal.warn(warning));
            let tokens =
                request.and_then(|request| prompter.tokens(&request).map_err(|error| error.at(position)));
            let Ok(tokens) = tokens.map_err(|error| skip(error.to_string())) else { continue };
            for (id, ids) in tokens.questions {
                ids.err().into_iter().for_each(|error| skip(format!("{position}, question `{id}`: {error}")));
            }
            passes.extend(tokens.passes);
        }
        let prompts =
            passes.iter().flat_map(|pass| pass.blocks.iter().map(|(_, ids)| pass.state.len() + ids.len()));
        let mut lengths = Vec::from_iter(prompts);
        let buckets = &config.text_buckets;
        let Some(&largest) = buckets.last().filter(|_| !lengths.is_empty()) else {
            return Err(Error::input("the requests hold no question that the bundle can run")
                .with_hint("`d3run tokens` shows what becomes of each"));
        };
        lengths.sort_unstable();
        let packer = Packer::new(config);
        let rated = |buckets| BucketList::of(&packer.with_buckets(buckets), &passes);
        let current = rated(buckets.clone());
        let mut suggested = Vec::new();
        // Packing fills whatever buckets there are, so prompts' lengths say little about which are best.
        for count in (buckets.len()..=buckets.len() + EXTRA_BUCKETS).filter(|_| !packs) {
            let list = rated(best_buckets(packer.work, &lengths, count, largest));
            if list.padding_share < suggested.last().unwrap_or(&current).padding_share {
                suggested.push(list);
            }
        }
        Ok(Self { prompts: lengths.len(), skipped, current, suggested })
    }

    pub fn text(&self) -> String {
        let row = |name: &str, list: &BucketList| {
            vec![
                name.into(),
                text::join(&list.buckets, ","),
                list.calls.to_string(),
                format!("{:.1}%", 100.0 * list.padding_share),
            ]
        };
        let mut rows = vec![row("this bundle", &self.current)];
        rows.extend(self.suggested.iter().map(|list| row("suggested", list)));
        format!(
            "{}\n\nThe share of the text graphs' work, over {} ({} left out). `native` computes no padding.",
            terminal::table(&["", "--buckets", ">calls", ">padding"], &rows),
            text::count(self.prompts, "prompt"),
            self.skipped
        )
    }
}

impl BucketList {
    fn of(packer: &Packer, mut passes: &[Pass]) -> Self {
        let work = packer.work;
        let mut calls = Vec::new();
        let needed: f64 = passes.iter().map(|pass| work.at(pass.tokens())).sum();
        while !passes.is_empty() {
            let mut tokens = 0;
            let joined = passes.iter().take_while(|pass| {
                tokens += pass.tokens();
                tokens <= packer.joined_tokens()
            });
            let joined = passes.split_off(..joined.count().max(1)).unwrap_or_default();
            calls.extend(packer.buckets_for(joined).unwrap_or_default());
        }
        let spent: f64 = calls.iter().map(|&bucket| work.at(bucket)).sum();
        Self {
            buckets: packer.buckets.clone(),
            calls: calls.len(),
            padding_share: (1.0 - needed / spent).max(0.0),
        }
    }
}

/// The cheapest list of at most `count` buckets for these ascending lengths. It ends in `largest`, so
/// that it refuses nothing that the bundle takes now.
fn best_buckets(work: Work, lengths: &[usize], count: usize, largest: usize) -> Vec<usize> {
    // A bucket that is not some prompt's length, rounded up, could shrink at no loss.
    let rounded = lengths.iter().map(|length| length.next_multiple_of(BUCKET_STEP).min(largest));
    let mut sizes: Vec<_> = rounded.chain([largest]).collect();
    sizes.dedup();
    let fitting: Vec<_> =
        sizes.iter().map(|&size| lengths.partition_point(|&length| length <= size) as f64).collect();
    // For each size, the cheapest list that ends in it, and its cost over the prompts that fit.
    let mut best: Vec<_> =
        sizes.iter().zip(&fitting).map(|(&size, prompts)| (prompts * work.at(size), vec![size])).collect();
    for _ in 1..count {
        // Downwards, so that the lists being extended are still those of the round before.
        for end in (0..sizes.len()).rev() {
            for before in 0..end {
                let cost = best[before].0 + (fitting[end] - fitting[before]) * work.at(sizes[end]);
                if cost < best[end].0 {
                    best[end] = (cost, [&best[before].1[..], &[sizes[end]]].concat());
                }
            }
        }
    }
    best.pop().expect("`largest` is among the sizes").1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn padding_share(work: Work, lengths: &[usize], buckets: &[usize]) -> f64 {
        let bucket = |length| buckets[buckets.partition_point(|&bucket| bucket < length)];
        let needed: f64 = lengths.iter().map(|&length| work.at(length)).sum();
        1.0 - needed / lengths.iter().map(|&length| work.at(bucket(length))).sum::<f64>()
    }

    #[test]
    fn the_share_counts_attention_by_the_square() {
        // 10 and 30 tokens need 200 and 1200, and their buckets of 20 and 40 take 600 and 2000.
        let share = padding_share(Work { per_token: 10.0, per_pair: 1.0 }, &[10, 30], &[20, 40]);
        assert!((share - 1200.0 / 2600.0).abs() < 1e-12);
    }

    #[test]
    fn no_other_list_of_buckets_wastes_less() {
        const LARGEST: usize = 600;
        let mut random = d3pack_testkit::seeded::Random::new("buckets", 0);
        let mut below = |bound| random.below(bound);
        for round in 0..200 {
            let work = Work { per_token: 500.0, per_pair: below(4) as f64 };
            let longest = 1 + below(LARGEST);
            let mut lengths: Vec<_> = (0..=round % 25).map(|_| 1 + below(longest)).collect();
            lengths.sort_unstable();
            let count = 1 + round % 4;
            let every_list = (0..1u32 << 9).filter(|set| (set.count_ones() as usize) < count).map(|set| {
                let smaller = (0..9).filter(|bit| set >> bit & 1 == 1).map(|bit| 64 * (bit + 1));
                smaller.chain([LARGEST]).collect::<Vec<_>>()
            });
            let least = every_list.map(|list| padding_share(work, &lengths, &list)).fold(1.0, f64::min);
            let chosen = best_buckets(work, &lengths, count, LARGEST);
            assert!(chosen.len() <= count && chosen.last() == Some(&LARGEST), "{chosen:?}");
            assert_eq!(padding_share(work, &lengths, &chosen), least, "{lengths:?}");
        }
    }
}
