//! Sheets and files of requests, read with no model.

use std::path::Path;

use csv::{QuoteStyle, Terminator, WriterBuilder};
use d3pack_base::Result;
use d3pack_runtime::Request;
use d3pack_sheets::{Item, Position, Questions};
use d3pack_testkit::seeded::{Random, cases};
use serde_json::{Value, json};

fn late() -> Value {
    json!({"late": {"type": "noul"}})
}

fn questions(content: impl ToString) -> Result<Questions> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content.to_string()).unwrap();
    Questions::read(file.path())
}

fn items(text: &str, questions: &Questions) -> Result<Vec<Item>> {
    d3pack_sheets::read(text.as_bytes(), Path::new("cases"), Some(questions)).map(Iterator::collect)
}

fn has_state(item: &Item, state: &str) -> bool {
    let expected = Request::from_value(&json!({"state": state, "questions": late()})).unwrap();
    let hash = |request: &Request| request.fingerprint().unwrap().whole;
    item.request.as_ref().is_ok_and(|found| hash(found) == hash(&expected))
}

fn errors(items: &[Item]) -> Vec<String> {
    items.iter().filter_map(|item| Some(item.request.as_ref().err()?.to_string())).collect()
}

#[test]
fn a_table_that_a_library_wrote_is_read_back_exactly() {
    const PIECES: [&str; 22] = [
        ",",
        ";",
        "\t",
        "|",
        "\"",
        "\"\"",
        "'",
        " ",
        "  ",
        "\n",
        "\r\n",
        "\r",
        "\n\n",
        "\\",
        "\\\"",
        "#",
        "=",
        "word",
        "27",
        "é名🙏",
        "\u{a0}",
        "\u{2028}",
    ];
    let questions = questions(late()).unwrap();
    for case in 0..cases(3000) {
        let mut random = Random::new("sheets", case);
        let mut headings = vec!["state"];
        for other in ["id", "late", "notes"] {
            if random.one_in(2) {
                headings.insert(random.below(headings.len() + 1), other);
            }
        }
        let mut writer = WriterBuilder::new()
            .delimiter(*random.pick(b",;\t|"))
            .quote_style(*random.pick(&[QuoteStyle::Necessary, QuoteStyle::Necessary, QuoteStyle::Always]))
            .terminator(*random.pick(&[Terminator::CRLF, Terminator::Any(b'\n')]))
            .from_writer(Vec::new());
        writer.write_record(&headings).unwrap();
        let mut table = Vec::new();
        for row in 0..1 + random.below(6) {
            let mut text = || String::from_iter((0..random.below(6)).map(|_| *random.pick(&PIECES)));
            let cells = json!({"state": text() + "x" + &text(), "notes": text(), "id": format!("T-{row}"), "late": "yes"});
            writer.write_record(headings.iter().map(|&heading| cells[heading].as_str().unwrap())).unwrap();
            table.push(cells);
        }
        let written = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let found = items(&written, &questions).unwrap();
        assert_eq!(found.len(), table.len(), "case {case}: {written:?}");
        for (number, (item, cells)) in (2..).zip(found.iter().zip(&table)) {
            let state = cells["state"].as_str().unwrap().trim();
            assert!(has_state(item, state), "case {case}: {written:?}: {:?}", item.request);
            assert_eq!(item.position, Position::Row(number));
            let given = |heading| if headings.contains(&heading) { &cells[heading] } else { &Value::Null };
            assert_eq!(&item.id, given("id"));
            assert_eq!(&item.request.as_ref().unwrap().extra("gold").unwrap()["late"], given("late"));
        }
    }
}

#[test]
fn sheets_that_people_typed_keep_their_cells() {
    let questions = questions(late()).unwrap();
    for (sheet, states) in [
        (
            "id, state, late\n1, \"Late, again\" , yes\n2,\t\"A \"\"b\"\"\", no",
            &["Late, again", "A \"b\""][..],
        ),
        ("state,late\nThe screen is 27\",no\nShe said \"no\",no", &["The screen is 27\"", "She said \"no\""]),
        ("state\tlate\n\"Never\" she wrote\tyes\n\"Open\tno", &["\"Never\" she wrote", "\"Open"]),
        ("state,late\n\"Well, no\nthanks\",yes", &["Well, no\nthanks"]),
        ("state,late\n\"Dear Sir,\nThanks\",", &["Dear Sir,\nThanks"]),
        ("state,notes\n\"Hello, there\nBye\",call back", &["Hello, there\nBye"]),
        ("state\nHello, there; all|of\tyou\nstate", &["Hello, there; all|of\tyou", "state"]),
        ("state,late\na,yes,\nb,no", &["a", "b"]),
        ("id,state\n1,a,\n2,b,", &["a", "b"]),
        ("id,state,,\n1,a,,", &["a"]),
        ("state,late,\na,yes,check this", &["a"]),
        (",state\n0,a", &["a"]),
        ("State\nid,state\n1,a\n\u{feff}ID,State\n2,b", &["a", "b"]),
    ] {
        let found = items(sheet, &questions).unwrap();
        let are_same = found.iter().zip(states).all(|(item, state)| has_state(item, state));
        assert!(are_same && found.len() == states.len(), "{sheet:?}: {:?}", errors(&found));
    }
}

