//! Edits of JSON values.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Mutator;

/// Pointers to the numbers, strings and nulls under `value`, grouped by the key that holds them.
fn list<'a>(value: &'a Value, key: &'a str, pointer: String, leaves: &mut BTreeMap<&'a str, Vec<String>>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| list(item, key, format!("{pointer}/{at}"), leaves))
        }
        Value::Object(object) => object.iter().for_each(|(key, item)| {
            list(item, key, format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), leaves)
        }),
        _ => leaves.entry(key).or_default().push(pointer),
    }
}

impl Mutator<'_> {
    pub fn json(&mut self, content: &[u8]) -> Vec<u8> {
        if self.random.one_in(8) {
            return self.bytes(content);
        }
        let original: Value = serde_json::from_slice(content).unwrap();
        let mut value = original.clone();
        let mut leaves = BTreeMap::new();
        list(&original, "", String::new(), &mut leaves);
        let groups: Vec<_> = leaves.into_values().collect();
        for _ in 0..self.edits() {
            let alike = self.random.pick(&groups);
            let place = self.random.pick(alike);
            let other = self.random.pick(alike);
            let donor = original.pointer(other).unwrap().clone();
            match value.pointer_mut(place).filter(|_| !self.random.one_in(3)) {
                Some(leaf) if *leaf != donor && self.random.one_in(3) => *leaf = donor,
                Some(leaf) => self.edit_json(leaf, donor),
                None => {
                    let donor = self.descend(&mut original.clone()).take();
                    let target = self.descend(&mut value);
                    self.edit_json(target, donor);
                }
            }
        }
        d3pack_base::files::json_bytes(&value)
    }

    /// One line of JSON Lines, or the text as a whole.
    pub fn json_lines(&mut self, content: &[u8]) -> Vec<u8> {
        let mut lines: Vec<_> =
            content.trim_ascii().split(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
        let line = self.random.below(lines.len());
        if self.random.one_in(4) || serde_json::from_slice::<Value>(&lines[line]).is_err() {
            return self.bytes(content);
        }
        lines[line] = self.json(&lines[line]);
        lines[line].retain(|&byte| byte != b'\n');
        lines.join(&b'\n')
    }

    /// A walk down from the root, so that a long array is chosen no more often than a number beside it.
    fn descend<'a>(&mut self, value: &'a mut Value) -> &'a mut Value {
        let children = value.as_array().map(Vec::len).or(value.as_object().map(|object| object.len()));
        let Some(count) = children.filter(|&count| count > 0 && !self.random.one_in(8)) else { return value };
        let index = self.random.below(count);
        self.descend(match value {
            Value::Object(object) => object.values_mut().nth(index).unwrap(),
            array => &mut array[index],
        })
    }

    fn edit_json(&mut self, value: &mut Value, donor: Value) {
        match value {
            _ if self.random.one_in(8) => *value = donor,
            _ if self.random.one_in(12) => {
                *value = self.random.pick(&[json!(null), json!(-1), json!(""), json!([]), json!({})]).clone()
            }
            Value::Null if self.random.one_in(2) => *value = self.integer(8).into(),
            Value::Null => *value = self.text("").into(),
            Value::Bool(flag) => *flag = !*flag,
            Value::Number(number) => {
                *value = match number.as_u64() {
                    Some(old) => self.integer(old).into(),
                    None => {
                        (*self.random.pick(&[0.0, -1.0, 1.0, 5e-324, 1e-46, 1e39, f64::MAX, f64::MIN])).into()
                    }
                }
            }
            Value::String(text) => *text = self.text(text),
            Value::Array(items) if items.is_empty() => items.push(donor),
            Value::Array(items) => {
                let index = self.random.below(items.len());
                match self.random.below(5) {
                    0 => items.truncate(index),
                    1 => drop(items.remove(index)),
                    2 => items.reverse(),
                    3 => items.clear(),
                    _ => items.extend(vec![items[index].clone(); *self.random.pick(&[1, 1, 40])]),
                }
            }
            Value::Object(object) if object.is_empty() => drop(object.insert("key".into(), donor)),
            Value::Object(object) => {
                let key = object.keys().nth(self.random.below(object.len())).unwrap().clone();
                let item = object[&key].clone();
                let (removes, adds) = *self.random.pick(&[(true, false), (true, true), (false, true)]);
                if removes {
                    object.shift_remove(&key);
                }
                if adds {
                    object.insert(self.text(&key), item);
                }
            }
        }
    }
}
