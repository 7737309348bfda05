//! Our products beside the `gemm` crate's, on d3-lite's MLP shape: `cargo bench -p d3pack-kernels`.

use std::time::Instant;

use d3pack_kernels::{Float, Matrix, MatrixMut, QuantisedRows, Right, Rounding, Simd, Stored, Update};
use d3pack_kernels::{matmul, matmul_int16};

const INNER: usize = 1024;
const COLUMNS: usize = 3584;

fn gigaflops(rows: usize, mut product: impl FnMut()) -> f64 {
    let best = (0..20).map(|_| {
        let start = Instant::now();
        product();
        start.elapsed()
    });
    (2 * rows * INNER * COLUMNS) as f64 / best.min().unwrap_or_default().as_secs_f64() / 1e9
}

fn gemm_crate(left: &[f32], right: &[f32], output: &mut [f32]) {
    let rows = left.len() / INNER;
    let inner = INNER as isize;
    let columns = COLUMNS as isize;
    assert_eq!((right.len(), output.len()), (COLUMNS * INNER, rows * COLUMNS));
    let to = output.as_mut_ptr();
    let a = left.as_ptr();
    let b = right.as_ptr();
    let threads = gemm::Parallelism::Rayon(0);
    // SAFETY: the strides describe the three slices, whose lengths were just checked.
    unsafe {
        gemm::gemm(
            rows, COLUMNS, INNER, to, 1, columns, false, a, 1, inner, b, inner, 1, 0.0, 1.0, false, false,
            false, threads,
        );
    }
}

fn main() {
    let bytes: Vec<u8> = (0..COLUMNS * INNER).map(|index| (index * 37 % 251) as u8).collect();
    let scales = 0.01f32.to_le_bytes().repeat(COLUMNS);
    let weights = Stored::scaled(&bytes, Float::F32, &scales);
    let mut widened = weights.to_vec();
    let halves = Vec::from_iter(widened.iter().flat_map(|&value| half::bf16::from_f32(value).to_le_bytes()));
    let source = Stored::floats(Float::Bf16, &halves, INNER);
    println!("GFLOPS with int8 weights, {} threads, {}", rayon::current_num_threads(), Simd::active().name());
    println!(
        "{:>6} {:>8} {:>8} {:>18} {:>18} {:>12} {:>12}",
        "rows", "f32", "int16", "gemm after decode", "gemm, f32 weights", "bf16 in f32", "bf16 rounded"
    );
    for rows in [100, 1400] {
        let left: Vec<f32> = (0..rows * INNER).map(|index| (index % 17) as f32 - 8.0).collect();
        let matrix = Matrix::new(&left, INNER);
        let mut output = vec![0.0; rows * COLUMNS];
        let mut speeds = |weights, mut rounded: QuantisedRows| {
            let exact = gigaflops(rows, || {
                let right = Right::Weights(weights, Rounding::None);
                matmul(matrix, right, MatrixMut::new(&mut output, COLUMNS), Update::Overwrite);
            });
            let integer = gigaflops(rows, || {
                rounded.set(matrix);
                matmul_int16(&rounded, weights, MatrixMut::new(&mut output, COLUMNS), Update::Overwrite);
            });
            (exact, integer)
        };
        let (exact, integer) = speeds(weights, QuantisedRows::default());
        let (source_exact, source_integer) = speeds(source, QuantisedRows::for_floats());
        let decoding = gigaflops(rows, || {
            use rayon::prelude::*;
            widened.par_chunks_mut(INNER).enumerate().for_each(|(row, values)| weights.read(row, 0, values));
            gemm_crate(&left, &widened, &mut output);
        });
        let resident = gigaflops(rows, || gemm_crate(&left, &widened, &mut output));
        println!(
            "{rows:>6} {exact:>8.0} {integer:>8.0} {decoding:>18.0} {resident:>18.0} {source_exact:>12.0} {source_integer:>12.0}"
        );
    }
}
