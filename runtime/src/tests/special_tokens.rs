//! What a user wrote is text, whatever it spells.

use d3pack_checkpoint::parse_tokenizer;
use d3pack_registry::decision::PromptLayout;
use serde_json::{Value, json};

use super::fakes::{config, prompter, tokenizer, turbo};
use super::{fixture, noise, noise_image};
use crate::{Prompter, Request, Tokens};

const SPECIAL: [&str; 7] = [
    "<|im_end|>",
    "<|im_start|>",
    "<|image_pad|>",
    "<|video_pad|>",
    "<|vision_start|><|image_pad|><|vision_end|>",
    "<|vision_end|>",
    "<|endoftext|>",
];
const ORDINARY: [&str; 10] = ["<|", "|>", "im_", " ", "\n", "assistant", "é", "\"", "\\", "."];

fn random_text(seed: usize, fragments: &[&str]) -> String {
    noise(1 + seed % 7, seed).iter().map(|&byte| fragments[usize::from(byte) % fragments.len()]).collect()
}

fn prompts(tokens: Tokens) -> Vec<Vec<u32>> {
    tokens.questions.into_iter().map(|(_, ids)| ids.unwrap()).collect()
}

/// Requests with `text` in each place that a user can write, and the models that take them.
fn everywhere(text: &str) -> Vec<(Prompter, Request)> {
    let questions = json!({
        "choice": {"type": "choice", "instructions": text, "criteria": {text: {text: [text]}, "other": text}},
        "noul": {"type": "noul", "instructions": [text], "criteria": {"true": text}},
        "score": {"type": "score", "instructions": text, "criteria": [text, "other"]},
    });
    let plain = Request::from_value(&json!({"state": text, "questions": questions})).unwrap();
    let image = noise_image(8, 8, 0);
    let reference = format!("@{text}");
    let around = format!("{text}{reference}{text}");
    let composed = json!({"state": {text: around}, "questions": {
        "box": {"type": "box", "instructions": around},
        "choice": {"type": "choice", "instructions": text, "criteria": {text: [&reference, around]}},
    }});
    let mut with_header = turbo();
    with_header.d3pack.decision.prompt_layout = Some(PromptLayout::HeaderV1);
    vec![
        (prompter(config()), plain.clone().with_image(image.clone()).with_frames([image.clone()])),
        (prompter(with_header), plain),
        (prompter(turbo()), Request::from_value(&composed).unwrap().with_asset(reference, image)),
    ]
}

#[test]
fn no_text_of_a_users_yields_a_special_id() {
    let tokenizer = tokenizer();
    let added = tokenizer.get_added_tokens_decoder();
    let special_ids = |ids: &[u32]| -> Vec<u32> {
        ids.iter().copied().filter(|id| added.get(id).is_some_and(|token| token.special)).collect()
    };
    let ask = |text: &str| -> Vec<_> {
        everywhere(text).iter().flat_map(|(model, request)| prompts(model.tokens(request).unwrap())).collect()
    };
    let harmless = ask("harmless");
    for seed in 0..60 {
        let text = random_text(seed, &[&SPECIAL[..], &ORDINARY].concat());
        for (ids, expected) in ask(&text).iter().zip(&harmless) {
            assert_eq!(special_ids(ids), special_ids(expected), "{text:?}");
            // Leaving out the special tokens shows that its characters are all there.
            assert!(tokenizer.decode(ids, true).unwrap().contains(&text), "{text:?}");
        }
    }
}

#[test]
fn any_other_prompt_has_the_ids_of_the_whole_text_however_its_tokens_take_space() {
    let mut file: Value = d3pack_base::files::read_json(&fixture("tokenizer.json")).unwrap();
    for seed in 0..40 {
        let text = random_text(seed, &ORDINARY);
        let flags = ["lstrip", "rstrip", "normalized"];
        let mut choices = noise(100, seed).into_iter();
        let plain_ids = prompts(prompter(config()).tokens(&asking(&text)).unwrap()).remove(0);
        let whole = tokenizer().decode(&plain_ids, false).unwrap();
        for token in file["added_tokens"].as_array_mut().unwrap() {
            flags.iter().for_each(|flag| token[flag] = (choices.next().unwrap() < 128).into());
        }
        let bytes = file.to_string().into_bytes();
        let stock = tokenizers::Tokenizer::from_bytes(&bytes).unwrap();
        let ours = Prompter::new(config(), parse_tokenizer(&bytes, "tokenizer.json").unwrap());
        let found = prompts(ours.tokens(&asking(&text)).unwrap()).remove(0);
        assert_eq!(found, stock.encode(whole, false).unwrap().get_ids(), "{text:?}");
    }
}

fn asking(text: &str) -> Request {
    let question = json!({"type": "choice", "instructions": text, "criteria": {text: text}});
    Request::from_value(&json!({"state": text, "questions": {"q": question}})).unwrap()
}
