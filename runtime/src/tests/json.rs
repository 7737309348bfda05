use super::{assert_says, recorded};
use crate::limits::{MAX_JSON_DEPTH, MAX_JSON_VALUES};
use crate::request::json::{self, Json};

fn parse(text: &str, first_line: usize) -> crate::Result<Json> {
    json::parse(text, first_line).value
}

#[test]
fn values_read_and_print_as_in_cpython() {
    let values: Vec<(String, String, String, bool, bool)> = recorded("python_json.json", "values");
    for (source, text, legend, falsy, finite) in values {
        let value = parse(&source, 1).unwrap();
        let found = (value.text(), value.legend(), value.is_falsy(), value.is_finite());
        assert_eq!(found, (text, legend, falsy, finite), "{source}");
    }
}

#[test]
fn what_cpython_refuses_is_refused() {
    for (source, valid) in recorded::<(String, bool)>("python_json.json", "validity") {
        assert_eq!(parse(&source, 1).is_ok(), valid, "{source}");
    }
}

#[test]
fn text_cut_anywhere_is_an_error() {
    let text = r#"{"é": [-1.5e+3, "\ud83d\ude4f\n名", true, {}]}"#;
    assert!(parse(text, 1).is_ok());
    for (end, _) in text.char_indices() {
        assert_says(&parse(&text[..end], 1).unwrap_err(), &["line 1, column"]);
    }
}

#[test]
fn errors_count_lines_and_characters() {
    let error = parse("{\n \"名前\": oops}", 7).unwrap_err();
    assert_eq!(error.to_string(), "line 8, column 8: not valid JSON: expected value");
    for lone in [r#""\ud83d""#, r#""\ude4f""#, r#""\ud83d\u0041""#] {
        assert_says(&parse(lone, 1).unwrap_err(), &["surrogate"]);
    }
}

#[test]
fn limits_hold_at_their_edges() {
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(parse(&nested(MAX_JSON_DEPTH), 1).unwrap().text(), nested(MAX_JSON_DEPTH));
    assert_says(&parse(&nested(MAX_JSON_DEPTH + 1), 1).unwrap_err(), &["deeper", "256"]);
    assert!(parse(&format!("-{}", "9".repeat(4300)), 1).is_ok());
    assert_says(&parse(&"9".repeat(4301), 1).unwrap_err(), &["4300 digits"]);
    assert_says(&parse(&format!("[{}[]]", "[],".repeat(MAX_JSON_VALUES)), 1).unwrap_err(), &["values"]);
}

#[test]
fn rust_values_keep_their_order_and_number_types() {
    let value = serde_json::json!({"z": 1.0, "a": [u64::MAX, -3, 1e-7, null]});
    let converted = Json::from_value(&value, 2).unwrap();
    assert_eq!(converted.text(), r#"{"z": 1.0, "a": [18446744073709551615, -3, 1e-07, null]}"#);
    assert_eq!(converted.to_value(), value);
    assert_eq!(Json::from_value(&value, 1), None);
}
