//! Cases whose questions are in a file of their own.

use std::fs;
use std::process::Command;

use d3pack_testkit::cli::{Run, Scratch, d3pack};
use d3pack_testkit::demo_dir;
use serde_json::{Value, json};

use super::SMALL;

const CLEAN: &str = "id,state,team,urgent,size\n\
    a,\"Charged twice, \"\"again\"\".\",billing,false,0\n\
    b,\"It is down.\nFix it now!\",outage,true,2\n\
    c,I forgot my password. Café.,shipping,,1\n";

fn questions() -> Value {
    let teams = json!({"billing": null, "login": null, "outage": null, "shipping": null});
    json!({
        "team": {"type": "choice", "instructions": "Which team should handle this ticket?", "criteria": teams},
        "urgent": {"type": "noul", "instructions": "Is it urgent?"},
        "size": {"type": "score", "criteria": ["small", "medium", "large"]},
    })
}

/// What [`CLEAN`] says, as whole requests.
fn requests() -> Vec<Value> {
    let case = |id, state, gold| json!({"id": id, "state": state, "questions": questions(), "gold": gold});
    vec![
        case("a", "Charged twice, \"again\".", json!({"team": "billing", "urgent": false, "size": 0})),
        case("b", "It is down.\nFix it now!", json!({"team": "outage", "urgent": true, "size": 2})),
        case("c", "I forgot my password. Café.", json!({"team": "shipping", "size": 1})),
    ]
}

fn furnished() -> Scratch {
    let scratch = Scratch::with_demo_bundle(SMALL);
    fs::write(scratch.join("q.json"), questions().to_string()).unwrap();
    fs::write(scratch.join("whole.jsonl"), d3pack_base::text::join(requests(), "\n")).unwrap();
    fs::write(scratch.join("clean.csv"), CLEAN).unwrap();
    scratch
}

fn inside(scratch: &Scratch, mut command: Command) -> Command {
    command.current_dir(scratch.join(""));
    command
}

fn eval(scratch: &Scratch, name: &str, content: impl AsRef<[u8]>, flags: &str) -> Command {
    fs::write(scratch.join(name), content).unwrap();
    inside(scratch, scratch.d3pack("eval", &format!("{name} --questions q.json --results r {flags}")))
}

#[test]
fn a_sheet_scores_as_whole_requests_do_however_it_was_saved() {
    let scratch = furnished();
    let expected =
        inside(&scratch, scratch.d3pack("eval", "whole.jsonl --results r --json")).succeeds().json();
    assert_eq!([&expected["questions"], &expected["bundle"]["by_question"][1]["labelled"]], [8, 2]);
    let european = "\u{feff}sep=;\r\nTickets, March;;;;\r\n;;;;\r\n State ;SIZE;Team;Urgent;ID;Notes\r\n\
        \"Charged twice, \"\"again\"\".\";0,0;Billing;FALSE;a;x\r\n;;;;;\r\n\r\n\
        \"It is down.\nFix it now!\";Large; outage ;yes;b;\r\nI forgot my password. Café.;medium;shipping;;c;\r\n";
    let tabs = "state\tteam\turgent\tsize\nCharged twice, \"again\".\tbilling\t0\t0\n\
        \"It is down.\nFix it now!\"\toutage\t1\t2\nstate\tteam\turgent\tsize\nI forgot my password. Café.\tshipping\t\t1";
    let bare = requests().into_iter().map(|case| json!({"state": case["state"], "gold": case["gold"]}));
    let flat = requests().into_iter().map(|mut case| {
        case["gold"]["state"] = case["state"].take();
        case["gold"].take()
    });
    for (name, content) in [
        ("clean.csv", CLEAN.into()),
        ("european.csv", european.into()),
        ("old-mac.CSV", CLEAN.replace('\n', "\r").replace("down.\r", "down.\n").into()),
        ("unicode.txt", Vec::from_iter(format!("\u{feff}{tabs}").encode_utf16().flat_map(u16::to_le_bytes))),
        ("bare.jsonl", d3pack_base::text::join(bare, "\n").into()),
        ("flat.jsonl", d3pack_base::text::join(flat, "\n").into()),
    ] {
        let found = eval(&scratch, name, content, "--json")
            .succeeds()
            .says("0 run, 3 reused")
            .says("1 of 9 questions have no label")
            .json();
        assert_eq!(found["bundle"]["by_question"], expected["bundle"]["by_question"], "{name}");
    }
}

