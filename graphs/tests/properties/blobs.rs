//! Weight files against coremltools' native reader and writer.

use std::fs;
use std::path::Path;

use d3pack_mil::blob::{self, BLOCK, WeightFile};
use d3pack_mil::{DataType, TensorType};
use d3pack_testkit::cli::Scratch;
use d3pack_testkit::seeded::{Random, cases};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::python;

/// Each type, with its name in coremltools' methods and the numpy type that those take.
const TYPES: [(DataType, &str, &str); 4] = [
    (DataType::F16, "fp16", "uint16"),
    (DataType::F32, "float", "float32"),
    (DataType::I8, "int8", "int8"),
    (DataType::I32, "int32", "int32"),
];

struct Blob {
    kind: TensorType,
    method: &'static str,
    numpy_type: &'static str,
    data: Vec<u8>,
}

fn blobs(random: &mut Random) -> Vec<Blob> {
    let count = 1 + random.below(6);
    let blob = |_| {
        let (data_type, method, numpy_type) = *random.pick(&TYPES);
        let shape: Vec<_> =
            (0..random.below(3)).map(|_| *random.pick(&[1, 2, 3, 15, 16, 17, 32, 63, 64, 65])).collect();
        let kind = TensorType::new(data_type, shape);
        let data = (0..kind.bytes()).map(|_| random.bits() as u8).collect();
        Blob { kind, method, numpy_type, data }
    };
    (0..count).map(blob).collect()
}

/// The file, and each record's offset.
fn write_ours(blobs: &[Blob]) -> (Vec<u8>, Vec<u64>) {
    let mut file = blob::header(blobs.len() as u32).to_vec();
    let mut offsets = Vec::new();
    for Blob { kind, data, .. } in blobs {
        file.resize(file.len().next_multiple_of(BLOCK as usize), 0);
        offsets.push(file.len() as u64);
        file.extend(blob::record(kind.data_type, kind.bytes(), file.len() as u64));
        file.extend(data);
    }
    (file, offsets)
}

fn write_theirs(py: Python, path: &Path, blobs: &[Blob]) -> PyResult<Vec<u64>> {
    let writer =
        py.import("coremltools.libmilstoragepython")?.call_method1("_BlobStorageWriter", (path.to_str(),))?;
    let write = |blob: &Blob| {
        let array = py
            .import("numpy")?
            .call_method1("frombuffer", (PyBytes::new(py, &blob.data), blob.numpy_type))?;
        writer.call_method1(format!("write_{}_data", blob.method), (array,))?.extract()
    };
    blobs.iter().map(write).collect()
}

fn read_theirs(py: Python, path: &Path, blob: &Blob, offset: u64) -> PyResult<Vec<u8>> {
    let reader =
        py.import("coremltools.libmilstoragepython")?.call_method1("_BlobStorageReader", (path.to_str(),))?;
    reader.call_method1(format!("read_{}_data", blob.method), (offset,))?.call_method0("tobytes")?.extract()
}

#[test]
fn each_side_reads_what_the_other_writes() {
    let scratch = Scratch::empty();
    let our_path = scratch.join("ours.bin");
    let their_path = scratch.join("theirs.bin");
    for case in 0..cases(200) {
        let blobs = blobs(&mut Random::new("blobs", case));
        let (bytes, offsets) = write_ours(&blobs);
        fs::write(&our_path, bytes).unwrap();
        assert_eq!(python(|py| write_theirs(py, &their_path, &blobs)), offsets, "case {case}");
        let theirs = WeightFile::open(&their_path).unwrap();
        assert_eq!(theirs.records() as usize, blobs.len());
        for (blob, offset) in blobs.iter().zip(offsets) {
            assert_eq!(theirs.bytes()[theirs.locate(offset, &blob.kind).unwrap()], blob.data, "case {case}");
            assert_eq!(python(|py| read_theirs(py, &our_path, blob, offset)), blob.data, "case {case}");
        }
    }
}

#[test]
fn a_cut_file_gives_the_whole_blobs_and_names_the_cut_for_the_rest() {
    let scratch = Scratch::empty();
    let path = scratch.join("weight.bin");
    for case in 0..cases(400) {
        let mut random = Random::new("cuts", case);
        let blobs = blobs(&mut random);
        let (bytes, offsets) = write_ours(&blobs);
        let ends: Vec<_> = blobs
            .iter()
            .zip(&offsets)
            .map(|(blob, offset)| (offset + BLOCK) as usize + blob.data.len())
            .collect();
        let length = match random.one_in(2) {
            true => random.pick(&ends) - random.below(2),
            false => 1 + random.below(bytes.len()),
        };
        fs::write(&path, &bytes[..length]).unwrap();
        for ((blob, &offset), &end) in blobs.iter().zip(&offsets).zip(&ends) {
            let read = WeightFile::open(&path)
                .and_then(|file| Ok(file.bytes()[file.locate(offset, &blob.kind)?].to_vec()));
            match read {
                Ok(data) => assert!(end <= length && data == blob.data, "case {case}"),
                Err(error) => {
                    assert!(end > length && error.to_string().contains("cut off"), "case {case}: {error}")
                }
            }
        }
    }
}
