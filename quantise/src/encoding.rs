//! What every encoding tells the rest of d3pack.

use d3pack_kernels::Stored;
use d3pack_mil::{DataType, TensorType};

/// One way to store a tensor. Rows are encoded independently, so a tensor can stream.
pub trait Encoding: Sync {
    /// That of its values in a graph.
    fn data_type(&self) -> DataType;

    /// The constants that hold a tensor of this shape, in file order: its values, and then any scales.
    fn parts(&self, shape: &[usize]) -> Vec<Part> {
        vec![Part { parameter: "data", data_type: self.data_type(), shape: shape.into() }]
    }

    /// The MIL op that turns those parts into an fp16 tensor, if they are not floats already.
    fn decoder(&self) -> Option<&'static str> {
        self.grid().map(|_| "constexpr_blockwise_shift_scale")
    }

    /// Its integers, if it stores any.
    fn grid(&self) -> Option<Grid> {
        None
    }

    /// A row's length must be a multiple of this.
    fn column_multiple(&self) -> usize {
        1
    }

    /// The largest magnitude that it can hold.
    fn largest_value(&self) -> f32;

    /// Writes whole rows of `columns` to `values`, which has just their size, and appends their scales.
    fn encode(&self, rows: &[f32], columns: usize, values: &mut [u8], scales: &mut Vec<u8>);

    /// The stored bytes as the kernels read them.
    fn matrix<'a>(&self, values: &'a [u8], scales: &'a [u8], columns: usize) -> Stored<'a>;

    /// The most that a stored weight may differ from its source, given the largest magnitude in the source's row.
    fn error_bound(&self, largest: f32) -> f32;
}

impl dyn Encoding {
    /// Whether it stores integers and scales.
    pub fn is_quantised(&self) -> bool {
        self.decoder().is_some()
    }

    /// The bytes of one row's values.
    pub fn row_bytes(&self, columns: usize) -> usize {
        TensorType::new(self.data_type(), vec![columns]).bytes() as usize
    }

    /// Replaces rows of `columns` with what storing them would give back, and gives the bytes of their scales.
    pub fn round(&self, rows: &mut [f32], columns: usize) -> Vec<u8> {
        let mut values = vec![0; rows.len() / columns * self.row_bytes(columns)];
        let mut scales = Vec::new();
        self.encode(rows, columns, &mut values, &mut scales);
        let stored = self.matrix(&values, &scales, columns);
        rows.chunks_exact_mut(columns).enumerate().for_each(|(index, row)| stored.read(index, 0, row));
        scales
    }
}

/// The integers of an encoding, among which calibration chooses. Equal runs of a row share an fp16 scale.
#[derive(Clone, Copy)]
pub struct Grid {
    pub least: f32,
    pub most: f32,
    /// The most steps that a calibrated value lies from the nearest one. It lets a check tell a damaged tensor.
    pub reach: f32,
    /// Writes integers as they are stored.
    pub pack: fn(&[i8], &mut [u8]),
}

/// One constant of a stored tensor.
pub struct Part {
    /// The decoder's parameter that takes it.
    pub parameter: &'static str,
    pub data_type: DataType,
    pub shape: Vec<usize>,
}

impl Part {
    pub fn bytes(&self) -> u64 {
        TensorType::new(self.data_type, self.shape.clone()).bytes()
    }
}
