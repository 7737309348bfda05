//! Writing a recipe as a checkpoint folder.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use d3pack_base::files::json_bytes;
use d3pack_base::{IoContext, Result};
use half::{bf16, f16};
use serde_json::{Map, json};

use crate::recipe::{TOKENIZER, TOKENIZER_CONFIG};
use crate::shapes::{self, Slot};
use crate::values::{Adjustment, Generator, READOUT};
use crate::{Dtype, Recipe, Tensor};

const CODE_COUNT: usize = 255;

/// A tensor whose values may not exist yet.
struct Entry {
    name: String,
    shape: Vec<usize>,
    source: Source,
}

enum Source {
    Seeded(Generator),
    Given(Vec<f32>),
}

impl Entry {
    fn given(Tensor { name, shape, mut values }: Tensor) -> Self {
        values.resize(shape.iter().product(), 0.0);
        Self { name, shape, source: Source::Given(values) }
    }

    fn into_tensor(self) -> Tensor {
        let values = match self.source {
            Source::Seeded(generator) => generator.rows().flatten().collect(),
            Source::Given(values) => values,
        };
        Tensor { name: self.name, shape: self.shape, values }
    }

    fn bytes(&self, dtype: Dtype) -> u64 {
        self.shape.iter().product::<usize>() as u64 * if dtype == Dtype::F32 { 4 } else { 2 }
    }
}

impl Recipe {
    /// Writes the checkpoint into `folder`, creating it. Only one row of weights is held at a time.
    pub fn write(&self, folder: &Path) -> Result<()> {
        self.write_through(folder, Some)
    }

    /// Like [`Self::write`], but `edit` may change each tensor first, or return false to drop it.
    /// The whole model is held in memory.
    pub fn write_edited(&self, folder: &Path, mut edit: impl FnMut(&mut Tensor) -> bool) -> Result<()> {
        self.write_through(folder, |entry| {
            let mut tensor = entry.into_tensor();
            edit(&mut tensor).then(|| Entry::given(tensor))
        })
    }

    fn write_through(&self, folder: &Path, mut filter: impl FnMut(Entry) -> Option<Entry>) -> Result<()> {
        let (backbone, readout) = self.entries()?;
        let backbone = backbone.into_iter().filter_map(&mut filter).collect();
        fs::create_dir_all(folder).writing(folder)?;
        self.write_backbone(folder, backbone)?;
        write_safetensors(&folder.join("readout.safetensors"), filter(readout).as_slice(), Dtype::F32)?;
        write_file(folder, "config.json", &json_bytes(&self.config))?;
        write_file(folder, "decision_config.json", &json_bytes(&self.decision_config))?;
        write_file(folder, "tokenizer.json", TOKENIZER.as_bytes())?;
        write_file(folder, "tokenizer_config.json", TOKENIZER_CONFIG.as_bytes())
    }

    /// The backbone's tensors, and the readout.
    fn entries(&self) -> Result<(Vec<Entry>, Entry)> {
        let text: shapes::Text = shapes::section(&self.config, "text_config")?;
        let mut slots = text.slots();
        if self.vision {
            slots.extend(shapes::section::<shapes::Vision>(&self.config, "vision_config")?.slots());
        }
        let mut adjustments = vec![Adjustment::peaked_attention(text.rotary_dim())];
        adjustments.extend_from_slice(&self.adjustments);
        let seeded = |prefix: &str, (name, shape): Slot| {
            let source = Source::Seeded(Generator::new(self.seed, &name, &shape, &adjustments));
            Entry { name: format!("{prefix}{name}"), shape, source }
        };
        let prefix = if self.model_prefix { "model." } else { "" };
        let backbone = slots.into_iter().map(|slot| seeded(prefix, slot));
        let backbone = backbone.chain(self.extra.iter().cloned().map(Entry::given)).collect();
        Ok((backbone, seeded("", (READOUT.into(), vec![CODE_COUNT, text.hidden_size]))))
    }

    fn write_backbone(&self, folder: &Path, entries: Vec<Entry>) -> Result<()> {
        if !self.index {
            return write_safetensors(&folder.join("model.safetensors"), &entries, self.dtype);
        }
        let total_size: u64 = entries.iter().map(|entry| entry.bytes(self.dtype)).sum();
        let mut shards: Vec<Vec<Entry>> = Vec::new();
        for entry in entries {
            let fits = |shard: &[Entry]| {
                shard.iter().chain([&entry]).map(|entry| entry.bytes(self.dtype)).sum::<u64>()
                    <= self.shard_bytes
            };
            match shards.last_mut() {
                Some(shard) if fits(shard) => shard.push(entry),
                _ => shards.push(vec![entry]),
            }
        }
        let mut weight_map = Map::new();
        for (number, shard) in (1..).zip(&shards) {
            let file = format!("model-{number:05}-of-{:05}.safetensors", shards.len());
            write_safetensors(&folder.join(&file), shard, self.dtype)?;
            weight_map.extend(shard.iter().map(|entry| (entry.name.clone(), json!(file))));
        }
        weight_map.sort_keys();
        let index = json!({ "metadata": { "total_size": total_size }, "weight_map": weight_map });
        write_file(folder, "model.safetensors.index.json", &json_bytes(&index))
    }
}

fn write_file(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let path = folder.join(name);
    fs::write(&path, bytes).writing(&path)
}

/// The `safetensors` crate's writer wants each tensor whole, and a real embedding table is gigabytes.
fn write_safetensors(path: &Path, entries: &[Entry], dtype: Dtype) -> Result<()> {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|entry| &entry.name);
    let write = || -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
        out.write_all(&header(&entries, dtype))?;
        for entry in &entries {
            match &entry.source {
                Source::Seeded(generator) => {
                    generator.rows().try_for_each(|row| encode(&row, dtype, &mut out))?
                }
                Source::Given(values) => encode(values, dtype, &mut out)?,
            }
        }
        out.flush()
    };
    write().writing(path)
}

fn header(entries: &[&Entry], dtype: Dtype) -> Vec<u8> {
    let type_name = match dtype {
        Dtype::Bf16 => "BF16",
        Dtype::F16 => "F16",
        Dtype::F32 => "F32",
    };
    let mut header = json!({});
    // Published shards carry this note, and the published readout does not.
    if entries.iter().any(|entry| entry.name != READOUT) {
        header["__metadata__"] = json!({ "format": "pt" });
    }
    let mut start = 0;
    for entry in entries {
        let end = start + entry.bytes(dtype);
        header[&entry.name] =
            json!({ "dtype": type_name, "shape": entry.shape, "data_offsets": [start, end] });
        start = end;
    }
    let mut text = header.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    [&(text.len() as u64).to_le_bytes()[..], &text].concat()
}

fn encode(values: &[f32], dtype: Dtype, out: &mut impl Write) -> io::Result<()> {
    fn little_endian<const N: usize>(values: &[f32], bytes: impl Fn(f32) -> [u8; N]) -> Vec<u8> {
        values.iter().map(|&value| bytes(value)).collect::<Vec<_>>().into_flattened()
    }
    out.write_all(&match dtype {
        Dtype::Bf16 => little_endian(values, |value| bf16::from_f32(value).to_le_bytes()),
        Dtype::F16 => little_endian(values, |value| f16::from_f32(value).to_le_bytes()),
        Dtype::F32 => little_endian(values, f32::to_le_bytes),
    })
}
