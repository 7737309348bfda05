//! Writing a file of tensors in order, while other threads encode the slices that come next.

use std::io::Write;
use std::path::Path;

use d3pack_base::{IoContext, Progress, Result};
use d3pack_checkpoint::Checkpoint;
use d3pack_mil::blob::{self, BLOCK};
use rayon::prelude::*;

use crate::TensorFile;
use crate::calibration::Calibrated;
use crate::encode::{Encoded, Slice, row_length};

/// Output bytes per slice. With the size of a batch, it bounds memory whatever the model's size.
const SLICE_BYTES: usize = 512 << 10;

enum Piece<'a> {
    Literal(Vec<u8>),
    Slice(Slice<'a>),
    /// Those of the slices since the last such piece.
    Scales,
}

impl TensorFile {
    /// Streams the file's content from `checkpoint` to `output`, advancing `progress` by [`Self::bytes`].
    pub fn write(
        &self,
        checkpoint: &Checkpoint,
        calibrated: Option<&Calibrated>,
        output: &mut (dyn Write + Send),
        progress: &dyn Progress,
    ) -> Result<()> {
        let pieces = self.pieces(checkpoint)?;
        let batch_length = (4 * rayon::current_num_threads()).min(64);
        let buffers = || std::iter::repeat_with(Encoded::default).take(batch_length).collect::<Vec<_>>();
        let mut ready = buffers();
        let mut coming = buffers();
        let mut scales = Vec::new();
        let mut write = |batch: &[Piece], encoded: &[Encoded]| {
            batch.iter().zip(encoded).try_for_each(|(piece, encoded)| {
                let taken;
                let bytes = match piece {
                    Piece::Literal(bytes) => bytes,
                    Piece::Slice(_) => {
                        scales.extend(&encoded.scales);
                        &encoded.bytes
                    }
                    Piece::Scales => {
                        taken = std::mem::take(&mut scales);
                        &taken
                    }
                };
                progress.advance(bytes.len() as u64);
                output.write_all(bytes).writing(Path::new(&self.paths[0]))
            })
        };
        let mut previous: &[Piece] = &[];
        for batch in pieces.chunks(batch_length) {
            let (written, encoded) =
                rayon::join(|| write(previous, &ready), || encode(batch, calibrated, &mut coming));
            written.and(encoded)?;
            progress.keep_going()?;
            std::mem::swap(&mut ready, &mut coming);
            previous = batch;
        }
        write(previous, &ready)
    }

    fn pieces<'a>(&'a self, checkpoint: &'a Checkpoint) -> Result<Vec<Piece<'a>>> {
        let mut pieces = Vec::new();
        if self.is_blob {
            let records = self.tensors.iter().flat_map(|(_, stored)| d3pack_quantise::placed(stored)).count();
            pieces.push(Piece::Literal(blob::header(records as u32).into()));
        }
        for (name, stored) in &self.tensors {
            let source = checkpoint.tensor(name)?;
            let rows = stored.shape[0];
            let row_bytes = d3pack_quantise::of(stored.storage).row_bytes(row_length(stored));
            let step = (SLICE_BYTES / row_bytes).max(1);
            let slice = |first: usize| Slice { name, source, stored, rows: first..rows.min(first + step) };
            for (index, (part, offset)) in d3pack_quantise::placed(stored).enumerate() {
                let bytes = part.bytes();
                if self.is_blob {
                    pieces.push(Piece::Literal(blob::record(part.data_type, bytes, offset - BLOCK).into()));
                }
                match index {
                    0 => pieces.extend((0..rows).step_by(step).map(slice).map(Piece::Slice)),
                    _ => pieces.push(Piece::Scales),
                }
                if self.is_blob {
                    pieces.push(Piece::Literal(vec![0; (bytes.next_multiple_of(BLOCK) - bytes) as usize]));
                }
            }
        }
        Ok(pieces)
    }
}

fn encode(batch: &[Piece], calibrated: Option<&Calibrated>, buffers: &mut [Encoded]) -> Result<()> {
    let results = batch.par_iter().zip(buffers).map(|(piece, buffer)| {
        let Piece::Slice(slice) = piece else { return Ok(()) };
        slice.encode(buffer)?;
        calibrated.map_or(Ok(()), |calibrated| calibrated.replace(slice, &mut buffer.bytes))
    });
    // The first fault in file order, whichever thread met one first.
    results.find_first(Result::is_err).unwrap_or(Ok(()))
}
