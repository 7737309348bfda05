//! How much of the text graphs' work goes on padding, and the buckets that would waste least.

use d3pack_base::{Error, Result, text};
use d3pack_registry::BundleConfig;
use d3pack_registry::bundle_config::LayerType;
use d3pack_runtime::{Prompter, RequestItem};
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
    /// From 0 to 1.
    padding_share: f64,
}

/// The multiplications in a run of the text model: the projections, and attention's two products.
#[derive(Clone, Copy)]
struct Work {
    per_token: f64,
    per_pair: f64,
}

impl Padding {
    pub fn of(
        items: impl Iterator<Item = RequestItem>,
        prompter: &Prompter,
        terminal: &Terminal,
    ) -> Result<Self> {
        if prompter.config().d3pack.attention_mode.shares_state() {
            let name = &prompter.config().model_name;
            return Err(Error::input(format!(
                "{name} has no padding report, since its questions share a call"
            ))
            .with_hint("leave out `--requests`; `d3run tokens` shows the length of each prompt"));
        }
        let (mut lengths, mut skipped) = (Vec::new(), 0);
        let mut skip = |cause: String| {
            skipped += 1;
            terminal.warn(&format!("left out of the padding report: {cause}"));
        };
        for RequestItem { line, request, .. } in items {
            let tokens = request.and_then(|request| {
                prompter.tokens(&request).map_err(|error| error.at(format!("line {line}")))
            });
            for (id, ids) in tokens
                .map_err(|error| skip(error.to_string()))
                .into_iter()
                .flat_map(|tokens| tokens.questions)
            {
                match ids {
                    Ok(ids) => lengths.push(ids.len()),
                    Err(error) => skip(format!("line {line}, question `{id}`: {error}")),
                }
            }
        }
        let buckets = &prompter.config().text_buckets;
        let Some(&largest) = buckets.last().filter(|_| !lengths.is_empty()) else {
            return Err(Error::input("the requests hold no question that the bundle can run")
                .with_hint("`d3run tokens` shows what becomes of each"));
        };
        lengths.sort_unstable();
        let work = Work::of(prompter.config());
        let rated = |buckets: Vec<usize>| BucketList {
            padding_share: work.padding_share(&lengths, &buckets),
            buckets,
        };
        let (current, mut suggested) = (rated(buckets.clone()), Vec::new());
        for count in buckets.len()..=buckets.len() + EXTRA_BUCKETS {
            let list = rated(work.best_buckets(&lengths, count, largest));
            if list.padding_share < suggested.last().unwrap_or(&current).padding_share {
                suggested.push(list);
            }
        }
        Ok(Self { prompts: lengths.len(), skipped, current, suggested })
    }

    pub fn text(&self) -> String {
        let row = |name: &str, list: &BucketList| {
            vec![name.into(), text::join(&list.buckets, ","), format!("{:.1}%", 100.0 * list.padding_share)]
        };
        let mut rows = vec![row("this bundle", &self.current)];
        rows.extend(self.suggested.iter().map(|list| row("suggested", list)));
        format!(
            "{}\n\nThe share of the text graphs' work, over {} ({} left out). `native` computes no padding.",
            terminal::table(&["", "--buckets", ">padding"], &rows),
            text::count(self.prompts, "prompt"),
            self.skipped
        )
    }
}

impl Work {
    fn of(config: &BundleConfig) -> Self {
        let text = &config.d3pack.text;
        let (queries, keys) =
            (text.num_attention_heads * text.head_dim, text.num_key_value_heads * text.head_dim);
        let mut work = Self { per_token: 0.0, per_pair: 0.0 };
        for layer in &text.layer_types {
            let (mixer, per_pair) = match layer {
                LayerType::FullAttention => (3 * queries + 2 * keys, 2 * queries),
                LayerType::LinearAttention => {
                    (2 * text.linear_key_width() + 3 * text.linear_value_width(), 0)
                }
            };
            work.per_token += config.hidden_size as f64 * (mixer + 3 * text.intermediate_size) as f64;
            work.per_pair += per_pair as f64;
        }
        work
    }

    fn at(self, tokens: usize) -> f64 {
        tokens as f64 * (self.per_token + tokens as f64 * self.per_pair)
    }

    fn padding_share(self, lengths: &[usize], buckets: &[usize]) -> f64 {
        let bucket = |length| buckets[buckets.partition_point(|&bucket| bucket < length)];
        let needed: f64 = lengths.iter().map(|&length| self.at(length)).sum();
        1.0 - needed / lengths.iter().map(|&length| self.at(bucket(length))).sum::<f64>()
    }

    /// The cheapest list of at most `count` buckets for these ascending lengths. It ends in `largest`, so
    /// that it refuses nothing that the bundle takes now.
    fn best_buckets(self, lengths: &[usize], count: usize, largest: usize) -> Vec<usize> {
        // A bucket that is not some prompt's length, rounded up, could shrink at no loss.
        let rounded = lengths.iter().map(|length| length.next_multiple_of(BUCKET_STEP).min(largest));
        let mut sizes: Vec<_> = rounded.chain([largest]).collect();
        sizes.dedup();
        let fitting: Vec<_> =
            sizes.iter().map(|&size| lengths.partition_point(|&length| length <= size) as f64).collect();
        // For each size, the cheapest list that ends in it, and its cost over the prompts that fit.
        let mut best: Vec<_> = sizes
            .iter()
            .zip(&fitting)
            .map(|(&size, prompts)| (prompts * self.at(size), vec![size]))
            .collect();
        for _ in 1..count {
            // Downwards, so that the lists being extended are still those of the round before.
            for end in (0..sizes.len()).rev() {
                for before in 0..end {
                    let cost = best[before].0 + (fitting[end] - fitting[before]) * self.at(sizes[end]);
                    if cost < best[end].0 {
                        best[end] = (cost, [&best[before].1[..], &[sizes[end]]].concat());
                    }
                }
            }
        }
        best.pop().expect("`largest` is among the sizes").1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_counts_attention_by_the_square() {
        // 10 and 30 tokens need 200 and 1200, and their buckets of 20 and 40 take 600 and 2000.
        let share = Work { per_token: 10.0, per_pair: 1.0 }.padding_share(&[10, 30], &[20, 40]);
        assert!((share - 1200.0 / 2600.0).abs() < 1e-12);
    }

    #[test]
    fn no_other_list_of_buckets_wastes_less() {
        const LARGEST: usize = 600;
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % bound
        };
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
            let least = every_list.map(|list| work.padding_share(&lengths, &list)).fold(1.0, f64::min);
            let chosen = work.best_buckets(&lengths, count, LARGEST);
            assert!(chosen.len() <= count && chosen.last() == Some(&LARGEST), "{chosen:?}");
            assert_eq!(work.padding_share(&lengths, &chosen), least, "{lengths:?}");
        }
    }
}
