//! From a workbook to a decision: `ask --out`, baselines, thresholds and gates.

use std::fs;
use std::process::{Command, Stdio};

use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::{Recipe, demo_dir};
use serde_json::{Value, json};

use super::SMALL;

fn inside(scratch: &Scratch, mut command: Command) -> Command {
    command.current_dir(scratch.join("")).arg("--questions").arg(demo_dir().join("questions.json"));
    command.with_own_cache(scratch);
    command
}

fn lines(scratch: &Scratch, name: &str) -> Vec<Value> {
    fs::read_to_string(scratch.join(name)).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

fn with_tickets(flags: &str) -> Scratch {
    let scratch = Scratch::with_demo_bundle(flags);
    fs::copy(demo_dir().join("tickets.csv"), scratch.join("in.csv")).unwrap();
    scratch
}

#[test]
fn a_sheet_with_only_a_header_is_told_to_have_rows() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    fs::write(scratch.join("in.csv"), "id,state,team\n").unwrap();
    for flags in ["in.csv", "in.csv --out a.xlsx"] {
        let mut ask = inside(&scratch, scratch.d3run("ask", flags));
        ask.exits(2).says("no request in `in.csv`").says("rows below its header");
    }
}

#[test]
fn the_written_answers_are_those_that_are_printed() {
    let scratch = with_tickets(&format!("{SMALL} --layout compact"));
    let ask = |flags: &str| inside(&scratch, scratch.d3run("ask", &format!("{flags} --backend mil")));
    let printed = ask("in.csv --ids").succeeds().json_lines();
    assert_eq!(ask("in.csv --out a.jsonl").succeeds().says("20 run").stdout, "");
    let written = lines(&scratch, "a.jsonl");
    assert_eq!(written.len(), 20);
    for (row, response) in written.iter().zip(printed) {
        let [team, urgent] = ["team", "urgent"].map(|id| &response["answers"][id]);
        let yes = urgent["noul"].as_f64().unwrap();
        assert_eq!(
            json!([
                row["id"],
                row["team_answer"],
                row["team_probability"],
                row["urgent_answer"],
                row["urgent_probability"],
                row["error"]
            ]),
            json!([
                response["id"],
                team["choice"],
                team["probabilities"][team["choice"].as_str().unwrap()],
                yes > 0.5,
                yes.max(1.0 - yes),
                null
            ])
        );
    }
}

#[test]
fn a_failed_row_stays_and_no_input_is_replaced() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let ask = |flags: &str| inside(&scratch, scratch.d3run("ask", flags));
    let long = "word ".repeat(2000);
    let input = format!(
        "{{\"state\": \"It is down.\", \"n\": 1}}\n{{oops\n{{\"state\": \"{long}\"}}\n{{\"images\": [\"gone.png\"]}}\n"
    );
    fs::write(scratch.join("in.jsonl"), &input).unwrap();
    ask("in.jsonl --out a.jsonl").exits(2).says("has an error in 3 of its 4 rows");
    let rows = lines(&scratch, "a.jsonl");
    assert_eq!(
        json!([rows[0]["n"], rows[0]["team_answer"], rows[1]["unread_line"]]),
        json!([1, "outage", "{oops"])
    );
    for (row, expected) in rows[1..].iter().zip(["not valid JSON", "largest bucket", "gone.png"]) {
        assert!(row["error"].as_str().unwrap().contains(expected) && row["team_answer"].is_null(), "{row}");
    }
    std::os::unix::fs::symlink("in.jsonl", scratch.join("link.jsonl")).unwrap();
    for out in ["in.jsonl", "link.jsonl"] {
        ask(&format!("in.jsonl --out {out}")).exits(2).says("which this command reads");
    }
    ask("- --out in.jsonl")
        .stdin(fs::File::open(scratch.join("in.jsonl")).unwrap())
        .exits(2)
        .says("this command reads");
    ask("in.jsonl --out in.jsonl --force").exits(2).says("which this command reads");
    ask("in.jsonl --out a.ods").exits(2).says(".xlsx");
    assert_eq!(fs::read_to_string(scratch.join("in.jsonl")).unwrap(), input);
    fs::write(scratch.join("long.csv"), format!("state\n{}\n", "x".repeat(40_000))).unwrap();
    ask("long.csv --out a.xlsx").exits(2).says("row 2 has more");
    assert!(!scratch.join("a.xlsx").exists());
}

#[test]
fn answers_that_were_edited_are_not_replaced() {
    let scratch = with_tickets(SMALL);
    let ask = |flags: &str| inside(&scratch, scratch.d3run("ask", &format!("in.csv --out a.csv {flags}")));
    let content = || fs::read_to_string(scratch.join("a.csv")).unwrap();
    ask("").succeeds();
    ask("").succeeds();
    let answers = content();
    for own in [answers.replacen(",billing,", ",login,", 1), "name\nAnn\n".into()] {
        fs::write(scratch.join("a.csv"), &own).unwrap();
        ask("").exits(2).says("may hold work of yours").says("--force");
        assert_eq!(content(), own);
    }
    ask("--force").succeeds();
    assert_eq!(content(), answers);
}

