use std::fs;

use d3pack_base::{Fault, files};
use d3pack_registry::{BundleConfig, layout};
use serde_json::{Value, json};
use tokenizers::TruncationParams;

use super::fakes::{config, prompter, tokenizer};
use super::{assert_says, noise_image};
use crate::limits::MAX_PROMPT_BYTES;
use crate::{Options, Prompter, QuestionError, QuestionErrorKind, Request};

fn ask(state: Value, question: Value) -> Request {
    Request::from_value(&json!({"state": state, "questions": {"q": question}})).unwrap()
}

fn noul(state: &str) -> Request {
    ask(state.into(), json!({"type": "noul"}))
}

fn ids(config: BundleConfig, request: &Request) -> Result<Vec<u32>, QuestionError> {
    prompter(config).tokens(request).unwrap().questions.remove(0).1
}

/// The part of the prompt that varies. The whole of one is compared with Transformers in `answers`.
fn middle(state: Value, question: Value) -> String {
    let text = tokenizer().decode(&ids(config(), &ask(state, question)).unwrap(), false).unwrap();
    text.split_once("user\nState:\n").unwrap().1.split_once("\n\nReply with").unwrap().0.into()
}

#[test]
fn each_type_lays_out_its_options() {
    let choice = json!({"type": "choice", "criteria": {"z": null, "a": "", "m": {"k": [1.0]}, "f": false}});
    assert_eq!(
        middle(json!(" padded \n"), choice),
        " padded \n\n\nQuestion:\nChoose the best matching option.\n\nOptions:\nA: z\nB: a: \nC: m: {\"k\": [1.0]}\nD: f: false"
    );
    let noul = json!({"type": "noul", "instructions": " ", "criteria": {"true": "Down", "false": 0}});
    assert_eq!(middle(json!(0), noul), "0\n\nQuestion:\n \n\nOptions:\nA: No / false\nB: Down");
    let score = json!({"type": "score", "instructions": {"b": 1}, "criteria": [null, "high"]});
    assert_eq!(middle(json!([]), score), "[]\n\nQuestion:\n{\"b\": 1}\n\nOptions:\nA: null\nB: high");
    for state in [Value::Null, json!("")] {
        let text = middle(state, json!({"type": "noul", "instructions": []}));
        assert!(text.starts_with("(empty)\n\nQuestion:\nChoose the best"), "{text}");
    }
}

#[test]
fn a_questions_key_that_was_meant_for_the_model_is_refused_and_others_change_nothing() {
    let with = |key: &str, value: Value, instructions: &str| {
        ids(config(), &ask(json!("Late."), json!({"type": "noul", "instructions": instructions, key: value})))
    };
    for (key, value, instructions, place) in [
        ("instruction", json!("Is it late?"), "", "`instructions`"),
        ("Instructions", json!("Be strict."), "Is it late?", "`instructions`"),
        ("question", json!("Is it late?"), "Be strict.", "`instructions`"),
        ("title", json!("Is it late?"), "", "`instructions`"),
        ("examples", json!(["Not here yet."]), "Is it late?", "`instructions`"),
        ("critera", json!({"true": "Late"}), "Is it late?", "`criteria`"),
        ("options", json!(["no", "yes"]), "Is it late?", "`criteria`"),
        ("true", json!("It is late."), "Is it late?", "`criteria`"),
        ("labels", json!({"true": "Late"}), "Is it late?", "`criteria`"),
        ("images", json!(["a.png"]), "Is it late?", "the request itself"),
    ] {
        let error = with(key, value, instructions).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("its key `{key}` is not read; move it into {place}, or remove it")
        );
    }
    let plain = with("criteria", Value::Null, "Is it late?");
    for (key, value) in [
        ("title", json!("Late parcels")),
        ("weight", json!(2)),
        ("label", json!(true)),
        ("options", Value::Null),
    ] {
        assert_eq!(with(key, value, "Is it late?").unwrap(), plain.clone().unwrap(), "{key}");
    }
}

