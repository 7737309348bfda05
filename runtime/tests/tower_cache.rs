//! A picture goes through the tower once, and no answer shows that it did.

use d3pack_runtime::{Model, Request, RgbImage};
use d3pack_testkit::Recipe;
use serde_json::json;

fn picture(seed: usize, width: usize, height: usize) -> RgbImage {
    let pixels = (0..width * height * 3).map(|index| (index * (2 * seed + 1) / 7) as u8);
    RgbImage::new(width, height, pixels.collect()).unwrap()
}

fn question(words: &str) -> Request {
    Request::from_value(&json!({"questions": {"q": {"type": "noul", "instructions": words}}})).unwrap()
}

/// How many images or pairs of frames each request has encoded, in turn on one model. Each answer is that of a new model.
fn encoded(requests: impl IntoIterator<Item = Request>) -> Vec<usize> {
    let folder = tempfile::tempdir().unwrap();
    Recipe::named("uneven").write(folder.path()).unwrap();
    let open = || Model::open_checkpoint(folder.path()).unwrap();
    let answer = |model: &mut Model, request: &Request| {
        model.answer(request).unwrap().get("q").unwrap().unwrap().probabilities()
    };
    let mut model = open();
    let count = |request| {
        let before = model.tower_use().encoded;
        assert_eq!(answer(&mut model, &request), answer(&mut open(), &request));
        model.tower_use().encoded - before
    };
    requests.into_iter().map(count).collect()
}

#[test]
fn only_the_same_pixels_of_the_same_client_are_reused() {
    let grey = |width, height, last| {
        let mut pixels = vec![9; width * height * 3];
        pixels[width * height * 3 - 1] = last;
        RgbImage::new(width, height, pixels).unwrap()
    };
    let about = |words, image| question(words).with_image(image);
    let requests = [
        about("Is it red?", grey(256, 320, 9)),
        about("Is it blue?", grey(256, 320, 9)),
        about("Is it red?", grey(256, 320, 10)),
        about("Is it red?", grey(320, 256, 9)),
        about("Is it red?", grey(256, 320, 9)).with_client(1),
        about("Is it green?", grey(256, 320, 9)).with_image(picture(1, 256, 256)),
    ];
    assert_eq!(encoded(requests), [1, 0, 1, 1, 1, 1]);
}

#[test]
fn a_sliding_window_encodes_each_pair_of_frames_once() {
    let window =
        |start: usize| question("Who?").with_frames((start..start + 8).map(|seed| picture(seed, 96, 64)));
    // The last starts within a pair, so all of its pairs are new.
    assert_eq!(encoded([0, 2, 4, 5].map(window)), [4, 1, 1, 4]);
}