#[test]
fn a_row_that_may_be_cut_or_merged_fails_with_its_id() {
    let questions = questions(late()).unwrap();
    for (sheet, message, ids) in [
        ("id,state,notes\n1,Hello, there,\n2,Bye,", "row 2: the row has 4 cells", json!(["1"])),
        ("id,state,notes\n1,Hello, there,\n2,Bye, now,", "row 2: the row has 4 cells", json!(["1", "2"])),
        ("id,state,notes\n1,Paid 1,000,", "row 2: the row has 4 cells", json!(["1"])),
        ("id,state,\n1,Hello, there\n2,Bye,", "row 2: the row has 3 cells, and the header 2", json!(["1"])),
        ("state,id\nBye,T-1\nHello, there,T-22", "row 3: the row has 3 cells", json!(["T-22"])),
        ("name,id,state\nAnn,1,Hi\nLee, Bo,2,Hi", "row 3: the row has 4 cells", json!(["2"])),
        ("id,state,notes\n1,Hello\nthere,x", "row 2: the row has 2 cells", json!(["1", "there"])),
        ("id,state\n1,\"Open\n2,Fine", "row 2: a cell's quote never closes", json!(["1"])),
        ("id,state\n1,\"A \\\"b\\\" c\"", "row 2: a cell's quote never closes", json!(["1"])),
        ("state,late\n\"One \"a\" two\nthree\",yes", "row 2: a cell's quote", json!([null, null])),
        ("id,state\n1,\"Never\n2,Fine\n3,It is 27\"", "row 2: a quote joins 3 lines", json!(["1", "2", "3"])),
        ("state;late\n\"Never;t\nIt is 27\";f", "row 2: a quote joins 2 lines", json!([null, null])),
        (
            "state\tby\n\"Never again\tAnn Lee\nThe screen is 27\"\tBo",
            "row 2: a quote joins 2 lines",
            json!([null, null]),
        ),
        (
            "id\tstate\n1\t\"Never\n2\tIt was \"\" empty\n3\t27\"",
            "row 2: a quote joins 3 lines",
            json!(["1", "2", "3"]),
        ),
        (
            "id\tstate\nann.w\t\"Never again, she wrote\nbo\tThe screen is 27\"",
            "row 2: a quote joins 2 lines",
            json!(["ann.w", "bo"]),
        ),
        (
            "id\tstate\tnotes\n1\t\"Never\t\n2\tFine\n3\t27\"\t",
            "row 2: a quote joins 3 lines",
            json!(["1", "2", "3"]),
        ),
        (
            "id,state,late,notes\n1,Hello, there,yes\n2,Fine,no,x",
            "row 2: a delimiter in its text",
            json!(["1"]),
        ),
        (
            "id,state,notes\n1,Hello, there\n2,Fine\n3,Good",
            "row 2: a delimiter in its text",
            json!(["1", "2", "3"]),
        ),
        ("sep=;\nTitle\n\nid;state\n1;\"a\nb\"\n\n;\n2;", "row 7: its `state` is empty", json!(["2"])),
        ("{\"id\": 7, \"state\": oops}\n{\"state\": \"a\"}", "line 1, column 20", json!([7])),
        ("{\"id\": \"a\", \"state\": [\n{\"state\": \"a\"}", "line 1, column 23", json!(["a"])),
        ("{\"id\": 3, \"state\": null}", "line 1: its `state` is empty", json!([3])),
        ("{\"text\": \"a\", \"id\": \"b\"}", "line 1: unknown field `text`", json!(["b"])),
        ("{\"state\": \"a\", \"id\": 12", "line 1, column 24", json!([null])),
    ] {
        let found = items(sheet, &questions).unwrap();
        let failed = found.iter().filter(|item| item.request.is_err());
        assert_eq!(Value::from_iter(failed.map(|item| item.id.clone())), ids, "{sheet:?}");
        assert!(errors(&found)[0].starts_with(message), "{sheet:?}: {:?}", errors(&found));
    }
}

