//! A parser of our own, since a prompt must show what `json.loads` reads. serde_json refuses `NaN` and `Infinity`,
//! and keeps the digits of large integers only under a feature that would change it for the whole of an app.

use d3pack_base::{Error, Fault, Result};

use super::{Json, Object};
use crate::limits::{MAX_INTEGER_DIGITS, MAX_JSON_DEPTH, MAX_JSON_VALUES};

/// Parses one value. `first_line` is the number that errors give to the text's first line.
pub(crate) fn parse(text: &str, first_line: usize) -> Result<Json> {
    let mut parser = Parser { text, first_line, at: 0, values: 0 };
    let value = parser.value(0)?;
    parser.finish()?;
    Ok(value)
}

/// Parses an array into its items, each with the line that it starts on.
pub(crate) fn parse_items(text: &str, first_line: usize) -> Result<Vec<(usize, Json)>> {
    let mut parser = Parser { text, first_line, at: 0, values: 0 };
    let mut items = Vec::new();
    let mut line = first_line;
    let mut counted = 0;
    parser.expect(b'[')?;
    parser.sequence(b']', |parser| {
        line += text[counted..parser.at].matches('\n').count();
        counted = parser.at;
        items.push((line, parser.value(0)?));
        Ok(())
    })?;
    parser.finish()?;
    Ok(items)
}

/// The value of a well-formed number.
pub(super) fn number(text: &str) -> Json {
    if text.contains(['.', 'e', 'E']) {
        Json::Float(text.parse().unwrap_or(f64::NAN))
    } else {
        Json::Integer(if text == "-0" { "0" } else { text }.into())
    }
}

