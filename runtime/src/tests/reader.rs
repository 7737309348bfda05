use std::io::{self, BufRead, BufReader, Read};

use serde_json::json;

use super::assert_says;
use crate::{MediaPolicy, RequestReader};

/// Brackets, a mark, other line separators, and characters whose UTF-16 has a newline's byte.
const AWKWARD: &str = "}{ ] \" \\ \r\n \u{feff}\u{2028}\u{85} \u{a0a}\u{100}\u{a00} 🙏";

fn request(state: &str) -> serde_json::Value {
    json!({"state": state, "questions": {"q": {"type": "noul"}}})
}

/// Each item's line, with its state or its error.
fn outcomes(reader: RequestReader<impl BufRead>) -> Vec<(usize, String)> {
    reader
        .map(|item| (item.line, item.request.map_or_else(|error| error.to_string(), |it| it.state.text())))
        .collect()
}

fn read(bytes: impl AsRef<[u8]>) -> Vec<(usize, String)> {
    outcomes(RequestReader::new(BufReader::with_capacity(3, bytes.as_ref()), MediaPolicy::default()))
}

#[track_caller]
fn assert_items(found: &[(usize, String)], expected: &[(usize, &str)]) {
    let same = found.iter().zip(expected).all(|(a, b)| a.0 == b.0 && a.1.contains(b.1));
    assert!(same && found.len() == expected.len(), "{found:#?}");
}

#[test]
fn every_layout_in_every_encoding_gives_the_same_requests() {
    let a = request(AWKWARD);
    let b = request("b");
    let layouts = [
        (format!("{a}\n{b}"), [1, 2]),
        (format!("\n{a}\n \t\n\u{feff}{b}\n\n"), [2, 4]),
        (format!("{a:#}\n{b:#}\n"), [1, 9]),
        (format!("[{a}, {b}]"), [1, 1]),
        (format!("[\n{a},\n{b}\n]"), [2, 3]),
        (format!("{:#}", json!([a, b])), [2, 10]),
    ];
    for (text, lines) in layouts {
        let crlf = text.replace('\n', "\r\n");
        for text in [format!("\u{feff}{}", crlf.replace("\n\u{feff}", "\n")), crlf, text] {
            let marked = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'));
            let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect::<Vec<_>>();
            for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                assert_eq!(read(bytes), [(lines[0], AWKWARD.into()), (lines[1], "b".into())], "{text}");
            }
        }
    }
    assert!(read("").is_empty() && read("[]\n").is_empty());
}

#[test]
fn a_line_cut_anywhere_costs_only_itself() {
    let good = request("good").to_string();
    for end in 1..good.len() {
        let cut = &good[..end];
        assert_items(&read(format!("{cut}\n{good}\n")), &[(1, "line 1, "), (2, "good")]);
        assert_items(&read(format!("{cut}\n{cut}\n")), &[(1, "line 1, "), (2, "line 2, ")]);
        let found = read(format!("{cut}\n\n{cut}\n{good}\n{cut}\n{good}"));
        assert_items(&found, &[(1, "line 1, "), (3, "line 3, "), (4, "good"), (5, "line 5, "), (6, "good")]);
    }
}

#[test]
fn bad_lines_name_their_cause() {
    let good = request("good").to_string();
    let bytes = [b"oops\n\"\xFF\"\n", good.as_bytes(), b"\n[1, 2]\n{}\n", good.as_bytes()].concat();
    let expected = [
        (1, "line 1, column 1: not valid JSON"),
        (2, "line 2: the text is not valid UTF-8"),
        (3, "good"),
        (4, "line 4: a request must be an object"),
        (5, "line 5: the request has no `questions`"),
        (6, "good"),
    ];
    assert_items(&read(bytes), &expected);
    assert_items(&read(format!("[\n7,\n{good}]")), &[(2, "line 2: a request must"), (3, "good")]);
    for bad in [&b"\xFF\xFE{\0}"[..], b"\xFF\xFE\"\0\0\xD8\"\0"] {
        assert_items(&read(bad), &[(1, "not valid UTF-16")]);
    }
    assert_items(&read(b"{\0}\0\n\0"), &[(1, "UTF-16 without a byte-order mark")]);
    assert_items(&read(b"{\n \"state\": \"caf\xE9\"\n}"), &[(1, "line 2: the text is not valid UTF-8")]);
    assert_items(
        &outcomes(RequestReader::new(BufReader::new(io::repeat(0)), MediaPolicy::DataUrls)),
        &[(1, "text")],
    );
}

#[test]
fn a_slip_in_a_pretty_request_is_one_error() {
    let pretty = format!("{:#}", request("a"));
    assert_items(&read(pretty.replace("\"a\",", "\"a\"")), &[(1, "line 3, column 3: not valid JSON")]);
    assert_items(&read(pretty.trim_end_matches('}')), &[(1, "the end of the text")]);
}

#[test]
fn requests_may_span_lines_in_any_way() {
    let pretty = format!("{:#}", request("a"));
    let unindented = pretty.replace("  ", "");
    let by_hand = "{\"state\": \"a\",\n \"questions\": {\"q\": {\"type\": \"noul\"}}}";
    let slip = pretty.replace("\"a\",", "\"a\"");
    let found = read(format!("{unindented}\n{by_hand}\n{slip}\n{by_hand}\n{pretty}"));
    assert_items(&found, &[(1, "a"), (9, "a"), (11, "line 13, column 3"), (19, "a"), (21, "a")]);
    assert!(found.iter().all(|(line, state)| *line == 11 || state == "a"), "{found:?}");
}

#[test]
fn a_request_is_yielded_before_more_is_read() {
    struct NotYetWritten;
    impl Read for NotYetWritten {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("a pipe would block here")
        }
    }
    let a = request("a");
    for (text, items) in [(format!("{a}\n{{\"state\":\n{a}\n"), 3), (format!("{a:#}\n"), 1)] {
        let input = BufReader::new(text.as_bytes().chain(NotYetWritten));
        let last = RequestReader::new(input, MediaPolicy::default()).nth(items - 1).unwrap();
        assert_eq!(last.request.unwrap().state.text(), "a");
    }
}

#[test]
fn oversized_input_is_refused_without_being_kept() {
    let limited =
        |text: String| outcomes(RequestReader::with_limit(text.as_bytes(), MediaPolicy::default(), 100));
    let text = format!("{}\n{}", request(&"x".repeat(1000)), request("good"));
    assert_items(&limited(text), &[(1, "over the limit"), (2, "good")]);
    assert_items(&limited(format!("[\n{}", "1,\n".repeat(1000))), &[(1, "over the limit")]);
    let mut endless =
        RequestReader::with_limit(BufReader::new(io::repeat(b' ')), MediaPolicy::default(), 100);
    assert_says(&endless.next().unwrap().request.unwrap_err(), &["line 1", "over the limit"]);
}

#[test]
fn a_file_finds_media_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("requests.jsonl");
    assert_says(&RequestReader::open(&path).err().unwrap(), &["requests.jsonl"]);
    assert_says(&RequestReader::open(folder.path()).err().unwrap(), &["directory"]);
    std::fs::write(&path, request("a").to_string()).unwrap();
    let item = RequestReader::open(&path).unwrap().next().unwrap();
    assert_eq!(item.request.unwrap().media.policy, MediaPolicy::Files(folder.path().into()));
}
