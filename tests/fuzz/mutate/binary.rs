//! Edits aimed at the headers of weight files, zips and safetensors files.

use super::Mutator;

fn positions(bytes: &[u8], mark: &[u8]) -> Vec<usize> {
    bytes.windows(mark.len()).enumerate().filter(|(_, window)| *window == mark).map(|(at, _)| at).collect()
}

impl Mutator<'_> {
    pub fn blob(&mut self, content: &[u8]) -> Vec<u8> {
        if self.random.one_in(4) {
            return self.bytes(content);
        }
        let mut bytes = content.to_vec();
        let mut blocks = positions(content, &0xDEAD_BEEF_u32.to_le_bytes());
        blocks.push(0);
        for _ in 0..self.edits() {
            // The fields of a record, and its first values.
            let at = self.random.pick(&blocks) + self.random.pick(&[0, 4, 8, 12, 16, 16, 20, 24, 64]);
            self.overwrite_integer(&mut bytes, at);
        }
        bytes
    }

    pub fn zip(&mut self, content: &[u8]) -> Vec<u8> {
        let mut bytes = content.to_vec();
        let (mark, length) =
            *self.random.pick(&[(b"PK\x03\x04", 30), (b"PK\x01\x02", 46), (b"PK\x05\x06", 22)]);
        let headers = positions(content, mark);
        let header = *self.random.pick(&headers);
        match self.random.below(6) {
            0 => return self.bytes(content),
            // A member's name changes in both of its headers, and keeps its length so that no offset moves.
            1 if length == 46 => {
                let old = &content[header + length..][..usize::from(content[header + 28])];
                let mut new = self.text(&String::from_utf8_lossy(old)).into_bytes();
                new.resize(old.len(), b'x');
                for (mark, length) in [(b"PK\x03\x04", 30), (b"PK\x01\x02", 46)] {
                    let names = positions(content, mark).into_iter().map(|at| at + length);
                    for at in names.filter(|&at| content[at..].starts_with(old)) {
                        bytes[at..at + old.len()].copy_from_slice(&new);
                    }
                }
            }
            _ => {
                for _ in 0..self.edits() {
                    let at = header + 4 + 2 * self.random.below(length / 2 - 2);
                    self.overwrite_integer(&mut bytes, at);
                }
            }
        }
        bytes
    }

    pub fn safetensors(&mut self, content: &[u8]) -> Vec<u8> {
        let (length, rest) = content.split_first_chunk().unwrap();
        let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
        let header = self.json(header);
        let mut bytes = [&(header.len() as u64).to_le_bytes(), &header[..], data].concat();
        match self.random.below(10) {
            0 => self.overwrite_integer(&mut bytes, 0),
            1 => return self.bytes(content),
            _ => {}
        }
        bytes
    }
}
