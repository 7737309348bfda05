//! The labels of a file of cases, read with no model.

use d3pack_eval::labels;
use d3pack_sheets::Questions;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

fn late() -> Value {
    json!({"late": {"type": "noul"}})
}

fn saved(content: impl ToString) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, content.to_string()).unwrap();
    file
}

/// The option that each label names, or the error.
fn gold(text: &str, shared: Option<Value>) -> Result<Vec<Option<usize>>, String> {
    let file = saved(text);
    let shared = shared.map(|own| Questions::read(saved(own).path()).unwrap());
    let read = labels::read(file.path(), shared.as_ref(), false).map_err(|error| error.to_string())?;
    Ok(read.cases.iter().flat_map(|case| &case.labels).map(|label| label.gold).collect())
}

#[test]
fn booleans_are_read_as_databases_and_spreadsheets_write_them() {
    let pairs = "t/f Y/N 1/0 1.0/0.0 1.000000/0.000000 on/Off -1/0 WAHR/FALSCH VRAI/FAUX VERDADERO/FALSO Vero/Falso \
        WAAR/ONWAAR SANT/FALSKT PRAWDA/FAŁSZ ИСТИНА/ложь DOĞRU/YANLIŞ doğru/yanlış TOSI/EPÄTOSI ΑΛΗΘΕΣ/ΨΕΥΔΕΣ Ja/Nein";
    for (yes, no) in pairs.split(' ').map(|pair| pair.split_once('/').unwrap()) {
        assert_eq!(gold(&format!("state,late\na,{yes}\nb,{no}"), Some(late())), Ok(vec![Some(1), Some(0)]));
    }
    for other in ["1", "yes", "false"] {
        let error = gold(&format!("state,late\na,{other}\nb,-1"), Some(late())).unwrap_err();
        assert!(error.contains("row 3: the label of \"late\" is \"-1\""), "{error}");
    }
}

#[test]
fn labels_that_may_count_from_one_are_refused() {
    let size = json!({"size": {"type": "score", "criteria": ["small", "medium", "large"]}});
    let sheet =
        |labels: &str| gold(&format!("state,size\na,{}", labels.replace(' ', "\na,")), Some(size.clone()));
    assert_eq!(sheet("2 0 1"), Ok(vec![Some(2), Some(0), Some(1)]));
    assert_eq!(sheet("large medium"), Ok(vec![Some(2), Some(1)]));
    for labels in ["1 2", "2", "small 1"] {
        assert!(sheet(labels).unwrap_err().contains("may count from 1"), "{labels}");
    }
    let whole = |labels: [usize; 3]| {
        let case = |(id, label): (&str, usize)| json!({"state": "a", "questions": {id: size["size"]}, "gold": {id: label}});
        gold(&d3pack_base::text::join(["a", "b", "c"].into_iter().zip(labels).map(case), "\n"), None)
    };
    assert_eq!(whole([1, 2, 0]), Ok(vec![Some(1), Some(2), Some(0)]));
    assert!(whole([1, 2, 1]).unwrap_err().contains("may count from 1"));
    let questions = json!({"a": size["size"], "b": size["size"]});
    let case = json!({"state": "a", "questions": questions, "gold": {"a": 0, "b": 1}});
    assert!(gold(&format!("{case}\n").repeat(10), None).unwrap_err().contains("no label of \"b\" is 0"));
}

#[test]
fn labels_under_a_near_name_are_read_or_refused() {
    let is_late = json!({"is_late": {"type": "noul"}});
    assert_eq!(gold("state,Is Late?\na,yes", Some(is_late)), Ok(vec![Some(1)]));
    assert_eq!(gold("state,date\na,2024-01-02", Some(late())), Ok(vec![None]));
    assert_eq!(gold(r#"{"state": "a", "gold": {}, "late": true}"#, Some(late())), Ok(vec![Some(1)]));
    for (text, message) in [
        (
            "id,state,ltae\nT-1,a,yes",
            "row 2: `ltae` is not read, but may have been meant as `late` (id \"T-1\")",
        ),
        (r#"{"state": "a", "Late": true}"#, "`Late` is not read"),
        (r#"{"state": "a", "Gold": {"late": true}}"#, "meant as `gold`"),
        (r#"{"state": "a", "gold": {"late": true, "late": false}}"#, "`late` is written twice"),
    ] {
        let error = gold(text, Some(late())).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}
