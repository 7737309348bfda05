//! Cutting a product into blocks for threads and caches, and blocks into tiles.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;

use super::{HEIGHT, SPAN, Step, Tile, Update, WIDTH, WideTile};
use crate::MatrixMut;

/// The steps of all panels in a block: 256 kB, half of the smallest second-level caches.
const BLOCK_STEPS: usize = 4096;
/// Products with fewer multiplications are not worth waking another thread for.
const THREADED_FROM: usize = 1 << 22;

/// A product, seen as `steps` rank-one updates of the output.
pub(super) trait Product: Sync {
    /// The most steps that one panel may hold.
    const PANEL_STEPS: usize;

    /// Fills `panel` with `steps` of the right operand's `columns`. Columns past those may hold any finite value.
    fn pack(&self, steps: Range<usize>, columns: Range<usize>, panel: &mut [Step], scratch: &mut [f32]);

    /// Computes the tile at `row` and `column` over the steps that `panel` holds.
    fn tile<const ROWS: usize>(&self, at: TileAt, panel: &[Step], tile: Tile<ROWS>, update: Update);

    /// Computes [`SPAN`] tiles side by side, whose `panels` lie one after another.
    fn wide_tile<const ROWS: usize>(&self, at: TileAt, panels: &[Step], tile: WideTile<ROWS>, update: Update);

    /// [`Self::wide_tile`] where the registers hold only one tile.
    #[inline(always)]
    fn each_tile<const ROWS: usize>(
        &self,
        at: TileAt,
        panels: &[Step],
        mut tile: WideTile<ROWS>,
        update: Update,
    ) {
        for (index, panel) in panels.chunks_exact(panels.len() / SPAN).enumerate() {
            let at = TileAt { column: at.column + index * WIDTH, ..at };
            self.tile(at, panel, tile.each_mut().map(|row| &mut row[index]), update);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct TileAt {
    pub row: usize,
    pub column: usize,
    pub step: usize,
}

pub(super) fn run<P: Product>(product: &P, steps: usize, output: MatrixMut, update: Update) {
    let MatrixMut { rows, columns, .. } = output;
    let depth = steps.min(P::PANEL_STEPS);
    let block_columns = BLOCK_STEPS / (SPAN * depth) * SPAN * WIDTH;
    let threads = if rows * columns * steps < THREADED_FROM { 1 } else { rayon::current_num_threads() };
    let column_blocks = columns.div_ceil(block_columns);
    // Cutting rows as well repeats the packing, so it is done only to give every thread work.
    let cuts = if threads == 1 { 1 } else { (2 * threads).div_ceil(column_blocks) };
    let block_rows = rows.div_ceil(cuts).next_multiple_of(8 * HEIGHT);
    let output = Shared::new(output);
    let block = |index: usize| {
        let row = index / column_blocks * block_rows;
        let column = index % column_blocks * block_columns;
        // SAFETY: each index is visited once, and different indices give regions that do not overlap.
        let region = unsafe {
            output.region(row..rows.min(row + block_rows), column..columns.min(column + block_columns))
        };
        run_block(product, steps, region, update);
    };
    let blocks = column_blocks * rows.div_ceil(block_rows);
    if threads == 1 {
        (0..blocks).for_each(block)
    } else {
        (0..blocks).into_par_iter().with_max_len(1).for_each(block)
    }
}

fn run_block<P: Product>(product: &P, steps: usize, mut region: Region, mut update: Update) {
    thread_local! {
        static BUFFERS: RefCell<(Vec<Step>, Vec<f32>)> = const { RefCell::new((Vec::new(), Vec::new())) };
    }
    BUFFERS.with_borrow_mut(|(panels, scratch)| {
        panels.resize(BLOCK_STEPS, Step([0.0; WIDTH]));
        scratch.resize(scratch.len().max(WIDTH * P::PANEL_STEPS), 0.0);
        let rows = region.rows.clone();
        let columns = region.columns.clone();
        for step in (0..steps).step_by(P::PANEL_STEPS) {
            let depth = P::PANEL_STEPS.min(steps - step);
            for (column, panel) in columns.clone().step_by(WIDTH).zip(panels.chunks_exact_mut(depth)) {
                product.pack(step..step + depth, column..columns.end.min(column + WIDTH), panel, scratch);
            }
            for row in rows.clone().step_by(HEIGHT) {
                for (column, panels) in
                    columns.clone().step_by(SPAN * WIDTH).zip(panels.chunks_exact(SPAN * depth))
                {
                    let at = TileAt { row, column, step };
                    match rows.end - row {
                        1 => region.compute::<P, 1>(product, at, panels, update),
                        2 => region.compute::<P, 2>(product, at, panels, update),
                        3 => region.compute::<P, 3>(product, at, panels, update),
                        4 => region.compute::<P, 4>(product, at, panels, update),
                        5 => region.compute::<P, 5>(product, at, panels, update),
                        _ => region.compute::<P, HEIGHT>(product, at, panels, update),
                    }
                }
            }
            update = Update::Add;
        }
    });
}

/// An output that threads divide by columns, which no slice can express.
struct Shared<'a> {
    start: *mut f32,
    rows: usize,
    columns: usize,
    stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the pointer is used only through regions, which do not overlap.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    fn new(matrix: MatrixMut<'a>) -> Self {
        let MatrixMut { values, rows, columns, stride } = matrix;
        assert!(stride >= columns && (rows - 1) * stride + columns <= values.len());
        Self { start: values.as_mut_ptr(), rows, columns, stride, borrow: PhantomData }
    }

    /// # Safety
    /// No other live region may overlap this one.
    unsafe fn region(&self, rows: Range<usize>, columns: Range<usize>) -> Region<'_> {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        Region { shared: self, rows, columns }
    }
}

struct Region<'a> {
    shared: &'a Shared<'a>,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Region<'_> {
    #[inline(always)]
    fn compute<P: Product, const ROWS: usize>(
        &mut self,
        product: &P,
        at: TileAt,
        panels: &[Step],
        update: Update,
    ) {
        assert!(
            self.rows.start <= at.row && at.row + ROWS <= self.rows.end && self.columns.contains(&at.column)
        );
        let width = (SPAN * WIDTH).min(self.columns.end - at.column);
        let mut rows: [&mut [f32]; ROWS] = std::array::from_fn(|row| {
            let offset = (at.row + row) * self.shared.stride + at.column;
            // SAFETY: these are distinct rows inside the region, which is borrowed exclusively.
            unsafe { std::slice::from_raw_parts_mut(self.shared.start.add(offset), width) }
        });
        if width == SPAN * WIDTH {
            let tile = rows.map(|row| &mut row.as_chunks_mut().0.as_chunks_mut().0[0]);
            return product.wide_tile(at, panels, tile, update);
        }
        for (start, panel) in (0..width).step_by(WIDTH).zip(panels.chunks_exact(panels.len() / SPAN)) {
            let mut edge = [[0.0; WIDTH]; ROWS];
            let part = start..width.min(start + WIDTH);
            edge.iter_mut()
                .zip(&rows)
                .for_each(|(edge, row)| edge[..part.len()].copy_from_slice(&row[part.clone()]));
            product.tile(TileAt { column: at.column + start, ..at }, panel, edge.each_mut(), update);
            edge.iter()
                .zip(&mut rows)
                .for_each(|(edge, row)| row[part.clone()].copy_from_slice(&edge[..part.len()]));
        }
    }
}
