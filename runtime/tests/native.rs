//! The native engine on source weights, against Transformers in fp32.

use d3pack_runtime::{Model, RequestReader};
use d3pack_testkit::{Recipe, Requests};

const LIMIT: f64 = 1e-4;

fn check(recipe: &str, requests: Requests) {
    let folder = tempfile::tempdir().unwrap();
    Recipe::named(recipe).write(folder.path()).unwrap();
    let mut model = Model::open_checkpoint(folder.path()).unwrap();
    let (items, expected): (Vec<_>, _) =
        (RequestReader::open(&requests.path()).unwrap().collect(), requests.expected(recipe));
    assert_eq!(items.len(), expected.len());
    let mut largest: f64 = 0.0;
    for (item, expected) in items.into_iter().zip(expected) {
        let request = item.request.unwrap();
        let tokens = model.prompter().tokens(&request).unwrap();
        let response = model.answer(&request).unwrap();
        assert_eq!(tokens.questions.len(), expected.len());
        for ((id, ids), expected) in tokens.questions.iter().zip(expected) {
            assert!(
                expected.has_ids(ids.as_ref().unwrap()),
                "{recipe}, line {}, {id}: other token ids",
                item.line
            );
            let distance = expected.distance(&response.get(id).unwrap().unwrap().probabilities());
            assert!(distance <= LIMIT, "{recipe}, line {}, {id}: off by {distance}", item.line);
            largest = largest.max(distance);
        }
    }
    println!("{recipe}: largest difference {largest:.1e}");
}

#[test]
fn text_matches_for_every_recipe() {
    Recipe::NAMES.into_iter().for_each(|recipe| check(recipe, Requests::Text));
}

#[test]
fn images_and_videos_match() {
    ["uneven", "causal"].into_iter().for_each(|recipe| check(recipe, Requests::Media));
}
