//! Laying a state and its question blocks out in a fixed-length text graph.

use std::ops::Range;

use d3pack_registry::Input;
use d3pack_registry::text_graph::CHUNK;

use crate::engine::{Block, TextInput};

/// One run of a text graph: the state, and as many blocks as fit after it.
pub(crate) struct Call<'a> {
    input: &'a TextInput,
    pub bucket: usize,
    state_start: usize,
    /// Each with the row that it starts at.
    blocks: Vec<(&'a Block, usize)>,
}

/// The calls that compute the fewest rows. They all use one bucket, so that its weights are loaded once.
pub(crate) fn plan<'a>(input: &'a TextInput, buckets: &[usize]) -> Option<Vec<Call<'a>>> {
    let plans = buckets.iter().filter_map(|&bucket| fill(input, bucket));
    plans.min_by_key(|calls| (calls.len() * calls[0].bucket, calls.len()))
}

fn fill(input: &TextInput, bucket: usize) -> Option<Vec<Call<'_>>> {
    let state = input.state_tokens();
    let after_state = state.next_multiple_of(CHUNK);
    let (mut calls, mut next) = (Vec::<Call>::new(), bucket);
    for block in &input.blocks {
        let span = block.rows.len().next_multiple_of(CHUNK);
        if let Some(call) = calls.last_mut().filter(|_| next + span <= bucket) {
            call.blocks.push((block, next));
            next += span;
        } else if after_state + span <= bucket {
            calls.push(Call {
                input,
                bucket,
                state_start: after_state - state,
                blocks: vec![(block, after_state)],
            });
            next = after_state + span;
        } else if state + block.rows.len() <= bucket {
            // A block that has a call to itself never rewinds, so it need not start on a chunk.
            calls.push(Call { input, bucket, state_start: 0, blocks: vec![(block, state)] });
            next = bucket;
        } else {
            return None;
        }
    }
    Some(calls)
}

impl Call<'_> {
    /// The state and then each block: its rows in the input, and the graph's row that it starts at.
    fn runs(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let blocks = self.blocks.iter().map(|(block, start)| (block.rows.clone(), *start));
        [(0..self.input.state_tokens(), self.state_start)].into_iter().chain(blocks)
    }

    /// The graph's row for each of the call's tokens.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.runs().flat_map(|(rows, start)| start..start + rows.len())
    }

    /// The graph's row for each of the call's reads.
    pub fn reads(&self) -> impl Iterator<Item = usize> {
        self.blocks
            .iter()
            .flat_map(|&(block, start)| block.reads.iter().map(move |row| row - block.rows.start + start))
    }

    /// The input's `matrix` as the graph takes it, with the row `padding` wherever there is no token.
    pub fn spread(&self, matrix: &[f32], padding: &[f32]) -> Vec<f32> {
        let (width, mut values) = (padding.len(), padding.repeat(self.bucket));
        for (rows, start) in self.runs() {
            values[start * width..][..rows.len() * width]
                .copy_from_slice(&matrix[rows.start * width..rows.end * width]);
        }
        values
    }

    /// The content of an input of this length, for any but [`Input::Hidden`].
    pub fn side_input(&self, input: Input, length: usize) -> Vec<f32> {
        let ones_at = |ones: &mut dyn Iterator<Item = usize>| {
            let mut values = vec![0.0; length];
            ones.for_each(|at| values[at] = 1.0);
            values
        };
        let angles = |all: &[f32]| self.spread(all, &all[all.len() - length / self.bucket..]);
        let mut first_chunks = self.blocks.iter().map(|(_, start)| start / CHUNK);
        match input {
            Input::Cos => angles(&self.input.cos),
            Input::Sin => angles(&self.input.sin),
            Input::KeyValid => ones_at(&mut self.places()),
            Input::LastOnehot | Input::ReadOnehot => {
                // A row of zeros is unlike any token, and can overflow in the last layer. So spare rows repeat.
                let reads: Vec<_> = self.reads().collect();
                let starts = (0..length).step_by(self.bucket);
                ones_at(&mut starts.zip(reads.iter().cycle()).map(|(start, row)| start + row))
            }
            Input::StateEnd => ones_at(&mut first_chunks.next().into_iter()),
            Input::Rewinds => ones_at(&mut first_chunks.skip(1)),
            Input::Blocks => {
                let mut numbers = vec![-1.0; length];
                for (number, (rows, start)) in self.runs().enumerate() {
                    numbers[start..][..rows.len()].fill(number as f32);
                }
                numbers
            }
            _ => unreachable!("a text graph has no input {input:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each question reads its last row.
    fn input(state: usize, questions: &[usize]) -> TextInput {
        let mut tokens = state;
        let block = |length: &usize| {
            tokens += length;
            Block { rows: tokens - length..tokens, reads: vec![tokens - 1] }
        };
        let blocks = questions.iter().map(block).collect();
        TextInput { tokens, hidden: Vec::new(), cos: Vec::new(), sin: Vec::new(), blocks }
    }

    /// Each call's bucket and number of questions.
    fn calls(state: usize, questions: &[usize], buckets: &[usize]) -> Option<Vec<(usize, usize)>> {
        let input = input(state, questions);
        Some(plan(&input, buckets)?.iter().map(|call| (call.bucket, call.blocks.len())).collect())
    }

    #[test]
    fn one_bucket_serves_all_questions_in_the_fewest_rows() {
        assert_eq!(calls(1000, &[64; 64], &[1536, 4096]).unwrap(), [(4096, 48), (4096, 16)]);
        assert_eq!(calls(1000, &[64; 9], &[1536, 4096]).unwrap(), [(1536, 8), (1536, 1)]);
        assert_eq!(calls(1000, &[20, 537], &[1536, 4096]).unwrap(), [(4096, 2)]);
    }

    #[test]
    fn a_question_fits_whenever_its_prompt_does() {
        assert_eq!(calls(65, &[10, 127, 10, 10], &[192]).unwrap(), [(192, 1); 4]);
        assert_eq!(calls(65, &[10, 128], &[192]), None);
    }

    #[test]
    fn the_state_ends_on_a_chunk_and_later_questions_rewind() {
        let input = input(62, &[65, 2]);
        let call = plan(&input, &[320]).unwrap().remove(0);
        let runs = [(-1.0, 2), (0.0, 62), (1.0, 65), (-1.0, 63), (2.0, 2), (-1.0, 126)];
        assert_eq!(call.side_input(Input::Blocks, 320), runs.map(|(block, rows)| vec![block; rows]).concat());
        assert_eq!(call.side_input(Input::StateEnd, 5), [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_eq!(call.side_input(Input::Rewinds, 5), [0.0, 0.0, 0.0, 1.0, 0.0]);
        assert_eq!(call.reads().collect::<Vec<_>>(), [128, 193]);
    }
}