#[test]
fn each_of_two_like_pictures_is_named_in_its_own_error() {
    let scratch = Scratch::with_demo_bundle("--buckets 640 --patches 256 --check none");
    fs::create_dir(scratch.join("in")).unwrap();
    for name in ["in/a.png", "in/b.png"] {
        fs::write(scratch.join(name), "").unwrap();
    }
    inside(&scratch, scratch.d3run("ask", "in --out a.jsonl")).exits(2).says("2 of its 2 rows");
    for (row, name) in lines(&scratch, "a.jsonl").iter().zip(["a.png", "b.png"]) {
        assert!(row["error"].as_str().unwrap().contains(name), "{row}");
    }
}

#[test]
fn an_interrupted_run_leaves_no_file_and_goes_on_from_its_answers() {
    const ROWS: usize = 400;
    let scratch = Scratch::with_demo_bundle(SMALL);
    let rows = (0..ROWS).map(|row| format!("Ticket {row} is about an invoice.\n"));
    fs::write(scratch.join("in.csv"), format!("state\n{}", String::from_iter(rows))).unwrap();
    let mut ask = inside(&scratch, scratch.d3run("ask", "in.csv --out a.jsonl --backend mil"));
    let kept = || {
        let files = fs::read_dir(scratch.join("own-cache/eval")).into_iter().flatten().flatten();
        files
            .map(|file| fs::read(file.path()).unwrap().iter().filter(|&&byte| byte == b'\n').count())
            .sum::<usize>()
    };
    let mut child = ask.stderr(Stdio::null()).spawn().unwrap();
    while kept() < 3 && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    let finished = kept();
    assert!((3..ROWS).contains(&finished) && !scratch.join("a.jsonl").exists(), "{finished}");
    ask.stderr(Stdio::piped()).succeeds().says(&format!("{} run, {finished} reused", ROWS - finished));
    assert_eq!(lines(&scratch, "a.jsonl").len(), ROWS);
}

#[test]
fn a_weak_question_is_named_and_cannot_hide_behind_a_good_one() {
    let scratch = with_tickets(SMALL);
    let tickets = fs::read_to_string(scratch.join("in.csv")).unwrap();
    fs::write(scratch.join("in.csv"), tickets.replace(",yes\n", ",no\n")).unwrap();
    let eval = |flags: &str| inside(&scratch, scratch.d3pack("eval", &format!("in.csv {flags}")));
    let found = eval("--json --target-accuracy 0.7 --report page.html").succeeds().json();
    let [team, urgent] = [0, 1].map(|place| &found["bundle"]["by_question"][place]);
    let teams =
        ["billing", "login", "outage", "shipping"].map(|team| tickets.matches(&format!(",{team},")).count());
    assert_eq!(team["baseline"], *teams.iter().max().unwrap() as f64 / 20.0);
    assert_eq!(
        json!([team["beats_baseline"], urgent["baseline"], urgent["beats_baseline"]]),
        json!([true, 1.0, false])
    );
    assert_eq!(json!([team["hand_over"]["coverage"], urgent.get("hand_over").unwrap()]), json!([1.0, null]));
    assert!(fs::read_to_string(scratch.join("page.html")).unwrap().contains("Accuracy by coverage"));

    let text = eval("--min-accuracy 0.7 --min-accuracy team=0.9").succeeds().says("not shown to beat").stdout;
    assert!(text.contains("\n- urgent: ") && !text.contains("\n- team: "), "{text}");
    eval("--min-accuracy 0.7 --min-accuracy urgent=90%").exits(1).says("the accuracy of \"urgent\" is");
    eval("--min-accuracy taem=0.9").exits(2).says("`team`, `urgent`");
    eval("--target-accuracy 1").exits(2).says("below 1");
}

#[test]
fn an_update_fails_the_gate_if_it_answers_worse_or_not_at_all() {
    let good = with_tickets(SMALL);
    let short = Scratch::with_demo_bundle("--buckets 64 --patches none --check none");
    let seeded = Scratch::with_checkpoint(&Recipe::named("uneven"));
    seeded.convert("--buckets 640 --patches none --check none").succeeds();
    let diff = |a: &Scratch, b: &Scratch| {
        let mut command = inside(&good, a.d3pack("diff", "--cases in.csv --fail-if-worse"));
        command.arg(b.bundle());
        command
    };
    diff(&good, &good).succeeds();
    diff(&seeded, &good).succeeds();
    diff(&good, &seeded).exits(1).says("the accuracy of \"team\" changes by -");
    diff(&good, &short).exits(1).says("it fails \"team\" in 20 cases that A answered");
    let tickets = fs::read_to_string(good.join("in.csv")).unwrap();
    fs::write(good.join("in.csv"), tickets.replacen("team", "department", 1)).unwrap();
    diff(&good, &seeded).exits(2).says("no column or label is called \"team\"").says("`department`");
    fs::write(good.join("in.csv"), "state,team,urgent\nIt is down.,,yes\n").unwrap();
    diff(&good, &good).succeeds().says("no case has a label for `team`, so");
}