#[test]
fn a_column_that_may_be_input_refuses_the_sheet() {
    let questions = questions(late()).unwrap();
    for (sheet, message) in [
        ("state,photo\nSee.,\nSee.,IMG_0042", "`photo` is not read, but may have been meant as `images`"),
        ("state,evidence\nSee.,a.pdf\nSee.,b.pdf\nSee.,c.HEIC", "`evidence` is not read"),
        ("state,x\nSee.,Screen Recording at 10.15.mov", "meant as `videos`"),
        ("state,image,image 2\nSee.,a.png,b.png", "`image 2` is not read"),
        ("state,late\nSee.,a.png", "`late` is not read"),
        (",state\na.png,See.", "`#1` is not read"),
        (
            "state,image,remark\n,a.png,It came broken",
            "`remark` is not read, but may have been meant as `state`",
        ),
        ("state,body\nopen,It came broken", "`body` is not read"),
        ("state,text\nNew York,It came broken\nCA,It is late", "`text` is not read"),
        ("state,image,after\nSee.,before/a.png,after/a.png", "`after` is not read"),
        ("state,image,photo\nSee.,a.png,\nSee.,,a.png", "`photo` is not read"),
        ("id,text,level\n1,It is late,State\n2,It is here,Local", "it has no `state` column"),
        ("state,Question\nSee.,Is it late?", "meant as `questions`"),
        ("state,image,Image\nSee.,a.png,b.png", "two columns are headed `image`"),
        ("a,yes\nstate,late\nb,no", "row 1 is a case, but the header is row 2"),
        ("id,state\n1,a\nstate,id\nb,2", "row 3 is a header with other columns"),
    ] {
        let error = items(sheet, &questions).err().expect(sheet);
        assert!(error.to_string().contains(message) && error.hint().is_some(), "{sheet:?}: {error}");
    }
}

#[test]
fn what_is_unused_is_named_once() {
    let warnings = |text: &str, shared: Value| {
        let found = items(text, &questions(shared).unwrap()).unwrap();
        assert_eq!(errors(&found), [""; 0]);
        Vec::from_iter(found.into_iter().flat_map(|item| item.warnings))
    };
    let sheet = "Export\nid,state,late,date,notes,photo,meta_avatar,file,image,\n\
        1,It is late,yes,2024-01-02,see a.png,no,me.png,a.png,in/a.png,\n\
        2,It is here,no,2024-01-03,call back,no,you.png,,,\n3,Hi there,no,,none,no,,,,";
    assert_eq!(
        warnings(sheet, late()),
        [
            "`cases` has the unused columns `date`, `notes`, `photo`, `meta_avatar`, `file`",
            "`cases` has unused rows above its header, which is row 2"
        ]
    );
    let line = r#"{"id": 1, "state": "a", "late": true, "timestamp": 5}"#;
    assert_eq!(warnings(&[line; 3].join("\n"), late()), ["`cases` has the unused key `timestamp`"]);
    let own = r#"{"state": "a", "questions": {"q": {"type": "noul"}}}"#;
    let [questions, title] =
        &warnings(&[own; 2].join("\n"), json!({"title": "My set", "questions": late()}))[..]
    else {
        panic!("one warning is for each file")
    };
    assert!(questions.ends_with("`--questions` is unused") && title.ends_with("unused key `title`"));
    let each_new: String = (0..500).map(|key| format!("{{\"state\": \"a\", \"k{key}\": 1}}\n")).collect();
    assert_eq!(warnings(&each_new, late()).len(), 11);
}

#[test]
fn a_file_of_questions_drops_nothing() {
    for (content, message) in [
        (json!({"state": "Our policy", "questions": late()}).to_string(), "it has `state`"),
        (json!({"assets": {"<a>": "a.png"}, "questions": late()}).to_string(), "it has `assets`"),
        (json!({"questions": late(), "lost": {"type": "noul"}}).to_string(), "`lost`"),
        (
            r#"{"a": {"type": "noul"}, "a": {"type": "noul", "instructions": "b"}}"#.into(),
            "`a` is written twice",
        ),
        (json!([late()]).to_string(), "not an object"),
    ] {
        let error = questions(&content).err().expect(&content);
        assert!(error.to_string().contains(message), "{error}");
    }
    let long = json!({"questions": late(), "long_context": true});
    let expected =
        Request::from_value(&json!({"state": "a", "questions": late(), "long_context": true})).unwrap();
    for text in ["state\na", r#"{"state": "a"}"#] {
        let found = items(text, &questions(&long).unwrap()).unwrap().remove(0).request.unwrap();
        assert_eq!(found.fingerprint().unwrap().whole, expected.fingerprint().unwrap().whole);
    }
}