#[test]
fn a_prompt_may_fill_the_cap_but_not_pass_it() {
    let spare = ids(config(), &noul("x")).unwrap().len() - 1;
    let of_length = |tokens: usize| noul(&"x".repeat(tokens - spare));
    let mut config = config();
    config.text_buckets = vec![256, 512];
    config.d3pack.decision.max_input_tokens = Some(600);
    assert_eq!(ids(config.clone(), &of_length(512)).unwrap().len(), 512);
    let error = json!(ids(config.clone(), &of_length(513)).unwrap_err());
    let message = "the prompt has 513 tokens, over the bundle's largest bucket of 512; \
        shorten it, or convert with `--buckets 256,512,576`";
    let expected = json!({"type": "noul", "error": "max_length_exceeded", "message": message, "reason": "question_tokens"});
    assert_eq!(error.to_string(), expected.to_string());
    let error = ids(config, &of_length(601)).unwrap_err();
    assert_eq!(error.to_string(), "the prompt has 601 tokens, over the model's limit of 600; shorten it");
}

#[test]
fn huge_text_is_refused_before_it_is_tokenised() {
    let state = "x".repeat(MAX_PROMPT_BYTES);
    let error = ids(config(), &noul(&state)).unwrap_err();
    assert!(
        error.kind() == QuestionErrorKind::MaxLengthExceeded && error.to_string().contains("bytes of text")
    );
    let questions: Value = (0..40).map(|id| (id.to_string(), json!({"type": "noul"}))).collect();
    let request = Request::from_value(&json!({"state": state, "questions": questions})).unwrap();
    assert_says(&prompter(config()).tokens(&request).unwrap_err(), &["prompts come to"]);
}

#[test]
fn a_prompt_far_past_the_largest_bucket_is_estimated_from_its_start() {
    let config = || BundleConfig { text_buckets: vec![512], ..config() };
    let long = "x".repeat(1_000_000);
    for request in [noul(&long), ask(json!("Look."), json!({"type": "noul", "instructions": long}))] {
        let error = ids(config(), &request).unwrap_err();
        // Each byte is a token here.
        let is_close = |tokens: &usize| (995_000..1_005_000).contains(tokens);
        assert!(
            matches!(error.fault(), Some(Fault::PromptTooLong { tokens, limit: 512 }) if is_close(tokens))
        );
        assert!(error.to_string().starts_with("the prompt has about "), "{error}");
    }
    let fitting = "x".repeat(140_000);
    let roomy = BundleConfig { text_buckets: vec![141_000], ..config() };
    assert!(ids(roomy, &noul(&fitting)).unwrap().len() > fitting.len());

    let question = json!({"type": "noul", "instructions": long[..200_000]});
    let questions: Value = (0..100).map(|id| (id.to_string(), question.clone())).collect();
    let request = Request::from_value(&json!({"questions": questions})).unwrap();
    assert_says(&prompter(config()).tokens(&request).unwrap_err(), &["too many of the request's prompts"]);
}

#[test]
fn a_bundles_tokenizer_never_truncates() {
    fn shared<T: Sync>(value: T) -> T {
        value
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(layout::CONFIG), files::json_bytes(&config())).unwrap();
    assert_says(&Prompter::open(folder.path()).err().unwrap(), &["registry.json"]);
    let open =
        || Prompter::open_with(folder.path(), &Options { skip_file_check: true, ..Options::default() });
    assert_says(&open().err().unwrap(), &["tokenizer.json"]);
    let mut truncating = tokenizers::Tokenizer::from_file(super::fixture(layout::TOKENIZER)).unwrap();
    truncating.with_truncation(Some(TruncationParams { max_length: 8, ..Default::default() })).unwrap();
    truncating.save(folder.path().join(layout::TOKENIZER), false).unwrap();
    let tokens = shared(open().unwrap()).tokens(&noul("x")).unwrap();
    assert!(!tokens.has_errors());
    assert_eq!(json!(tokens), json!({"q": ids(config(), &noul("x")).unwrap()}));
}

#[test]
fn a_tokenizer_of_another_model_is_refused() {
    let small = prompter(BundleConfig { vocab_size: 100, ..config() });
    assert_says(&small.tokens(&noul("x")).unwrap_err(), &["tokenizer.json", "beyond"]);
    let other = prompter(BundleConfig { image_token_id: config().pad_token_id, ..config() });
    assert_says(&other.tokens(&noul("x").with_image(noise_image(8, 8, 0))).unwrap_err(), &["special tokens"]);
}
