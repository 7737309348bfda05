//! Bad media in a batch for `d3run ask`.

use std::fs::{self, File};

use d3pack_testkit::cli::{Run, Scratch};
use serde_json::json;

use super::{d3run, media, ticket, ticket_with};

#[test]
fn bad_media_fails_its_own_line_by_name() {
    let scratch = Scratch::empty();
    let png = media("rgb.png");
    let mp4 = media("plain.mp4");
    let mut tall = media("grey.jpg");
    let frame_header = tall.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    tall[frame_header + 5..][..4].copy_from_slice(&[0x3E, 0x80, 0x3E, 0x80]);
    // The last figure extends the file with a hole, which takes no space.
    let cases: [(&str, &str, &[u8], u64, &str); 8] = [
        ("images", "cut.png", &png[..png.len() / 2], 0, "corrupt"),
        ("images", "empty.png", b"", 0, "an empty file"),
        ("images", "heavy.png", &png, 128_000_001, "over the limit of 128 MB"),
        ("images", "tall.jpg", &tall, 0, "16000x16000 is over the limit"),
        ("videos", "cut.mp4", &mp4[..200], 0, "corrupt"),
        ("videos", "empty.mp4", b"", 0, "an empty file"),
        ("videos", "heavy.mp4", &mp4, 16_000_000_001, "over the limit of 16.00 GB"),
        ("videos", "large.mp4", &media("large.mp4"), 0, "it needs 720 patches"),
    ];
    let mut lines = String::new();
    for (field, name, bytes, length, _) in cases {
        fs::write(scratch.join(name), bytes).unwrap();
        File::options()
            .write(true)
            .open(scratch.join(name))
            .unwrap()
            .set_len(length.max(bytes.len() as u64))
            .unwrap();
        lines += &format!("{}\n{}\n", ticket_with(field, json!([name])), ticket());
    }
    fs::write(scratch.join("requests.jsonl"), lines).unwrap();

    let outcome =
        d3run("ask", "").arg(scratch.join("requests.jsonl")).exits(2).says("8 of 16 requests failed");
    let replies = outcome.json_lines();
    assert_eq!(replies.len(), 16);
    assert!(replies[14]["hint"].as_str().unwrap().contains("`--patches 320,"));
    for (index, ((field, name, .., cause), pair)) in cases.into_iter().zip(replies.chunks(2)).enumerate() {
        let message = pair[0]["message"].as_str().unwrap();
        let place = format!("line {}: {field}[0]", 2 * index + 1);
        assert!(
            message.starts_with(&place) && message.contains(name) && message.contains(cause),
            "{message}"
        );
        assert!(pair[0]["error"] == "invalid_request" && pair[0]["hint"].is_string());
        assert_eq!(pair[1]["answers"]["team"]["choice"], "billing");
    }
}
