use d3pack_registry::Input;

use super::*;
use crate::engine::TextInput;

/// Passes, each a state's length and its questions'. Each question reads its last row.
fn input(passes: &[(usize, &[usize])]) -> TextInput {
    let mut whole = TextInput::default();
    for &(state, questions) in passes {
        let mut tokens = state;
        let block = |length: &usize| {
            tokens += length;
            Block { state: 0..state, rows: tokens - length..tokens, reads: vec![tokens - 1] }
        };
        let blocks = questions.iter().map(block).collect();
        whole.append(TextInput { tokens, blocks, ..TextInput::default() });
    }
    whole
}

fn packer(buckets: &[usize], packs_prompts: bool, gap: usize) -> Packer {
    Packer { buckets: buckets.into(), work: Work { per_token: 50_000.0, per_pair: 1.0 }, packs_prompts, gap }
}

/// Each call's bucket and number of questions.
fn counts(packer: &Packer, input: &TextInput) -> Option<Vec<(usize, usize)>> {
    Some(packer.plan(&input.blocks)?.iter().map(|call| (call.bucket, call.reads().len())).collect())
}

fn calls(state: usize, questions: &[usize], buckets: &[usize]) -> Option<Vec<(usize, usize)>> {
    counts(&packer(buckets, false, 0), &input(&[(state, questions)]))
}

fn packed(prompts: &[usize], buckets: &[usize]) -> Vec<(usize, usize)> {
    let passes: Vec<_> = prompts.chunks(1).map(|prompt| (0, prompt)).collect();
    counts(&packer(buckets, true, 3), &input(&passes)).unwrap()
}

fn runs(runs: &[(f32, usize)]) -> Vec<f32> {
    runs.iter().flat_map(|&(number, rows)| vec![number; rows]).collect()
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
    let input = input(&[(62, &[65, 2])]);
    let call = packer(&[320], false, 0).plan(&input.blocks).unwrap().remove(0);
    let blocks = runs(&[(-1.0, 2), (0.0, 62), (1.0, 65), (-1.0, 63), (2.0, 2), (-1.0, 126)]);
    assert_eq!(call.side_input(&input, Input::Blocks, 320), blocks);
    assert_eq!(call.side_input(&input, Input::StateEnd, 5), [0.0, 1.0, 0.0, 0.0, 0.0]);
    assert_eq!(call.side_input(&input, Input::Rewinds, 5), [0.0, 0.0, 0.0, 1.0, 0.0]);
    assert_eq!(call.reads(), [(126, 128), (128, 193)]);
}

#[test]
fn prompts_share_the_calls_that_cost_least_in_all() {
    assert_eq!(packed(&[107; 10], &[1536, 4096]), [(1536, 10)]);
    assert_eq!(packed(&[107; 14], &[1536, 4096]), [(1536, 12), (1536, 2)]);
    assert_eq!(packed(&[107; 14], &[256, 1536, 4096]), [(256, 2), (1536, 12)]);
    assert_eq!(packed(&[107; 32], &[1536, 4096]), [(4096, 32)]);
    assert_eq!(packed(&[107, 3000, 107, 107], &[256, 1536, 4096]), [(4096, 4)]);
}

#[test]
fn the_convolution_never_reaches_the_prompt_before() {
    assert_eq!(packed(&[61, 61], &[128]), [(128, 2)]);
    assert_eq!(packed(&[62, 62], &[128]), [(128, 1); 2]);
    assert_eq!(packed(&[62, 62], &[192]), [(192, 2)]);
}

#[test]
fn each_packed_state_is_held_for_its_own_questions() {
    let input = input(&[(3, &[5]), (62, &[65, 2])]);
    let call = packer(&[448], true, 0).plan(&input.blocks).unwrap().remove(0);
    let ones = |wanted, length| {
        Vec::from_iter((0..length).filter(|&at| call.side_input(&input, wanted, length)[at] == 1.0))
    };
    assert_eq!(ones(Input::StateChunks, 7), [0, 4]);
    assert_eq!(ones(Input::HeldChunks, 7), [1, 2]);
    assert_eq!(ones(Input::Continued, 7), [0, 1, 4]);
    assert_eq!(ones(Input::Follows, 49), [7, 2 * 7 + 1, 3 * 7, 5 * 7 + 4]);
    assert_eq!(call.reads(), [(7, 324), (134, 128), (136, 193)]);
}
