//! One run of a text graph: where each token lies, and the inputs that tell the graph so.

use std::ops::Range;

use d3pack_registry::Input;
use d3pack_registry::text_graph::CHUNK;

use crate::engine::{Block, TextInput};

pub(crate) struct Call<'a> {
    pub bucket: usize,
    /// In the order of their rows. Only the compact layout has more than one.
    pub(super) prompts: Vec<Prompt<'a>>,
}

/// A state and some of the blocks that follow it.
#[derive(Clone)]
pub(super) struct Prompt<'a> {
    /// The graph's row that the others count from, at the start of a chunk.
    pub start: usize,
    /// Each with the row that it starts at. The state lies just before the first.
    pub blocks: Vec<(&'a Block, usize)>,
}

impl<'a> Prompt<'a> {
    /// The blocks of one pass, shared out among prompts that each fit `bucket`.
    pub fn split(pass: &'a [Block], bucket: usize) -> Option<Vec<Self>> {
        let state = pass[0].state.len();
        let after_state = state.next_multiple_of(CHUNK);
        let mut prompts = Vec::<Self>::new();
        let mut next = bucket;
        for block in pass {
            let span = block.rows.len().next_multiple_of(CHUNK);
            if let Some(prompt) = prompts.last_mut().filter(|_| next + span <= bucket) {
                prompt.blocks.push((block, next));
                next += span;
            } else if after_state + span <= bucket {
                prompts.push(Self { start: 0, blocks: vec![(block, after_state)] });
                next = after_state + span;
            } else if state + block.rows.len() <= bucket {
                // A block that has its state to itself never rewinds, so it need not start on a chunk.
                prompts.push(Self { start: 0, blocks: vec![(block, state)] });
                next = bucket;
            } else {
                return None;
            }
        }
        Some(prompts)
    }

    /// Its rows up to its last token.
    pub fn length(&self) -> usize {
        self.blocks.last().map_or(0, |(block, start)| start + block.rows.len())
    }

    /// The state and then each block: its rows in the input, and the graph's row that it starts at.
    fn runs(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let (first, after_state) = self.blocks[0];
        let blocks = self.blocks.iter().map(|(block, start)| (block.rows.clone(), *start));
        let runs = [(first.state.clone(), after_state - first.state.len())].into_iter().chain(blocks);
        runs.map(|(rows, start)| (rows, self.start + start))
    }

    fn chunks(&self) -> Range<usize> {
        self.start / CHUNK..(self.start + self.length()).div_ceil(CHUNK)
    }

    /// The chunk that each block starts in.
    fn block_chunks(&self) -> impl Iterator<Item = usize> {
        self.runs().skip(1).map(|(_, start)| start / CHUNK)
    }

    fn state_chunks(&self) -> Range<usize> {
        self.start / CHUNK..(self.start + self.blocks[0].1) / CHUNK
    }

    /// Each chunk that follows another, with that other.
    fn links(&self) -> impl Iterator<Item = (usize, usize)> {
        self.chunks().skip(1).filter_map(|chunk| {
            match self.block_chunks().skip(1).any(|first| first == chunk) {
                true => Some((chunk, self.state_chunks().next_back()?)),
                false => Some((chunk, chunk - 1)),
            }
        })
    }
}

impl Call<'_> {
    /// Whether it holds prompts that share nothing.
    pub fn is_packed(&self) -> bool {
        self.prompts.len() > 1
    }

    /// The row after its last token.
    pub(super) fn end(&self) -> usize {
        self.prompts.last().map_or(0, |prompt| prompt.start + prompt.length())
    }

    fn runs(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.prompts.iter().flat_map(Prompt::runs)
    }

    /// Each of its tokens: its row in the input, and in the graph.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.runs().flat_map(|(rows, start)| rows.zip(start..))
    }

    /// The same for those that are read, in the order of the input and of the graph's output.
    pub fn reads(&self) -> Vec<(usize, usize)> {
        let blocks = self
            .prompts
            .iter()
            .flat_map(|prompt| prompt.blocks.iter().map(|(block, start)| (block, prompt.start + start)));
        let mut reads: Vec<_> = blocks
            .flat_map(|(block, start)| {
                block.reads.iter().map(move |&row| (row, row - block.rows.start + start))
            })
            .collect();
        reads.sort_unstable();
        reads
    }

    /// The input's `matrix` as the graph takes it, with the row `padding` wherever there is no token.
    pub fn spread(&self, matrix: &[f32], padding: &[f32]) -> Vec<f32> {
        let width = padding.len();
        let mut values = padding.repeat(self.bucket);
        for (rows, start) in self.runs() {
            values[start * width..][..rows.len() * width]
                .copy_from_slice(&matrix[rows.start * width..rows.end * width]);
        }
        values
    }

    /// The content of the graph's input `wanted`, which has this length, for any but [`Input::Hidden`].
    pub fn side_input(&self, input: &TextInput, wanted: Input, length: usize) -> Vec<f32> {
        let ones_at = |ones: &mut dyn Iterator<Item = usize>| {
            let mut values = vec![0.0; length];
            ones.for_each(|at| values[at] = 1.0);
            values
        };
        let numbered = |number: fn(usize, usize) -> usize| {
            let mut numbers = vec![-1.0; length];
            for (index, prompt) in self.prompts.iter().enumerate() {
                for (run, (rows, start)) in prompt.runs().enumerate() {
                    numbers[start..][..rows.len()].fill(number(index, run) as f32);
                }
            }
            numbers
        };
        let angles = |all: &[f32]| {
            let width = length / self.bucket;
            let last = self.runs().last().map_or(0, |(rows, _)| rows.end - 1);
            self.spread(all, &all[last * width..][..width])
        };
        let prompts = self.prompts.iter();
        match wanted {
            Input::Cos => angles(&input.cos),
            Input::Sin => angles(&input.sin),
            Input::KeyValid => ones_at(&mut self.places().map(|(_, row)| row)),
            Input::LastOnehot | Input::ReadOnehot => {
                // A row of zeros is unlike any token, and can overflow in the last layer. So spare rows repeat.
                let starts = (0..length).step_by(self.bucket);
                ones_at(&mut starts.zip(self.reads().iter().cycle()).map(|(start, (_, row))| start + row))
            }
            Input::Prompts => numbered(|prompt, _| prompt),
            Input::Blocks => numbered(|_, run| run),
            Input::StateEnd => ones_at(&mut self.prompts[0].block_chunks().take(1)),
            Input::Rewinds => ones_at(&mut self.prompts[0].block_chunks().skip(1)),
            Input::Follows => ones_at(
                &mut prompts
                    .flat_map(Prompt::links)
                    .map(|(chunk, before)| chunk * (self.bucket / CHUNK) + before),
            ),
            Input::Continued => ones_at(
                &mut prompts
                    .flat_map(Prompt::links)
                    .filter(|&(chunk, before)| before + 1 == chunk)
                    .map(|(_, before)| before),
            ),
            Input::StateChunks => ones_at(&mut prompts.flat_map(Prompt::state_chunks)),
            Input::HeldChunks => {
                ones_at(&mut prompts.flat_map(|prompt| prompt.state_chunks().end..prompt.chunks().end - 1))
            }
            _ => unreachable!("a text graph has no input {wanted:?}"),
        }
    }
}
