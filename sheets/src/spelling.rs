//! The ways in which a label may be written.

use serde_json::{Value, json};

/// As databases write them, as Excel and LibreOffice do in each language, and yes and no in some of those.
const TRUE: &str = "TRUE T YES Y 1 -1 ON .T. #TRUE# =TRUE() \
    WAHR VRAI VERDADERO VERDADEIRO VERO WAAR SANT SANN SAND TOSI PRAWDA PRAVDA IGAZ DOĞRU ADEVĂRAT CERT VERTADER \
    TÕENE TIESA PATIESS EGIAZKOA ИСТИНА ІСТИНА ΑΛΗΘΕΣ ΑΛΗΘΗΣ 真 \
    JA OUI SÍ SÌ SI SIM TAK ДА 是";
const FALSE: &str = "FALSE F NO N 0 OFF .F. #FALSE# =FALSE() \
    FALSCH FAUX FALSO ONWAAR FALSKT USANN FALSK EPÄTOSI FAŁSZ NEPRAVDA HAMIS YANLIŞ FALS \
    VÄÄR NETIESA APLAMS FALTSUA ЛОЖЬ ХИБНІСТЬ ΨΕΥΔΕΣ ΨΕΥΔΗΣ 假 偽 \
    NEIN NEE NEJ NEI NON NÃO NIE НЕТ 否";

/// Each option as a label names it, in the order of the probabilities.
pub fn options(question: &Value) -> Vec<Value> {
    match (question["type"].as_str(), &question["criteria"]) {
        (Some("choice"), Value::Object(options)) => options.keys().map(|key| json!(key)).collect(),
        (Some("score"), Value::Array(levels)) => (0..levels.len()).map(|level| json!(level)).collect(),
        (Some("box" | "track"), _) => Vec::new(),
        _ => vec![json!(false), json!(true)],
    }
}

/// Whether `given` names one of the question's options in any way.
pub fn is_label(given: &Value, question: &Value) -> bool {
    match question["type"].as_str() {
        Some("noul") => boolean(given).is_some(),
        Some("score") => levels(given, question) != (None, None),
        _ => find(given, &options(question)).is_some(),
    }
}

/// A label as people compare them: in any letter case, and with `2.0`, `2,0` or `2.00E+00` as `2`.
pub fn spelled(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
    let number = text.strip_suffix("e+00").unwrap_or(&text);
    let (whole, decimals) = number.split_once(['.', ',']).unwrap_or((number, ""));
    // Three zeros may be a thousand.
    let is_whole =
        whole.parse::<i64>().is_ok() && decimals.len() != 3 && decimals.bytes().all(|digit| digit == b'0');
    if is_whole { whole.into() } else { text }
}

pub fn boolean(given: &Value) -> Option<bool> {
    // Turkish and Greek letters have one capital each, but several small forms.
    let word = spelled(given).to_uppercase();
    [(TRUE, true), (FALSE, false)]
        .into_iter()
        .find(|(all, _)| all.split(' ').any(|own| own == word))
        .map(|(_, is)| is)
}

/// The one that `given` is exactly, or else the only one that is spelt like it.
pub fn find(given: &Value, among: &[Value]) -> Option<usize> {
    among.iter().position(|option| option == given).or_else(|| {
        let given = spelled(given);
        let mut alike = (0..among.len()).filter(|&index| spelled(&among[index]) == given);
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// The level of a score that `given` is as a number from 0, and as a level's text.
pub fn levels(given: &Value, question: &Value) -> (Option<usize>, Option<usize>) {
    let Some(texts) = question["criteria"].as_array() else { return (None, None) };
    let number = find(given, &options(question));
    // A JSON number is no text, so it counts as one only where both are the same level.
    (number, find(given, texts).filter(|&level| !given.is_number() || number == Some(level)))
}
