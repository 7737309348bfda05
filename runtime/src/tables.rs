//! The embeddings, the readout and the position rows of a bundle.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use d3pack_base::{Error, IoContext, Result, files};
use d3pack_registry::bundle_config::CODES;
use d3pack_registry::{BundleConfig, layout};
use half::f16;

use crate::engine::Tables;

/// Embeddings are read a row at a time: a prompt uses few of them, and mapped pages would stay resident.
pub(crate) struct BundleTables {
    embeddings: File,
    embeddings_path: PathBuf,
    readout: Vec<f32>,
    position_rows: Vec<f32>,
}

impl BundleTables {
    pub fn open(bundle: &Path, config: &BundleConfig) -> Result<Self> {
        let embeddings_path = bundle.join(layout::EMBEDDINGS);
        let position_rows = config.vision.as_ref().map(|vision| {
            read_f32(
                &bundle.join(layout::POSITION_ROWS),
                [vision.num_position_embeddings, vision.hidden_size],
            )
        });
        Ok(Self {
            embeddings: open_matrix(
                &embeddings_path,
                [config.vocab_size, config.hidden_size],
                size_of::<f16>(),
            )?,
            embeddings_path,
            readout: read_f32(&bundle.join(layout::READOUT), [CODES, config.hidden_size])?,
            position_rows: position_rows.transpose()?.unwrap_or_default(),
        })
    }
}

impl Tables for BundleTables {
    fn embedding(&self, token: u32, row: &mut [f32]) -> Result<()> {
        let mut bytes = vec![0; row.len() * size_of::<f16>()];
        let offset = u64::from(token) * bytes.len() as u64;
        self.embeddings.read_exact_at(&mut bytes, offset).reading(&self.embeddings_path)?;
        for (value, &bytes) in row.iter_mut().zip(bytes.as_chunks().0) {
            *value = f16::from_le_bytes(bytes).to_f32();
        }
        Ok(())
    }

    fn readout(&self) -> &[f32] {
        &self.readout
    }

    fn position_rows(&self) -> &[f32] {
        &self.position_rows
    }
}

fn open_matrix(path: &Path, [rows, columns]: [usize; 2], value_bytes: usize) -> Result<File> {
    let file = files::open(path)?;
    let (found, expected) = (file.metadata().reading(path)?.len(), (rows * columns * value_bytes) as u64);
    if found == expected {
        return Ok(file);
    }
    let mut start = [0; 256];
    let length = file.read_at(&mut start, 0).reading(path)?;
    let name = path.display().to_string();
    Err(files::impostor_error(&start[..length], &name).unwrap_or_else(|| {
        Error::input(format!("`{name}` has {found} bytes, but {rows} rows of {columns} take {expected}"))
            .with_hint("convert or download the bundle again")
    }))
}

fn read_f32(path: &Path, shape: [usize; 2]) -> Result<Vec<f32>> {
    let file = open_matrix(path, shape, size_of::<f32>())?;
    let mut bytes = vec![0; shape[0] * shape[1] * size_of::<f32>()];
    file.read_exact_at(&mut bytes, 0).reading(path)?;
    Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}
