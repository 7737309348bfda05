//! Element and tensor types.

use d3pack_base::text;
use d3pack_kernels::Float;

use crate::proto;

/// An element type, with its numbers in the three places that name one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{name}")]
pub struct DataType {
    name: &'static str,
    pub(crate) bits: u64,
    program_code: i32,
    pub(crate) blob_code: Option<u32>,
    pub(crate) feature_code: Option<i32>,
}

impl DataType {
    pub const BOOL: Self = Self::new("bool", 8, 1, None, None);
    pub const STRING: Self = Self::new("string", 0, 2, None, None);
    pub const F16: Self = Self::new("fp16", 16, 10, Some(1), Some(0x10010));
    pub const F32: Self = Self::new("fp32", 32, 11, Some(2), Some(0x10020));
    pub const F64: Self = Self::new("fp64", 64, 12, None, Some(0x10040));
    pub const I8: Self = Self::new("int8", 8, 21, Some(4), Some(0x20008));
    pub const I4: Self = Self::new("int4", 4, 25, Some(8), None);
    pub const I32: Self = Self::new("int32", 32, 23, Some(14), Some(0x20020));

    const ALL: [Self; 22] = [
        Self::BOOL,
        Self::STRING,
        Self::F16,
        Self::F32,
        Self::F64,
        Self::I8,
        Self::I32,
        Self::new("bf16", 16, 13, Some(5), None),
        Self::new("int16", 16, 22, Some(6), None),
        Self::new("int64", 64, 24, None, None),
        Self::I4,
        Self::new("uint8", 8, 31, Some(3), None),
        Self::new("uint16", 16, 32, Some(7), None),
        Self::new("uint32", 32, 33, Some(15), None),
        Self::new("uint64", 64, 34, None, None),
        Self::new("uint4", 4, 35, Some(11), None),
        Self::new("uint2", 2, 36, Some(10), None),
        Self::new("uint1", 1, 37, Some(9), None),
        Self::new("uint6", 6, 38, Some(13), None),
        Self::new("uint3", 3, 39, Some(12), None),
        Self::new("fp8e4m3fn", 8, 40, Some(16), None),
        Self::new("fp8e5m2", 8, 41, Some(17), None),
    ];

    const fn new(
        name: &'static str,
        bits: u64,
        program: i32,
        blob: Option<u32>,
        feature: Option<i32>,
    ) -> Self {
        Self { name, bits, program_code: program, blob_code: blob, feature_code: feature }
    }

    pub(crate) fn from_program_code(code: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.program_code == code)
    }

    pub(crate) fn from_feature_code(code: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.feature_code == Some(code))
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name == name)
    }

    /// The storage type, for the two float types that graphs compute in.
    pub fn float(self) -> Option<Float> {
        match self {
            Self::F16 => Some(Float::F16),
            Self::F32 => Some(Float::F32),
            _ => None,
        }
    }
}

/// A tensor of fixed shape.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{data_type} [{}]", text::join(shape, ", "))]
pub struct TensorType {
    pub data_type: DataType,
    pub shape: Vec<usize>,
}

impl TensorType {
    pub fn new(data_type: DataType, shape: impl Into<Vec<usize>>) -> Self {
        Self { data_type, shape: shape.into() }
    }

    /// `None` for anything but a tensor whose every dimension is known.
    pub(crate) fn from_proto(kind: Option<&proto::ValueType>) -> Option<Self> {
        let tensor = kind?.tensor.as_ref().filter(|tensor| tensor.rank == tensor.dimensions.len() as i64)?;
        let sizes =
            tensor.dimensions.iter().map(|dimension| usize::try_from(dimension.constant.as_ref()?.size).ok());
        Some(Self::new(DataType::from_program_code(tensor.data_type)?, sizes.collect::<Option<Vec<_>>>()?))
    }

    /// The number of elements, saturating since a file may declare any shape.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// The bytes that the elements take when packed.
    pub fn bytes(&self) -> u64 {
        (self.elements() as u64).saturating_mul(self.data_type.bits).div_ceil(8)
    }
}
