//! Edits of protobuf fields, with no schema, so that fields which d3pack does not declare are made too.

use std::collections::BTreeMap;

use super::Mutator;

#[derive(Clone)]
struct Field {
    number: u64,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Integer(u64),
    Bytes(Vec<u8>),
    Message(Vec<Field>),
}

fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F)))
}

fn write_varint(mut value: u64, bytes: &mut Vec<u8>) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '@'))
}

/// Bytes are taken for a message if they come back the same as one. An ML Program has no fixed-width field.
fn decode(all: &[u8]) -> Option<Vec<Field>> {
    let mut bytes = all;
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = read_varint(&mut bytes).filter(|&key| key >= 8)?;
        let integer = read_varint(&mut bytes)?;
        let value = match key & 7 {
            0 => Value::Integer(integer),
            2 => {
                let inner = bytes.split_off(..integer as usize)?;
                let message = as_text(inner).is_none().then(|| decode(inner)).flatten();
                message.map_or_else(|| Value::Bytes(inner.into()), Value::Message)
            }
            _ => return None,
        };
        fields.push(Field { number: key >> 3, value });
    }
    (encode(&fields) == all).then_some(fields)
}

fn encode(fields: &[Field]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Field { number, value } in fields {
        let (wire_type, integer, payload) = match value {
            Value::Integer(integer) => (0, Some(*integer), Vec::new()),
            Value::Bytes(payload) => (2, None, payload.clone()),
            Value::Message(inner) => (2, None, encode(inner)),
        };
        write_varint(number << 3 | wire_type, &mut bytes);
        write_varint(integer.unwrap_or(payload.len() as u64), &mut bytes);
        bytes.extend(payload);
    }
    bytes
}

/// The elements of a packed list of integers.
fn unpack(mut bytes: &[u8]) -> Option<Vec<u64>> {
    let is_short = (1..50).contains(&bytes.len()) && as_text(bytes).is_none();
    is_short.then(|| {
        std::iter::from_fn(|| (!bytes.is_empty()).then(|| read_varint(&mut bytes))).take(50).collect()
    })?
}

fn pack(integers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    integers.into_iter().for_each(|integer| write_varint(integer, &mut bytes));
    bytes
}

/// The positions that lead to each field, grouped by the field numbers along the way.
type Places = BTreeMap<Vec<u64>, Vec<Vec<usize>>>;

fn list(fields: &[Field], numbers: &[u64], positions: &[usize], places: &mut Places) {
    for (position, field) in fields.iter().enumerate() {
        let numbers = [numbers, &[field.number]].concat();
        let positions = [positions, &[position]].concat();
        if let Value::Message(inner) = &field.value {
            list(inner, &numbers, &positions, places);
        }
        places.entry(numbers).or_default().push(positions);
    }
}

/// The message that holds the field at `place`, and the field's position in it.
fn holder<'a>(fields: &'a mut Vec<Field>, place: &[usize]) -> (&'a mut Vec<Field>, usize) {
    if let [position] = place {
        return (fields, *position);
    }
    let Value::Message(inner) = &mut fields[place[0]].value else {
        unreachable!("places lead through messages")
    };
    holder(inner, &place[1..])
}

/// Changes a size or a type wherever it stands, which often leaves a graph that is still consistent.
fn replace_everywhere(fields: &mut [Field], old: u64, new: u64) {
    let replaced = |integer| if integer == old { new } else { integer };
    for field in fields {
        match &mut field.value {
            Value::Integer(integer) => *integer = replaced(*integer),
            Value::Message(inner) => replace_everywhere(inner, old, new),
            Value::Bytes(bytes) => {
                if let Some(integers) = unpack(bytes) {
                    *bytes = pack(integers.into_iter().map(replaced));
                }
            }
        }
    }
}

impl Mutator<'_> {
    pub fn protobuf(&mut self, content: &[u8]) -> Vec<u8> {
        if self.random.one_in(10) {
            return self.bytes(content);
        }
        let mut root = decode(content).unwrap();
        for _ in 0..self.edits() {
            self.edit_field(&mut root);
        }
        encode(&root)
    }

    fn edit_field(&mut self, root: &mut Vec<Field>) {
        let mut places = Places::new();
        list(root, &[], &[], &mut places);
        // By kind, so that rare fields have their turn, or by count, which favours the operations.
        let kinds: Vec<_> = match self.random.one_in(2) {
            true => places.values().collect(),
            false => places.values().flat_map(|alike| vec![alike; alike.len()]).collect(),
        };
        if kinds.is_empty() {
            return;
        }
        let alike = *self.random.pick(&kinds);
        let (fields, position) = holder(root, self.random.pick(alike).as_slice());
        let donor = fields[position].clone();
        let (fields, position) = holder(root, self.random.pick(alike).as_slice());
        let other = self.random.below(fields.len());
        match (self.random.below(12), &mut fields[position].value) {
            (0, _) => drop(fields.remove(position)),
            (1, _) => fields.insert(position, donor),
            (2, _) => fields.swap(position, other),
            (3, _) => fields[position].number = 1 + self.random.below(7) as u64,
            (4..7, _) | (_, Value::Message(_)) => fields[position] = donor,
            (7..9, Value::Integer(integer)) => *integer = self.integer(*integer),
            (_, &mut Value::Integer(old)) => replace_everywhere(root, old, self.integer(old)),
            (_, Value::Bytes(bytes)) => {
                *bytes = match (as_text(bytes), unpack(bytes)) {
                    (Some(text), _) => self.text(text).into_bytes(),
                    (_, Some(mut integers)) if !self.random.one_in(4) => {
                        let index = self.random.below(integers.len());
                        integers[index] = self.integer(integers[index]);
                        pack(integers)
                    }
                    _ => self.bytes(bytes),
                }
            }
        }
    }
}
