//! The embeddings, the readout and the position rows of a bundle or a checkpoint.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use d3pack_base::{Error, Fault, IoContext, Result, files};
use d3pack_checkpoint::{Checkpoint, SourceTensor};
use d3pack_quantise::{Encoding, Part};
use d3pack_registry::bundle_config::CODES;
use d3pack_registry::format::Storage;
use d3pack_registry::{BundleConfig, layout, tensors};

use crate::engine::Tables;

/// Embeddings are read a row at a time: a prompt uses few of them, and mapped pages would stay resident.
pub(crate) struct FileTables {
    embeddings: Embeddings,
    readout: Vec<f32>,
    position_rows: Vec<f32>,
}

enum Embeddings {
    /// Any scales start at `scales`, one for each row.
    Bundle {
        file: File,
        path: PathBuf,
        encoding: &'static dyn Encoding,
        scales: usize,
    },
    Checkpoint(SourceTensor),
}

impl FileTables {
    pub fn of_bundle(bundle: &Path, config: &BundleConfig) -> Result<Self> {
        let (name, storage) = config.layout.embeddings();
        let shape = [config.vocab_size, config.hidden_size];
        let path = bundle.join(name);
        let encoding = d3pack_quantise::of(storage);
        let file = open_matrix(&path, shape, encoding)?;
        let scales = shape[0] * encoding.row_bytes(shape[1]);
        let position_rows = config.vision.as_ref().map(|vision| {
            read_f32(
                &bundle.join(layout::POSITION_ROWS),
                [vision.num_position_embeddings, vision.hidden_size],
            )
        });
        Ok(Self {
            embeddings: Embeddings::Bundle { file, path, encoding, scales },
            readout: read_f32(&bundle.join(layout::READOUT), [CODES, config.hidden_size])?,
            position_rows: position_rows.transpose()?.unwrap_or_default(),
        })
    }

    pub fn of_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        let whole = |name| {
            let tensor = checkpoint.tensor(name)?;
            let mut values = vec![0.0; tensor.shape.iter().product()];
            tensor.read(0, &mut Vec::new(), &mut values).map(|()| values)
        };
        let position_rows = checkpoint.config().vision.as_ref().map(|_| whole(tensors::POSITION_ROWS));
        Ok(Self {
            embeddings: Embeddings::Checkpoint(checkpoint.tensor(tensors::EMBEDDINGS)?.clone()),
            readout: whole(tensors::READOUT)?,
            position_rows: position_rows.transpose()?.unwrap_or_default(),
        })
    }
}

impl Tables for FileTables {
    fn embedding(&self, token: u32, row: &mut [f32]) -> Result<()> {
        let token = token as usize;
        let columns = row.len();
        match &self.embeddings {
            Embeddings::Checkpoint(tensor) => tensor.read(token * columns, &mut Vec::new(), row),
            Embeddings::Bundle { file, path, encoding, scales } => {
                let mut parts = [Vec::new(), Vec::new()];
                for ((bytes, part), start) in
                    parts.iter_mut().zip(encoding.parts(&[1, columns])).zip([0, *scales])
                {
                    bytes.resize(part.bytes() as usize, 0);
                    let offset = start + token * bytes.len();
                    file.read_exact_at(bytes, offset as u64).reading(path)?;
                }
                encoding.matrix(&parts[0], &parts[1], columns).read(0, 0, row);
                Ok(())
            }
        }
    }

    fn readout(&self) -> &[f32] {
        &self.readout
    }

    fn position_rows(&self) -> &[f32] {
        &self.position_rows
    }
}

fn open_matrix(path: &Path, [rows, columns]: [usize; 2], encoding: &dyn Encoding) -> Result<File> {
    let file = files::open(path)?;
    let found = file.metadata().reading(path)?.len();
    let expected = encoding.parts(&[rows, columns]).iter().map(Part::bytes).sum::<u64>();
    if found == expected {
        return Ok(file);
    }
    let mut start = [0; 256];
    let length = file.read_at(&mut start, 0).reading(path)?;
    let name = path.display().to_string();
    Err(files::impostor_error(&start[..length], &name).unwrap_or_else(|| {
        Error::input(format!("`{name}` has {found} bytes, but {rows} rows of {columns} take {expected}"))
            .with_hint("convert or download the bundle again")
            .because(Fault::DamagedFile { path: path.into() })
    }))
}

pub(crate) fn read_f32(path: &Path, shape: [usize; 2]) -> Result<Vec<f32>> {
    let file = open_matrix(path, shape, d3pack_quantise::of(Storage::Fp32))?;
    let mut bytes = vec![0; shape[0] * shape[1] * size_of::<f32>()];
    file.read_exact_at(&mut bytes, 0).reading(path)?;
    Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}
