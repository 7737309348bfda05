//! One read of the state for many questions. `tests/convert/shared_state.rs` compares the answers with Transformers.

use d3pack_registry::BundleConfig;
use d3pack_registry::decision::{PromptLayout, TemperatureTable};
use d3pack_testkit::demo_dir;
use serde_json::{Value, json};

use super::fakes::{model, prompter, tokenizer, turbo};
use super::{assert_close, assert_says, noise_image};
use crate::prompt::Length;
use crate::prompt::read_tokenizer;
use crate::{Prompter, Request};

fn ask(state: &str, questions: Value) -> Request {
    Request::from_value(&json!({"state": state, "questions": questions})).unwrap()
}

fn nouls(count: usize) -> Value {
    (0..count).map(|id| (id.to_string(), json!({"type": "noul"}))).collect()
}

fn ultra() -> BundleConfig {
    let mut config = turbo();
    config.d3pack.decision.prompt_layout = Some(PromptLayout::HeaderV1);
    config
}

#[test]
fn the_halves_of_a_prompt_give_the_ids_of_the_whole() {
    let tokenizer = read_tokenizer(&demo_dir().join("checkpoint")).unwrap();
    let prompter = Prompter::new(BundleConfig { vocab_size: 1 << 20, ..turbo() }, tokenizer.clone());
    let endings =
        ["", " ", "  ", "\n", "\r", "\t \n ", ".", "?!", "'", "é", "你", "7", "<think>", "\u{2028}"];
    let mut straddled = 0;
    for state in endings.iter().flat_map(|a| endings.map(|b| format!("late{a}{b}"))) {
        let tokens = prompter.tokens(&ask(&state, nouls(1))).unwrap();
        let ids = tokens.questions[0].1.as_ref().unwrap();
        let text = tokenizer.decode(ids, false).unwrap();
        let whole = tokenizer.encode(text.as_str(), false).unwrap();
        assert_eq!(ids, whole.get_ids(), "{state:?}");
        let end = text.rfind("\n\nQuestion:").unwrap();
        assert!(text[..end].ends_with(&format!("State:\n{state}")));
        let (before, after) = whole.get_offsets().split_at(tokens.passes[0].state.len());
        assert!(before.iter().all(|span| span.1 <= end) && after[0].1 > end, "{state:?}");
        straddled += usize::from(after[0].0 < end);
    }
    assert!(straddled > 0);
}

#[test]
fn many_questions_go_in_batches_and_the_state_counts_once() {
    let (mut model, calls) = model(turbo(), &[]);
    let response = model.answer(&ask("Look.", nouls(200))).unwrap();
    let calls = &calls.lock().unwrap().text;
    let state = calls[0].blocks[0].state.len();
    let block = calls[0].blocks[0].rows.len();
    let sizes: Vec<_> = calls.iter().map(|input| input.blocks.len()).collect();
    assert_eq!(sizes, [16_384 / block, 200 - 16_384 / block]);
    assert_eq!((response.has_errors(), response.input_tokens), (false, state + 200 * block));
}

#[test]
fn a_long_state_is_not_counted_against_each_question() {
    let config = BundleConfig { text_buckets: vec![512], ..turbo() };
    let response = model(config, &[]).0.answer(&ask(&"x ".repeat(35_000), nouls(1000))).unwrap();
    assert!(
        response.answers.iter().all(|(_, answer)| answer.as_ref().unwrap_err().reason() == "question_tokens")
    );
    assert_eq!(response.input_tokens, 0);
}

#[test]
fn long_context_lifts_the_cap_but_not_the_bucket() {
    let mut config = BundleConfig { text_buckets: vec![640], ..turbo() };
    (config.d3pack.decision.max_input_tokens, config.d3pack.decision.long_context_tokens) =
        (Some(500), Some(900));
    let prompter = prompter(config);
    let problem = |bytes: usize, long: bool| {
        let request = json!({"state": "x".repeat(bytes), "questions": nouls(1), "long_context": long});
        let mut tokens = prompter.tokens(&Request::from_value(&request).unwrap()).unwrap();
        tokens.questions.remove(0).1.err().map(|error| error.to_string()).unwrap_or_default()
    };
    assert!(
        problem(200, false).ends_with("limit of 500; shorten it, or set `long_context` to lift that to 900")
    );
    assert_eq!(problem(200, true), "");
    assert!(problem(400, true).contains("largest bucket of 640"));
    assert!(problem(900, false).ends_with("limit of 500; shorten it"));
    assert!(problem(900, true).ends_with("limit of 900; shorten it"));
}

