//! Python's `json.dumps` with `ensure_ascii=False`.

use super::Json;

#[derive(Clone, Copy)]
struct Style {
    comma: &'static str,
    colon: &'static str,
    sort_keys: bool,
}

const PROMPT: Style = Style { comma: ", ", colon: ": ", sort_keys: false };

impl Json {
    /// The value as a prompt shows it.
    pub fn text(&self) -> String {
        self.show(PROMPT, &mut push_quoted)
    }

    /// The same, with `string` appending each string value inside to the text so far, quotes included.
    pub fn text_with(&self, string: &mut dyn FnMut(&str, &mut String)) -> String {
        self.show(PROMPT, string)
    }

    /// The value as JSON, in which a string has its quotes.
    pub fn dumped(&self) -> String {
        let mut out = String::new();
        self.write(PROMPT, &mut push_quoted, &mut out);
        out
    }

    /// The value as a score's legend shows it.
    pub fn legend(&self) -> String {
        self.show(Style { comma: ",", colon: ":", sort_keys: true }, &mut push_quoted)
    }

    fn show(&self, style: Style, string: &mut dyn FnMut(&str, &mut String)) -> String {
        if let Self::String(text) = self {
            return text.clone();
        }
        let mut out = String::new();
        self.write(style, string, &mut out);
        out
    }

    fn write(&self, style: Style, string: &mut dyn FnMut(&str, &mut String), out: &mut String) {
        let comma_before = |index: usize| if index == 0 { "" } else { style.comma };
        match self {
            Self::Null => out.push_str("null"),
            Self::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Self::Integer(digits) => out.push_str(digits),
            Self::Float(value) => out.push_str(&d3pack_base::text::python_float(*value)),
            Self::String(text) => string(text, out),
            Self::Array(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.push_str(comma_before(index));
                    item.write(style, string, out);
                }
                out.push(']');
            }
            Self::Object(entries) => {
                let mut entries: Vec<_> = entries.iter().collect();
                if style.sort_keys {
                    entries.sort_by_key(|(key, _)| *key);
                }
                out.push('{');
                for (index, (key, item)) in entries.into_iter().enumerate() {
                    out.push_str(comma_before(index));
                    push_quoted(key, out);
                    out.push_str(style.colon);
                    item.write(style, string, out);
                }
                out.push('}');
            }
        }
    }
}

/// serde_json escapes exactly the characters that Python does, and in the same way.
fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("a string always serialises")
}

fn push_quoted(text: &str, out: &mut String) {
    out.push_str(&quoted(text));
}

/// What stands between a string's quotes.
pub(crate) fn escaped(text: &str) -> String {
    let quoted = quoted(text);
    quoted[1..quoted.len() - 1].into()
}
