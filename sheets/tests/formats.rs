//! Workbooks and Parquet, as `fixtures/sheets/write.py` has other programs write them, and sheets written back.

use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use calamine::{Data, Reader, Xlsx};
use d3pack_base::Result;
use d3pack_runtime::Request;
use d3pack_sheets::{Answered, Item, Layout, OutputFormat, Questions};
use d3pack_testkit::demo_dir;
use d3pack_testkit::seeded::{Random, cases};
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/sheets").join(name)
}

fn late() -> Value {
    json!({"late": {"type": "noul"}})
}

fn laid_out(state: &str, roles: &[(&str, &str)], tab: Option<&str>) -> Result<Questions> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, late().to_string()).unwrap();
    Questions::read(file.path())?.laid_out(Layout {
        tab: tab.map(String::from),
        state: Vec::from_iter((!state.is_empty()).then(|| state.into())),
        roles: roles.iter().map(|&(role, heading)| (role.into(), heading.into())).collect(),
    })
}

fn with_state(state: &str) -> Questions {
    laid_out(state, &[], None).unwrap()
}

fn read(path: &Path, questions: Option<&Questions>) -> Result<Vec<Item>> {
    d3pack_sheets::read(d3pack_sheets::open(path)?, path, questions).map(Iterator::collect)
}

fn refusal(bytes: &[u8], questions: &Questions) -> String {
    let error =
        d3pack_sheets::read_sheet(bytes, Path::new("cases"), Some(questions)).err().expect("it is refused");
    format!("{error}; {}", error.hint().unwrap())
}

#[track_caller]
fn assert_asks(item: &Item, mut expected: Value) {
    expected["questions"] = late();
    let hash = |request: &Request| request.fingerprint().unwrap().whole;
    let found = item.request.as_ref().unwrap();
    assert!(hash(found) == hash(&Request::from_value(&expected).unwrap()), "{expected}\n{found:?}");
}

fn label(item: &Item) -> Option<bool> {
    d3pack_sheets::spelling::boolean(&item.request.as_ref().unwrap().extra("gold").unwrap()["late"])
}

fn tables() -> Vec<PathBuf> {
    let all = fs::read_dir(fixture("")).unwrap().map(|file| file.unwrap().path());
    all.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("table-")).collect()
}

#[track_caller]
fn assert_is_the_table(path: &Path) {
    let questions = laid_out("opened,Subject, Seats,Price", &[("id", "Ticket ID")], None).unwrap();
    let items = read(path, Some(&questions)).unwrap();
    let expected = [
        ["2026-03-01", "Charged twice, \"again\"", "2", "0.1"],
        ["1999-12-31", "It is down.\nFix it!", "40", "12.5"],
        ["2024-02-29", "Café  名 🙏", "1000000", "-3.25"],
    ];
    println!("{}", path.display());
    assert_eq!(items.len(), 3);
    for (item, [opened, subject, seats, price]) in items.iter().zip(expected) {
        assert_asks(
            item,
            json!({"state": {"Opened": opened, "Subject": subject, "Seats": seats, "Price": price}}),
        );
    }
    let facts = items.iter().map(|item| json!([item.position, item.id, label(item)]));
    assert_eq!(Value::from_iter(facts), json!([[2, "1001", true], [3, "1002", false], [4, "1003", true]]));
}

#[test]
fn a_table_reads_the_same_from_every_program_and_format() {
    assert_eq!(tables().len(), 11);
    tables().iter().for_each(|path| assert_is_the_table(path));
}

#[test]
fn a_workbook_is_read_as_a_person_sees_it() {
    let questions = laid_out("Subject,Detail", &[("id", "Ticket ID")], None).unwrap();
    for name in ["kept.xlsx", "kept.xls", "kept.ods"] {
        println!("{name}");
        let items = read(&fixture(name), Some(&questions)).unwrap();
        assert_eq!(Vec::from_iter(items.iter().map(|item| item.position.number())), [5, 6, 9, 10, 11, 12]);
        let expected = [
            ("A share", "0.25", true),
            ("A moment", "2026-03-01T09:30:15", true),
            ("A time", "09:30:00", false),
            ("A duration", "PT36H0M0S", false),
            ("A sum", "6", false),
        ];
        for (item, (subject, detail, is_late)) in items.iter().zip(expected) {
            assert_asks(item, json!({"state": {"Subject": subject, "Detail": detail}}));
            assert_eq!(label(item), Some(is_late));
        }
        let error = items[5].request.as_ref().unwrap_err().to_string();
        assert_eq!(error, "row 12: the column `Detail`: its cell holds the error #DIV/0!");
        let warnings = items[0].warnings.join("\n");
        for unused in ["rows above its header, which is row 4", "merged row `8`", "tab `Notes`"] {
            assert!(warnings.contains(unused), "{warnings}");
        }
    }
    let items = read(&fixture("kept-uncalculated.xlsx"), Some(&questions)).unwrap();
    assert!(items[4].request.as_ref().unwrap_err().to_string().contains("never calculated"));
}

