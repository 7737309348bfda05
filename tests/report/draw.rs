use std::fs;

use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::{Recipe, demo_dir};
use serde_json::json;

#[test]
fn a_drawing_replaces_no_picture_that_a_later_request_reads() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("turbo"));
    scratch.convert("--buckets 512 --patches 320 --check none").succeeds();
    let picture = fs::read(demo_dir().join("media/red-disc.png")).unwrap();
    let names = ["first.png", "r1-q1-it-001.png", "r2-q1-it-001.png"];
    names.iter().for_each(|name| fs::write(scratch.join(name), &picture).unwrap());
    let request =
        |name| json!({"images": [name], "questions": {"it": {"type": "box", "instructions": "the disc"}}});
    fs::write(scratch.join("boxes.json"), json!([request(names[0]), request(names[1])]).to_string()).unwrap();
    let mut ask = scratch.d3run("ask", "boxes.json --backend native --draw .");
    let outcome = ask.current_dir(scratch.join("")).exits(2).says("would replace `./r1-q1-it-001.png`");
    assert_eq!(outcome.json_lines().len(), 2);
    assert_eq!(names.map(|name| fs::read(scratch.join(name)).unwrap() == picture), [true, true, false]);
}