#[test]
fn what_cannot_be_read_for_certain_is_named() {
    let scratch = furnished();
    let edit = |from: &str, to: &str| CLEAN.replace(from, to).into_bytes();
    let latin = CLEAN.chars().map(|letter| letter as u8).collect();
    for (content, message) in [
        (edit("state", "text"), "no `state` column"),
        (edit("urgent", "urgency"), "has the unused column `urgency`"),
        (edit("id,", "Team,"), "two columns are headed `team`"),
        (edit("password.", "password, sorry."), r#"row 4: the row has 6 cells, and the header 5 (id "c")"#),
        (edit(",,1\n", ""), "row 4: the row has 3 cells"),
        (edit("now!\"", "now!"), "row 3: a cell's quote never closes"),
        (edit("true", "maybe"), r#"row 3: the label of "urgent" is "maybe", not one of false, true"#),
        (edit("I forgot my password. Café.", ""), "row 4: its `state` is empty"),
        (latin, "save the file as UTF-8"),
        (b"PAR1\x15\x04".into(), "Parquet file too small"),
        (b"PK\x03\x04\x14\0".into(), "export it as CSV"),
    ] {
        eval(&scratch, "bad.csv", content, "").exits(2).says(message);
    }
    eval(&scratch, "bad.jsonl", r#"{"text": "Hello", "team": "login"}"#, "")
        .exits(2)
        .says("`text`, which may have been meant as `state`");
    // Each kind of fault brings its own hint.
    eval(
        &scratch,
        "bad.csv",
        CLEAN.replace("billing", "sales").replace("true", "2").replace(",0\n", ",0\nd,e,login,no,9\n"),
        "",
    )
    .exits(2)
    .says("hint: a label is a choice's key")
    .says("hint: label each case with its level's text");
    inside(&scratch, scratch.d3pack("eval", "clean.csv")).exits(2).says("`--questions FILE`");
    fs::write(scratch.join("cases.xlsx"), b"PK\x03\x04").unwrap();
    inside(&scratch, scratch.d3run("ask", "cases.xlsx")).exits(2).says("`--questions FILE`");
}

#[test]
fn numbered_levels_are_read_as_the_whole_column_allows() {
    let scratch = furnished();
    let supports = |levels: Value, labels: &str| {
        fs::write(
            scratch.join("q.json"),
            json!({"questions": {"stars": {"type": "score", "criteria": levels}}}).to_string(),
        )
        .unwrap();
        let rows: String = labels.chars().map(|label| format!("text,{label}\n")).collect();
        eval(&scratch, "stars.csv", format!("state,stars\n{rows}"), "--json")
    };
    for (labels, expected) in [("223", [0, 2, 1]), ("220", [1, 0, 2])] {
        let found = supports(json!(["1", "2", "3"]), labels).succeeds().json();
        assert_eq!(
            [0, 1, 2].map(|level| found["bundle"]["by_question"][0]["options"][level]["support"].clone()),
            expected
        );
    }
    supports(json!(["1", "2", "3"]), "12").exits(2).says("which is both");
    supports(json!(["1", "2", "3"]), "023").exits(2).says("which is both");
    supports(json!(["poor", "fair", "good"]), "12").exits(2).says("may count from 1");
}

#[test]
fn the_gate_fails_after_the_figures_and_the_page_keeps_text_as_text() {
    let scratch = furnished();
    let hostile = CLEAN.replace("\nc,", "\n<script>|x</script>,");
    let run = |flags: &str| eval(&scratch, "cases.csv", &hostile, flags);
    let found = run("--json").succeeds().json()["bundle"].take();
    // The demo sends a forgotten password to `login`, and the label says otherwise.
    let wrong = &found["wrong"][0];
    assert_eq!(
        json!([wrong["id"], wrong["line"], wrong["gold"], wrong["answer"]]),
        json!(["<script>|x</script>", 4, "shipping", "login"])
    );
    run(&format!("--min-accuracy {}", found["accuracy"])).succeeds();
    let failed = run("--min-accuracy 99% --report page.html")
        .exits(1)
        .says("below the minimum of 0.99")
        .says("| Accuracy |");
    let page = fs::read_to_string(scratch.join("page.html")).unwrap();
    assert!(
        page.contains("&#60;script&#62;|x")
            && page.contains("Question: urgent")
            && page.contains("<polyline"),
        "{page}"
    );
    assert!(!page.contains("<script") && !failed.stdout.contains("<script"));
    run("--min-accuracy 90").exits(2).says("such as 0.9");
    run("--report cases.csv").exits(2).says("would replace");
}

#[test]
fn ask_cases_and_calibrate_take_the_same_sheet() {
    let scratch = furnished();
    let ask = |flags: &str| inside(&scratch, scratch.d3run("ask", flags));
    let plain = ask("whole.jsonl").succeeds();
    let named = ask("clean.csv --questions q.json --ids --strict").succeeds();
    let expected = plain
        .stdout
        .lines()
        .zip(["a", "b", "c"])
        .map(|(line, id)| format!("{{\"id\":\"{id}\",{}\n", &line[1..]));
    assert_eq!(named.stdout, expected.collect::<String>());

    fs::write(scratch.join("long.csv"), format!("state\n{}\nshort", "word ".repeat(300))).unwrap();
    ask("long.csv --questions q.json").succeeds();
    let strict =
        ask("long.csv --questions q.json --strict --ids").exits(2).says("1 of 2 requests failed: row 2");
    assert_eq!(strict.json_lines()[1].get("id"), Some(&Value::Null));

    fs::write(scratch.join("cut.csv"), "id,state,day\na,Hi, all,1\nb,Hi,2\nc,Bye,3").unwrap();
    let cut = ask("cut.csv --questions q.json --ids").exits(2);
    assert_eq!(
        Value::from_iter(cut.json_lines().iter().map(|line| line["id"].clone())),
        json!(["a", "b", "c"])
    );
    assert_eq!(cut.stderr.matches("unused column `day`").count(), 1);

    fs::write(scratch.join("dated.csv"), "state,day\nHi,2").unwrap();
    let mut verify =
        inside(&scratch, scratch.d3pack("verify", "--cases dated.csv --questions q.json --checkpoint"));
    verify.arg(demo_dir().join("checkpoint")).succeeds().says("unused column `day`");

    for flag in ["--cases", "--calibrate"] {
        let mut convert = inside(&scratch, d3pack());
        convert.args(format!("convert --size demo --dry-run {flag} dated.csv --questions q.json").split(' '));
        convert.succeeds().says("unused column `day`");
    }

    let convert = |flags: &str| {
        let mut command = inside(&scratch, d3pack());
        command.args(
            format!("convert --size demo --buckets 256 --patches none --json --force {flags}").split(' '),
        );
        command.succeeds().json()
    };
    let whole = convert("--calibrate whole.jsonl --check none");
    let sheet = convert("--calibrate clean.csv --cases dated.csv --questions q.json");
    assert_eq!([&sheet["bundle_digest"], &sheet["drift"]["questions"]], [&whole["bundle_digest"], &json!(3)]);
    let reproduce = |case: &str| {
        let lines = requests().into_iter().map(|own| format!("{{{case}, {}", &own.to_string()[1..]));
        fs::write(scratch.join("log.jsonl"), d3pack_base::text::join(lines, "\n")).unwrap();
        let mut command = inside(&scratch, d3pack());
        command.args("reproduce dist/d3-demo --calibrate log.jsonl".split(' '));
        command
    };
    reproduce(r#""timestamp": "2024-01-02""#).succeeds();
    reproduce(r#""image": "disc.png""#).exits(2).says("`image`");

    fs::copy(demo_dir().join("media/red-disc.png"), scratch.join("disc.png")).unwrap();
    let media = fs::read_to_string(demo_dir().join("media-requests.jsonl")).unwrap();
    let first: Value = serde_json::from_str(media.lines().next().unwrap()).unwrap();
    fs::write(scratch.join("q.json"), first["questions"].to_string()).unwrap();
    eval(&scratch, "names.csv", "state,colour\ndisc.png,red", "").exits(2).says("paths of images");
    eval(&scratch, "pictures.csv", "state,image,colour\n,disc.png,red", "--min-accuracy 1").succeeds();
}