#[test]
fn no_advice_leads_to_a_bucket_that_cannot_be_built() {
    let mut config = BundleConfig { text_buckets: vec![640], ..turbo() };
    (config.d3pack.decision.max_input_tokens, config.d3pack.decision.long_context_tokens) =
        (Some(32_768), Some(262_144));
    let [usual, long] = [false, true]
        .map(|long| prompter(config.clone()).length_problem(Length::Exact(32_769), long).unwrap().0);
    assert!(usual.ends_with("limit of 32768; shorten it"), "{usual}");
    assert!(long.ends_with("no bucket can have more than 32768"), "{long}");
    assert!(
        prompter(config)
            .length_problem(Length::Exact(32_768), true)
            .unwrap()
            .0
            .ends_with("`--buckets 640,32768`")
    );
}

#[test]
fn a_header_that_makes_prompts_too_long_is_named() {
    let prompter = prompter(BundleConfig { text_buckets: vec![512], ..ultra() });
    let first = |count| prompter.tokens(&ask("Look.", nouls(count))).unwrap().questions.remove(0).1;
    assert!(first(1).is_ok());
    assert!(first(20).unwrap_err().to_string().contains("header lists all 20 questions"));
}

#[test]
fn a_state_is_not_listed_with_questions_without_end() {
    let request = ask(&"x".repeat(30_000), nouls(2300));
    assert_says(&prompter(turbo()).tokens(&request).unwrap_err(), &["67108864 that can be listed"]);
}

#[test]
fn the_header_lists_valid_questions_and_only_for_text() {
    let questions = json!({
        "a": {"type": "choice", "instructions": "Which?", "criteria": {"x": null, "y": "why"}},
        "bad": {"type": "choice"},
        "b": {"type": "noul", "criteria": {"true": "unlisted"}},
    });
    let state = |request: &Request| {
        let text =
            tokenizer().decode(&prompter(ultra()).tokens(request).unwrap().passes[0].state, false).unwrap();
        text.split_once("user\n").unwrap().1.to_owned()
    };
    let request = ask("Look.", questions);
    let image = noise_image(8, 8, 0);
    assert_eq!(
        state(&request),
        "Questions in this request:\n1. Which?\n   - x\n   - y: why\n2. Choose the best matching option.\n\nState:\nLook."
    );
    assert!(
        state(&request.clone().with_asset("Look", image.clone()))
            .ends_with("<|vision_end|>State:\n[image 1].")
    );
    assert!(state(&request.with_image(image)).ends_with("<|vision_end|>State:\nLook."));
}

#[test]
fn the_table_counts_invalid_questions_only_beside_assets() {
    let mut config = BundleConfig { temperature: 9.0, text_buckets: vec![512], ..turbo() };
    config.d3pack.decision.temperature_by_questions =
        Some(TemperatureTable { max_questions: vec![1, 2], temperature: vec![2.0, 1.0, 0.5] });
    let yes = |request: &Request| {
        let response = model(config.clone(), &[&[0.1, 0.9]]).0.answer(request).unwrap();
        response.get("0").unwrap().unwrap().probabilities()[1]
    };
    let with = |other: Value| ask("Look.", json!({"0": {"type": "noul"}, "other": other}));
    let invalid = with(json!({"type": "choice"}));
    let image = noise_image(8, 8, 0);
    let found = [
        yes(&invalid),
        yes(&with(json!({"type": "box", "instructions": "cat"}))),
        yes(&invalid.with_asset("<in the invalid one>", image)),
        yes(&with(json!({"type": "noul", "instructions": "long ".repeat(200)}))),
        yes(&ask("Look.", nouls(3))),
    ];
    assert_close(&found, &[0.75, 0.75, 0.9, 0.9, 81.0 / 82.0], 1e-6);
}

#[test]
fn reversed_options_are_one_more_block_except_under_a_header_or_beside_assets() {
    let request = ask("Look.", json!({"c": {"type": "choice", "criteria": {"a": null, "b": null}}}));
    let averaged = |config, request: &Request| {
        let (mut model, calls) = model(config, &[&[0.6, 0.4], &[0.8, 0.2]]);
        model.set_permutation_averaging(true);
        let response = model.answer(request)?;
        let [call] = &calls.lock().unwrap().text[..] else { panic!("the state is read once") };
        assert_eq!(response.input_tokens, call.tokens);
        Ok(response.get("c").unwrap().unwrap().probabilities())
    };
    assert_close(&averaged(turbo(), &request).unwrap(), &[0.4, 0.6], 1e-6);
    assert_says(&averaged(ultra(), &request).unwrap_err(), &["header"]);
    let beside = request.with_asset("Look", noise_image(8, 8, 0));
    assert_close(&averaged(ultra(), &beside).unwrap(), &[0.6, 0.4], 1e-6);
}
