//! Ways to spoil a file. Those that know a format mostly keep to it, so that they get past its parser.

mod binary;
mod json;
mod protobuf;

use d3pack_testkit::seeded::Random;

use crate::sandbox::{DEPTH, Sandbox};

/// Pieces of JSON, of text encodings and of prompts.
const PIECES: [&[u8]; 24] = [
    b"{",
    b"}",
    b"[",
    b"]",
    b"\"",
    b",",
    b":",
    b"\\",
    b"\n",
    b"\r\n",
    b"\0",
    b"-",
    b"null",
    b"NaN",
    b"1e999",
    b"\\ud800",
    b"\\u0000",
    b"\xEF\xBB\xBF",
    b"\xFF\xFE",
    b"\xFE\xFF",
    b"\xC3",
    b"\xF0\x9F\x99\x8F",
    b"<|image_pad|>",
    b"<|im_end|>",
];

pub struct Mutator<'a> {
    pub random: Random,
    pub sandbox: &'a Sandbox,
}

impl Mutator<'_> {
    /// Mostly one, so that an early fault does not hide the later ones.
    fn edits(&mut self) -> usize {
        *self.random.pick(&[1, 1, 1, 2, 2, 4])
    }

    /// A number near `old`, or at the edge of some integer type.
    fn integer(&mut self, old: u64) -> u64 {
        let edge = 1u64 << self.random.pick(&[7, 8, 15, 16, 20, 20, 24, 29, 30, 31, 32, 40, 62, 63]);
        let near =
            [old.wrapping_add(1), old.wrapping_sub(1), old.wrapping_mul(2), old / 2, old.wrapping_add(64)];
        match self.random.below(3) {
            0 => *self.random.pick(&[0, 0, 1, 2, 3, 4, u64::MAX, u64::MAX - 1, u64::MAX - 63]),
            1 => *self.random.pick(&near),
            _ => *self.random.pick(&[edge, edge - 1, edge.wrapping_neg()]),
        }
    }

    /// A path out to the decoy that `old` would name, or else to any.
    fn escape(&mut self, old: &str) -> String {
        let (prefix, rest) = old.split_at(if old.starts_with("@model_path/") { 12 } else { 0 });
        let decoys = &self.sandbox.decoys;
        let rest = rest.rsplit('*').next().unwrap_or(rest);
        let decoy = decoys.iter().find(|decoy| decoy.ends_with(rest)).unwrap_or(self.random.pick(decoys));
        match self.random.below(DEPTH + 2) {
            0 => format!("{prefix}{}", self.sandbox.join("outside").join(decoy).display()),
            1 => format!("{prefix}checks/../../outside/{decoy}"),
            climb => format!("{prefix}{}outside/{decoy}", "../".repeat(climb - 1)),
        }
    }

    fn text(&mut self, old: &str) -> String {
        let cut = old.floor_char_boundary(self.random.below(old.len() + 1));
        match self.random.below(8) {
            0 | 1 => self.escape(old),
            2 => old[..cut].into(),
            3 => old.to_uppercase(),
            4 => old.repeat(*self.random.pick(&[2, 1 + 5000 / (old.len() + 1)])),
            5 => self.random.pick(&["", ".", "..", "*", " ", "名", "\u{1b}[0m", "<|video_pad|>"]).to_string(),
            _ => format!(
                "{}{}{}",
                &old[..cut],
                self.random.pick(&["é", "\0", "\n", "0", "/", "*"]),
                &old[cut..]
            ),
        }
    }

    /// Edits that know no format.
    pub fn bytes(&mut self, content: &[u8]) -> Vec<u8> {
        let mut bytes = content.to_vec();
        for _ in 0..self.edits() {
            let at = self.random.below(bytes.len() + 1);
            let longest = *self.random.pick(&[2, 8, 200]);
            let end = bytes.len().min(at + 1 + self.random.below(longest));
            match self.random.below(8) {
                0 => bytes.truncate(at),
                1 => drop(bytes.drain(at..end)),
                2 => bytes[at..end].fill(*self.random.pick(&[0, 0x7F, 0x80, 0xFF])),
                3 => {
                    let piece = bytes[at..end].to_vec();
                    let to = self.random.below(bytes.len() + 1);
                    bytes.splice(to..to, piece);
                }
                4 => {
                    let piece = self.random.pick(&PIECES).repeat(*self.random.pick(&[1, 1, 1, 1, 2, 5000]));
                    bytes.splice(at..at, piece);
                }
                5 => self.overwrite_integer(&mut bytes, at),
                _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << self.random.below(8)),
            }
        }
        bytes
    }

    /// Changes the little-endian integer at `at`, if there is room for one.
    fn overwrite_integer(&mut self, bytes: &mut [u8], at: usize) {
        let width = *self.random.pick(&[2, 4, 4, 8]);
        if let Some(field) = bytes.get_mut(at..at + width) {
            let old = field.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
            field.copy_from_slice(&self.integer(old).to_le_bytes()[..width]);
        }
    }
}
