use serde_json::json;

use super::{fakes, noise_image};
use crate::{Error, Fault, MediaPolicy, Model, Options, Request};

fn request(state: &str) -> Request {
    Request::from_value(
        &json!({"state": state, "questions": {"q": {"type": "noul", "instructions": "Is it?"}}}),
    )
    .unwrap()
}

fn fault<T>(result: Result<T, Error>) -> Fault {
    result.err().unwrap().fault().unwrap().clone()
}

#[test]
fn a_caller_gets_the_facts_of_what_does_not_fit() {
    let mut config = fakes::config();
    (config.text_buckets, config.vision_buckets) = (vec![64], vec![256]);
    let long = request(&"word ".repeat(100));
    let picture = request("").with_image(noise_image(320, 320, 1));
    let prompter = fakes::prompter(config.clone());
    assert_eq!(fault(prompter.tokens(&picture)), Fault::PictureTooLarge { patches: 400, largest: Some(256) });
    let refused = prompter.tokens(&long).unwrap().questions.remove(0).1.unwrap_err();

    (config.text_buckets, config.vision_buckets, config.vision) = (Vec::new(), Vec::new(), None);
    let unbounded = fakes::prompter(config);
    let tokens = unbounded.tokens(&long).unwrap().questions.remove(0).1.unwrap().len();
    assert_eq!(refused.fault(), Some(&Fault::PromptTooLong { tokens, limit: 64 }));
    assert_eq!(fault(unbounded.tokens(&picture)), Fault::NoVisionTower);
}

#[test]
fn a_caller_gets_the_place_of_bad_json_and_of_a_bad_bundle() {
    assert_eq!(fault(Request::parse("{\n  oops")), Fault::InvalidJson { line: 2, column: 3 });
    let folder = tempfile::tempdir().unwrap();
    let open = || fault(Model::open(folder.path(), &Options::default()));
    assert_eq!(open(), Fault::NotABundle { folder: folder.path().into() });
    let path = folder.path().join("coreml_config.json");
    std::fs::write(&path, "version https://git-lfs.github.com/spec/v1").unwrap();
    assert_eq!(open(), Fault::DamagedFile { path: folder.path().join("registry.json") });
    let unchecked = Options { skip_file_check: true, ..Options::default() };
    assert_eq!(fault(Model::open(folder.path(), &unchecked)), Fault::DamagedFile { path });
}

#[test]
fn lengths_are_checked_before_media_is_decoded() {
    let mut config = fakes::config();
    (config.text_buckets, config.vision_buckets) = (vec![192], vec![1024]);
    let prompter = fakes::prompter(config);
    let folder = tempfile::tempdir().unwrap();
    // Its header is whole, and its pixels are not.
    let png = std::fs::read(super::fixture("media/rgb.png")).unwrap();
    std::fs::write(folder.path().join("cut.png"), &png[..png.len() / 2]).unwrap();
    let tokens = |state: &str, key: &str, files: &[&str]| {
        let value = json!({"state": state, key: files, "questions": {"q": {"type": "noul"}}});
        prompter.tokens(
            &Request::from_value(&value).unwrap().with_media_policy(MediaPolicy::Files(folder.path().into())),
        )
    };
    let long = "word ".repeat(200);
    for found in [
        tokens(&long, "videos", &["absent.mp4"]),
        tokens(&long, "images", &["cut.png"]),
        tokens("", "images", &["cut.png"; 60]),
    ] {
        let refusal = found.unwrap().questions.remove(0).1.unwrap_err();
        assert!(matches!(refusal.fault(), Some(Fault::PromptTooLong { limit: 192, .. })), "{refusal}");
    }
}
