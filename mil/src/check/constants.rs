//! The range of a float constant, read in bounded memory.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use d3pack_kernels::{Float, vectorised};

use crate::{Data, Package, Var};

/// The least and the greatest element. A NaN makes one of them NaN.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub least: f32,
    pub greatest: f32,
}

/// Bounds already found, by device, inode and offset.
#[derive(Default)]
pub struct Extremes(HashMap<(u64, u64, u64), Bounds>);

impl Extremes {
    /// `None` for anything but a readable, non-empty float constant.
    pub fn of(&mut self, package: &Package, var: &Var) -> Option<Bounds> {
        let kind = var.kind.as_ref().filter(|kind| kind.elements() > 0)?;
        let mut scan =
            Scan { float: kind.data_type.float()?, values: Vec::new(), keys: (i32::MAX, i32::MIN) };
        let Data::Blob { file, offset } = var.data.as_ref()? else {
            scan.add(package.constant(var).ok()?);
            return Some(scan.bounds());
        };
        let file = &package.weight_files()[file];
        let data = file.locate(*offset, kind).ok()?;
        let metadata = fs::metadata(&file.path).ok()?;
        let key = (metadata.dev(), metadata.ino(), *offset);
        if let Some(&bounds) = self.0.get(&key) {
            return Some(bounds);
        }
        let mut block = vec![0; data.len().min(128 << 10)];
        for start in data.clone().step_by(block.len()) {
            let length = block.len().min(data.end - start);
            file.read_at(&mut block[..length], start as u64).ok()?;
            scan.add(&block[..length]);
        }
        Some(*self.0.entry(key).or_insert(scan.bounds()))
    }
}

struct Scan {
    float: Float,
    values: Vec<f32>,
    keys: (i32, i32),
}

/// Maps float bits to integers in the same order, and back; integer comparisons vectorise and keep NaN.
#[inline(always)]
fn ordered(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

impl Scan {
    fn add(&mut self, bytes: &[u8]) {
        self.values.resize(bytes.len() / self.float.width(), 0.0);
        self.float.decode(bytes, &mut self.values);
        let keys = self.values.iter().map(|value| ordered(value.to_bits() as i32));
        self.keys =
            vectorised!(keys.fold(self.keys, |(least, greatest), key| (least.min(key), greatest.max(key))));
    }

    fn bounds(&self) -> Bounds {
        let value = |key| f32::from_bits(ordered(key) as u32);
        Bounds { least: value(self.keys.0), greatest: value(self.keys.1) }
    }
}