#[test]
fn a_zero_that_only_stands_for_a_formulas_value_is_not_read() {
    let items = read(&fixture("placeholders.xlsx"), Some(&with_state(""))).unwrap();
    assert_eq!(items[0].request.as_ref().unwrap().extra("gold").unwrap()["late"], "=1>0");
    assert!(items[1].request.as_ref().unwrap_err().to_string().contains("never calculated"));
    let saved = edited("placeholders.xlsx", "xl/workbook.xml", |bytes| {
        String::from_utf8(bytes).unwrap().replace(r#"fullCalcOnLoad="1""#, "").into()
    });
    let (_, items) =
        d3pack_sheets::read_sheet(&saved[..], Path::new("cases"), Some(&with_state(""))).unwrap();
    assert_asks(&items[1], json!({"state": "0"}));
}

const STATUSES: &[u8] = b"State,Summary
Waiting for customer,I was charged twice this month
Waiting for customer,The dashboard will not load
New,Where has my parcel gone
Closed,Help
";

#[test]
fn what_is_ambiguous_or_absent_is_refused_with_the_choices() {
    let two = fs::read(fixture("two-tabs.xlsx")).unwrap();
    let kept = fs::read(fixture("kept.xlsx")).unwrap();
    let table = fs::read(fixture("table-pandas.xlsx")).unwrap();
    let parquet = fs::read(fixture("table-polars.parquet")).unwrap();
    let headings = "its headings are `Ticket ID`, `Subject`, `Seats`, `Price`, `Opened`, `Late`";
    let tab = |name| laid_out("Subject", &[], Some(name)).unwrap();
    for (bytes, questions, expected) in [
        (&two[..], with_state("Subject"), "its tabs `Tickets`, `Old` could each be the cases"),
        (&two, with_state(""), "none of its tabs `Notes`, `Tickets`, `Old` has"),
        (&two, with_state("Subjet"), "`Tickets`: it has no `Subjet` column; its headings are `Ticket ID`"),
        (&kept, with_state("Body"), "it hides `Old`"),
        (b"ARROW1\0\0", with_state(""), "Feather"),
        (STATUSES, with_state(""), "the column `Summary` is not read, but may have been meant as `state`"),
        (&two, tab("Sheet1"), "one of `Notes`, `Tickets`, `Old`, `Empty`"),
        (&table, with_state(""), headings),
        (&table, with_state("Subject,Body"), "it has no `Body` column"),
        (&table, laid_out("Subject", &[("late", "Delayed")], None).unwrap(), "it has no `Delayed` column"),
        (&table, laid_out("Subject", &[("late", "Subject")], None).unwrap(), "which the model reads"),
        (&parquet, with_state("Body"), headings),
        (&parquet, tab("Tickets"), "has no tabs"),
        (&table[..table.len() / 2], with_state("Subject"), "it cannot be read"),
        (b"Subject,Photo\nA dent,a.png\n", with_state("Subject"), "--column image=HEADING"),
        (b"Subject,Subject\nA,B\n", with_state("Subject"), "two columns are headed"),
    ] {
        let found = refusal(bytes, &questions);
        assert!(found.contains(expected), "{found}");
    }
    assert!(d3pack_sheets::read_sheet(STATUSES, Path::new("cases"), Some(&with_state("State"))).is_ok());
    assert_eq!(read(&fixture("two-tabs.xlsx"), Some(&tab("tickets"))).unwrap().len(), 6);
    assert!(laid_out("", &[("lat", "Late")], None).err().unwrap().hint().unwrap().contains("`late`"));
}

#[test]
fn named_columns_win_over_headings_in_csv_and_json_alike() {
    let questions = laid_out("Name, full", &[("late", "Verdict")], None).unwrap();
    let json = r#"{"Name, full": "Ann Lee", "state": "open", "late": "x", "Verdict": false}"#;
    for text in ["\"Name, full\",state,late,Verdict\nAnn Lee,open,x,no\n", json] {
        let (_, items) =
            d3pack_sheets::read_sheet(text.as_bytes(), Path::new("cases"), Some(&questions)).unwrap();
        assert_asks(&items[0], json!({"state": "Ann Lee"}));
        assert_eq!(label(&items[0]), Some(false));
        assert_eq!(items[0].warnings, ["`cases` has the unused columns `state`, `late`"]);
    }
}

#[test]
fn parquet_may_hold_json_text_lists_and_pictures() {
    let items = read(&fixture("requests.parquet"), None).unwrap();
    assert_asks(&items[0], json!({"state": {"note": "café", "seats": 2}}));
    assert_asks(&items[1], json!({"state": "Plain text", "images": [demo_dir().join("media/red-disc.png")]}));
    assert_eq!(
        Value::from_iter(items.iter().map(|item| json!([item.id, label(item)]))),
        json!([["a", true], ["b", null]])
    );

    let questions = with_state("turns,event,counts,utc,price,share,large,team,nothing");
    let state = json!({
        "turns": ["Hello", ""], "event": {"at": "2026-03-01T09:30:00", "note": null}, "counts": {"a": 1},
        "utc": "2026-03-01T09:30:00Z", "price": "120", "share": "0.1", "large": "9223372036854775809",
        "team": "billing", "nothing": "",
    });
    assert_asks(&read(&fixture("types.parquet"), Some(&questions)).unwrap()[0], json!({"state": state}));
}

#[test]
fn a_folder_of_pictures_is_a_sheet_of_one_column() {
    let folder = tempfile::tempdir().unwrap();
    let disc = demo_dir().join("media/red-disc.png");
    fs::create_dir(folder.path().join("a")).unwrap();
    for name in ["the red disc on grey.PNG", "a/b.png", "._b.png", "notes.txt"] {
        fs::copy(&disc, folder.path().join(name)).unwrap();
    }
    let items = read(folder.path(), Some(&with_state(""))).unwrap();
    assert_eq!(
        Value::from_iter(items.iter().map(|item| item.id.clone())),
        json!(["a/b.png", "the red disc on grey.PNG"])
    );
    items.iter().for_each(|item| assert_asks(item, json!({"state": "", "images": [disc]})));
    assert!(items[0].warnings[0].ends_with("has the unused file `notes.txt`"));
}

/// The workbook with one part changed.
fn edited(name: &str, part: &str, change: impl Fn(Vec<u8>) -> Vec<u8>) -> Vec<u8> {
    let mut source = zip::ZipArchive::new(File::open(fixture(name)).unwrap()).unwrap();
    let mut copy = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..source.len() {
        let mut file = source.by_index(index).unwrap();
        let own = file.name().unwrap().to_string();
        let mut bytes = Vec::new();
        std::io::copy(&mut file, &mut bytes).unwrap();
        copy.start_file(
            &own,
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
        )
        .unwrap();
        copy.write_all(&if own == part { change(bytes) } else { bytes }).unwrap();
    }
    copy.finish().unwrap().into_inner()
}

#[test]
fn a_small_file_that_stands_for_too_much_is_refused() {
    let with = |name, part, end: &str, added: String| {
        edited(name, part, |bytes| {
            String::from_utf8(bytes).unwrap().replacen(end, &format!("{added}{end}"), 1).into()
        })
    };
    let repeated = |rows: u32, columns: u32, text: &str| {
        let row = format!(
            r#"<table:table-row table:number-rows-repeated="{rows}"><table:table-cell office:value-type="string" table:number-columns-repeated="{columns}"><text:p>{text}</text:p></table:table-cell></table:table-row>"#
        );
        with("table-libreoffice.ods", "content.xml", "<table:table-row ", row)
    };
    let far = (5..2000).map(|row| format!(r#"<row r="{row}"><c r="XFD{row}"><v>1</v></c></row>"#)).collect();
    let mut stated = fs::read(fixture("table-pandas.xlsx")).unwrap();
    let directory = stated.windows(4).position(|start| start == b"PK\x01\x02").unwrap();
    stated[directory + 24..][..4].copy_from_slice(&(2u32 << 30).to_le_bytes());
    for (bytes, limit) in [
        (repeated(100_000, 1000, "x"), "20000000 cells"),
        (repeated(2_000_000, 1, "x"), "1048576 rows"),
        (repeated(100_000, 1, &"x".repeat(20_000)), "unpacked"),
        (with("table-pandas.xlsx", "xl/worksheets/sheet1.xml", "</sheetData>", far), "20000000 cells"),
        (stated, "unpacked"),
    ] {
        let found = refusal(&bytes, &with_state("Subject"));
        assert!(found.contains("over the limit") && found.contains(limit), "{found}");
    }
}

#[test]
fn a_damaged_file_is_read_or_refused_and_never_panics() {
    let parts = [("kept.xlsx", "xl/worksheets/sheet2.xml"), ("kept.ods", "content.xml")];
    let whole =
        ["kept.xls", "types.parquet", "durations.parquet", "requests.parquet", "table-polars.parquet"];
    let questions = with_state("Subject");
    let mut refused = 0;
    for case in 0..cases(600) {
        let damage = |mut bytes: Vec<u8>| {
            let random = &mut Random::new("damaged sheets", case);
            for _ in 0..1 + random.below(8) {
                let at = random.below(bytes.len());
                bytes[at] = *random.pick(b"\x00\x01\x7f\xff09A");
            }
            bytes
        };
        let bytes = match parts.get(case % 7) {
            Some((name, part)) => edited(name, part, damage),
            None => damage(fs::read(fixture(whole[case % 7 - 2])).unwrap()),
        };
        refused +=
            usize::from(d3pack_sheets::read_sheet(&bytes[..], Path::new("cases"), Some(&questions)).is_err());
    }
    assert!(refused > 0);
}

/// `input`, written with the same answer in every row but the last, which fails.
fn written(input: &Path, state: &str, out: &Path) -> Vec<String> {
    let (sheet, items) =
        d3pack_sheets::read_sheet(d3pack_sheets::open(input).unwrap(), input, Some(&with_state(state)))
            .unwrap();
    let mut outcomes = Vec::from_iter(
        items[1..]
            .iter()
            .map(|_| Answered { values: vec![(0, json!(true)), (1, json!(0.75))], error: String::new() }),
    );
    outcomes.push(Answered { error: "too long".into(), ..Answered::default() });
    let format = OutputFormat::of(out).unwrap();
    sheet.require_fit(format, 2).unwrap();
    sheet
        .write(
            &["late_answer".into(), "late_probability".into()],
            outcomes,
            format,
            (&mut File::create(out).unwrap(), out),
        )
        .unwrap()
}

#[test]
fn a_table_survives_the_way_from_any_format_to_any_other() {
    let folder = tempfile::tempdir().unwrap();
    for input in tables() {
        for name in ["a.xlsx", "a.csv", "a.tsv", "a.parquet", "a.jsonl"] {
            let out = folder.path().join(name);
            assert_eq!(written(&input, "Subject", &out), [""; 0]);
            assert_is_the_table(&out);
            let items = read(&out, Some(&with_state("late_answer,late_probability,error"))).unwrap();
            assert_asks(
                &items[0],
                json!({"state": {"late_answer": "true", "late_probability": "0.75", "error": ""}}),
            );
            assert_asks(
                &items[2],
                json!({"state": {"late_answer": "", "late_probability": "", "error": "too long"}}),
            );
        }
    }
}

#[test]
fn text_stays_text_and_rows_keep_their_places() {
    let folder = tempfile::tempdir().unwrap();
    let [input, workbook, csv] = ["in.csv", "a.xlsx", "a.csv"].map(|name| folder.path().join(name));
    let rows = "A title\n\nstate,code,count,error\n=1+1,007,-5,mine\n\n@SUM(A1),12345678901234567,2.5,\n";
    fs::write(&input, rows).unwrap();
    assert_eq!(
        written(&input, "", &workbook),
        ["the input has a column `error`, so the new one is `error_2`"]
    );
    let mut workbook: Xlsx<_> = calamine::open_workbook(workbook).unwrap();
    assert!(workbook.worksheet_formula("Sheet1").unwrap().is_empty());
    let cells = workbook.worksheet_range("Sheet1").unwrap();
    let text = |text: &str| Data::String(text.into());
    assert_eq!(cells[0][0], text("A title"));
    assert_eq!(
        cells[3][..6],
        [text("=1+1"), text("007"), Data::Float(-5.0), text("mine"), Data::Bool(true), Data::Float(0.75)]
    );
    assert_eq!(cells[5][..2], [text("@SUM(A1)"), text("12345678901234567")]);

    assert!(written(&input, "", &csv)[1].contains("before 2 cells"));
    assert!(fs::read_to_string(&csv).unwrap().contains("\n'=1+1,007,-5,mine,true,0.75,\n'@SUM(A1),"));
    assert_asks(&read(&csv, Some(&with_state(""))).unwrap()[0], json!({"state": "=1+1"}));
    fs::write(&csv, "id,state\n1,'=1+1\n").unwrap();
    assert_asks(&read(&csv, Some(&with_state(""))).unwrap()[0], json!({"state": "'=1+1"}));
}

#[test]
fn parquet_columns_are_copied_with_their_types() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("a.parquet");
    written(&fixture("types.parquet"), "team", &out);
    let columns = |path: &Path| {
        let file = parquet::file::reader::SerializedFileReader::try_from(path).unwrap();
        file.into_iter().next().unwrap().unwrap().into_columns()
    };
    assert_eq!(columns(&out)[..9], columns(&fixture("types.parquet")));
}

#[test]
fn the_arrow_schema_gives_durations_and_is_kept_with_the_new_columns() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("a.parquet");
    written(&fixture("durations.parquet"), "state", &out);
    // A schema that did not describe every column would be ignored.
    for path in [fixture("durations.parquet"), out] {
        let items = read(&path, Some(&with_state("waited"))).unwrap();
        assert_asks(&items[0], json!({"state": "01:00:00"}));
        assert_asks(&items[1], json!({"state": "PT36H0M0S"}));
    }
}

#[test]
fn an_empty_text_is_not_written_as_a_missing_one() {
    let folder = tempfile::tempdir().unwrap();
    let [input, parquet, lines] = ["in.jsonl", "a.parquet", "a.jsonl"].map(|name| folder.path().join(name));
    fs::write(&input, "{\"state\": \"A\", \"note\": \"\"}\n{\"state\": \"B\", \"note\": null}\n").unwrap();
    written(&input, "", &parquet);
    for from in [input, parquet] {
        written(&from, "", &lines);
        let text = fs::read_to_string(&lines).unwrap();
        let notes = text.lines().map(|line| line.parse::<Value>().unwrap()["note"].take());
        assert_eq!(Value::from_iter(notes), json!(["", null]));
    }
}

#[test]
fn a_case_merged_across_its_own_columns_is_no_banner() {
    let merged = edited("table-pandas.xlsx", "xl/worksheets/sheet1.xml", |bytes| {
        let row = r#"<row r="5"><c r="B5" t="inlineStr"><is><t>Help</t></is></c></row>"#;
        let end = format!(r#"{row}</sheetData><mergeCells><mergeCell ref="B5:C5"/></mergeCells>"#);
        String::from_utf8(bytes).unwrap().replace("</sheetData>", &end).into()
    });
    let items = |state| {
        d3pack_sheets::read_sheet(&merged[..], Path::new("cases"), Some(&with_state(state))).unwrap().1
    };
    assert_asks(&items("Subject,Seats")[3], json!({"state": {"Subject": "Help", "Seats": "Help"}}));
    assert_eq!(items("Subject").len(), 3);
}

#[test]
fn what_was_written_reads_as_its_input_did() {
    let folder = tempfile::tempdir().unwrap();
    let [input, out] = ["in.csv", "a.xlsx"].map(|name| folder.path().join(name));
    written(&fixture("kept.xlsx"), "Subject", &out);
    let items = read(&out, Some(&with_state("Subject"))).unwrap();
    assert_eq!(Vec::from_iter(items.iter().map(|item| item.position.number())), [5, 6, 9, 10, 11, 12]);

    // pandas writes a column of whole numbers so once it has a gap.
    fs::write(&input, "image,seats,meta_version\na.png,20.0,1.10\nb.png,,1.2\n").unwrap();
    written(&input, "", &out);
    assert_eq!(read(&out, Some(&with_state(""))).unwrap().len(), 2);
    let mut workbook: Xlsx<_> = calamine::open_workbook(out).unwrap();
    assert_eq!(
        workbook.worksheet_range("Sheet1").unwrap()[1][1..3],
        [Data::Float(20.0), Data::String("1.10".into())]
    );
}
