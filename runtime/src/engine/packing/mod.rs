//! Laying passes out in fixed-length text graphs.

mod call;
#[cfg(test)]
mod tests;
mod work;

use std::cmp::Reverse;

use d3pack_registry::BundleConfig;
use d3pack_registry::bundle_config::LayerType;
use d3pack_registry::text_graph::CHUNK;

pub(crate) use self::call::Call;
use self::call::Prompt;
pub use self::work::Work;
use crate::Pass;
use crate::engine::{Block, passes};

/// What a call costs beyond its rows, in tokens: about what a GPU multiplies in the time that it reads the weights.
const CALL_TOKENS: usize = 64;

/// Chooses the calls for a bundle's text graphs.
#[derive(Clone)]
pub struct Packer {
    /// Ascending.
    pub buckets: Vec<usize>,
    /// What each costs.
    pub work: Work,
    packs_prompts: bool,
    /// The rows of padding that must follow a prompt, so that the convolution cannot reach it from the next.
    gap: usize,
}

impl Packer {
    /// For the bundle with this config.
    pub fn new(config: &BundleConfig) -> Self {
        let own = &config.d3pack;
        let text = &config.d3pack.text;
        // A graph that shares a state is told what lies before each chunk.
        let reaches_back =
            text.layer_types.contains(&LayerType::LinearAttention) && !own.attention_mode.shares_state();
        Self {
            buckets: config.text_buckets.clone(),
            work: Work::of(config),
            packs_prompts: config.layout.packs_prompts(),
            gap: if reaches_back { text.linear_conv_kernel_dim - 1 } else { 0 },
        }
    }

    /// The same with other buckets.
    pub fn with_buckets(&self, buckets: Vec<usize>) -> Self {
        Self { buckets, ..*self }
    }

    /// The tokens that are worth packing at a time. More would save at most one call in a few.
    pub fn joined_tokens(&self) -> usize {
        self.buckets.last().filter(|_| self.packs_prompts).map_or(0, |&largest| largest.max(8192))
    }

    /// The bucket of each call that these passes take together. None if one fits no bucket.
    pub fn buckets_for(&self, passes: &[Pass]) -> Option<Vec<usize>> {
        let mut blocks = Vec::new();
        let mut tokens = 0;
        for pass in passes {
            let state = tokens..tokens + pass.state.len();
            tokens = state.end;
            for (_, ids) in &pass.blocks {
                blocks.push(Block {
                    state: state.clone(),
                    rows: tokens..tokens + ids.len(),
                    reads: Vec::new(),
                });
                tokens += ids.len();
            }
        }
        Some(self.plan(&blocks)?.iter().map(|call| call.bucket).collect())
    }

    /// The calls for these blocks, those of one bucket together so that its graph is loaded once.
    pub(crate) fn plan<'a>(&self, blocks: &'a [Block]) -> Option<Vec<Call<'a>>> {
        let alone = passes(blocks).map(|pass| self.alone(pass)).collect::<Option<Vec<_>>>()?;
        let mut calls: Vec<_> = alone.into_iter().flatten().collect();
        if self.packs_prompts {
            let prompts = calls.into_iter().flat_map(|call| call.prompts).collect();
            // A call that is left half empty may cost more than its prompts do in smaller ones.
            let refill = |calls: Vec<Call<'a>>| {
                let refilled = calls
                    .into_iter()
                    .flat_map(|call| self.cheapest(|bucket| Some(self.fill(call.prompts.clone(), bucket))));
                refilled.flatten().collect()
            };
            calls = self.cheapest(|bucket| Some(refill(self.fill(Vec::clone(&prompts), bucket))))?;
        }
        calls.sort_by_key(|call| call.bucket);
        Some(calls)
    }

    /// Each prompt of `call` in one of its own.
    pub(crate) fn apart<'a>(&self, call: &Call<'a>) -> Vec<Call<'a>> {
        call.prompts.iter().flat_map(|prompt| self.fill(vec![prompt.clone()], 0)).collect()
    }

    fn cheapest<'a>(&self, plan: impl Fn(usize) -> Option<Vec<Call<'a>>>) -> Option<Vec<Call<'a>>> {
        let cost = |calls: &[Call]| {
            calls.iter().map(|call| self.work.at(call.bucket) + self.work.at(CALL_TOKENS)).sum::<f64>()
        };
        self.buckets.iter().filter_map(|&bucket| plan(bucket)).min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    /// The calls of one bucket that compute the fewest rows. Each has the state, and as many blocks as fit after it.
    fn alone<'a>(&self, pass: &'a [Block]) -> Option<Vec<Call<'a>>> {
        let plans = self.buckets.iter().filter_map(|&bucket| {
            Some(Vec::from_iter(
                Prompt::split(pass, bucket)?.into_iter().map(|prompt| Call { bucket, prompts: vec![prompt] }),
            ))
        });
        plans.min_by_key(|calls| (calls.len() * calls[0].bucket, calls.len()))
    }

    /// Puts each prompt, longest first, in the first call with room. A new call has at least `bucket` rows, and in
    /// the end each takes the smallest bucket that holds it. Every prompt must fit some bucket.
    fn fill<'a>(&self, mut prompts: Vec<Prompt<'a>>, bucket: usize) -> Vec<Call<'a>> {
        let holding = |rows: usize| self.buckets[self.buckets.partition_point(|&bucket| bucket < rows)];
        prompts.sort_by_key(|prompt| Reverse(prompt.length()));
        let mut calls: Vec<Call> = Vec::new();
        for mut prompt in prompts {
            let next = |call: &Call| (call.end() + self.gap).next_multiple_of(CHUNK);
            match calls.iter_mut().find(|call| next(call) + prompt.length() <= call.bucket) {
                Some(call) => {
                    prompt.start = next(call);
                    call.prompts.push(prompt);
                }
                None => {
                    prompt.start = 0;
                    calls.push(Call { bucket: holding(prompt.length().max(bucket)), prompts: vec![prompt] });
                }
            }
        }
        calls.iter_mut().for_each(|call| call.bucket = holding(call.end()));
        calls
    }
}