struct Parser<'a> {
    text: &'a str,
    first_line: usize,
    /// Always on a character boundary.
    at: usize,
    values: usize,
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Result<Json> {
        self.skip_space();
        self.values += 1;
        if self.values > MAX_JSON_VALUES {
            let error = self.error(format!("the JSON has more than the limit of {MAX_JSON_VALUES} values"));
            return Err(error.with_hint("send less at once, one request per line"));
        }
        match self.peek() {
            Some(b'[' | b'{') if depth == MAX_JSON_DEPTH => {
                let error = self.error(format!("the JSON nests deeper than the limit of {MAX_JSON_DEPTH}"));
                Err(error.with_hint("flatten the value, or send it as a string"))
            }
            Some(b'[') => self.array(depth + 1),
            Some(b'{') => self.object(depth + 1),
            Some(b'"') => self.string().map(Json::String),
            _ => self.scalar(),
        }
    }

    fn array(&mut self, depth: usize) -> Result<Json> {
        let mut items = Vec::new();
        self.at += 1;
        self.sequence(b']', |parser| parser.value(depth).map(|item| items.push(item)))?;
        Ok(Json::Array(items))
    }

    fn object(&mut self, depth: usize) -> Result<Json> {
        let mut entries = Box::new(Object::new());
        self.at += 1;
        self.sequence(b'}', |parser| {
            if parser.peek() != Some(b'"') {
                return Err(parser.expected("a key in double quotes"));
            }
            let key = parser.string()?;
            parser.expect(b':')?;
            entries.insert(key, parser.value(depth)?);
            Ok(())
        })?;
        Ok(Json::Object(entries))
    }

    /// Calls `item` at the start of each comma-separated item, up to `close`.
    fn sequence(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.skip_space();
        if self.eat(&[close]) {
            return Ok(());
        }
        loop {
            item(self)?;
            self.skip_space();
            if self.eat(&[close]) {
                return Ok(());
            }
            if !self.eat(b",") {
                return Err(self.expected(&format!("`,` or `{}`", close as char)));
            }
            self.skip_space();
        }
    }

    fn scalar(&mut self) -> Result<Json> {
        let words = [
            ("null", Json::Null),
            ("true", Json::Bool(true)),
            ("false", Json::Bool(false)),
            ("NaN", Json::Float(f64::NAN)),
            ("Infinity", Json::Float(f64::INFINITY)),
            ("-Infinity", Json::Float(f64::NEG_INFINITY)),
        ];
        if let Some((_, value)) = words.into_iter().find(|(word, _)| self.eat(word.as_bytes())) {
            return Ok(value);
        }
        if !matches!(self.peek(), Some(b'-' | b'0'..=b'9')) {
            return Err(self.expected("a value"));
        }
        let start = self.at;
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        if self.eat(b".") {
            self.digits()?;
        }
        if self.eat(b"e") || self.eat(b"E") {
            let _signed = self.eat(b"+") || self.eat(b"-");
            self.digits()?;
        }
        match number(&self.text[start..self.at]) {
            Json::Integer(digits) if digits.trim_start_matches('-').len() > MAX_INTEGER_DIGITS => {
                self.at = start;
                let error = self.error(format!("an integer has more than {MAX_INTEGER_DIGITS} digits"));
                Err(error.with_hint("send it as a string"))
            }
            value => Ok(value),
        }
    }

    fn digits(&mut self) -> Result<()> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }

    fn string(&mut self) -> Result<String> {
        let mut text = String::new();
        self.at += 1;
        loop {
            let plain = self.rest().iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | 0..0x20)).count();
            text.push_str(&self.text[self.at..self.at + plain]);
            self.at += plain;
            if self.eat(b"\"") {
                return Ok(text);
            }
            match self.peek() {
                Some(b'\\') => text.push(self.escape()?),
                None => return Err(self.expected("a closing `\"`")),
                Some(byte) => {
                    let error =
                        self.error(format!("not valid JSON: a string holds a raw {:?}", byte as char));
                    return Err(
                        error.with_hint(r"close the string, or write the character as an escape such as \n")
                    );
                }
            }
        }
    }

    fn escape(&mut self) -> Result<char> {
        let character = match self.rest().get(1) {
            Some(&byte @ (b'"' | b'\\' | b'/')) => byte as char,
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => return self.unicode_escape(),
        };
        self.at += 2;
        Ok(character)
    }

    fn unicode_escape(&mut self) -> Result<char> {
        let unit = |offset: usize| {
            let digits = self.rest().get(offset..offset + 6)?.strip_prefix(b"\\u")?;
            digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | (digit as char).to_digit(16)? as u16))
        };
        match char::decode_utf16([0, 6].into_iter().map_while(unit)).next() {
            Some(Ok(character)) => {
                self.at += 6 * character.len_utf16();
                Ok(character)
            }
            Some(Err(_)) => Err(self
                .error("an escape is half of a surrogate pair, which is no character".into())
                .with_hint("cut text between characters, not between UTF-16 units")),
            None => {
                Err(self.error("not valid JSON: unknown escape".into()).with_hint(r"write a backslash as \\"))
            }
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.skip_space();
        if self.peek().is_none() { Ok(()) } else { Err(self.expected("nothing after the value")) }
    }

    fn rest(&self) -> &[u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn eat(&mut self, word: &[u8]) -> bool {
        let found = self.rest().starts_with(word);
        self.at += if found { word.len() } else { 0 };
        found
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        self.skip_space();
        if self.eat(&[byte]) { Ok(()) } else { Err(self.expected(&format!("`{}`", byte as char))) }
    }

    fn skip_space(&mut self) {
        self.at += self.rest().iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')).count();
    }

    fn expected(&self, what: &str) -> Error {
        let found = match self.text[self.at..].chars().next() {
            Some(character @ ' '..='~') => format!("`{character}`"),
            Some(character) => format!("`{}`", character.escape_debug()),
            None => "the end of the text".into(),
        };
        self.error(format!("not valid JSON: expected {what}, found {found}"))
            .with_hint("correct the JSON there")
    }

    fn error(&self, message: String) -> Error {
        let before = &self.text[..self.at];
        let line = self.first_line + before.matches('\n').count();
        let column = 1 + before.chars().rev().take_while(|&character| character != '\n').count();
        Error::input(message)
            .at(format_args!("line {line}, column {column}"))
            .because(Fault::InvalidJson { line, column })
    }
}
