//! Reading a tensor in another's order: broadcast, transposed, tiled or cut.

/// For each axis of the target, outermost first, its size and its stride in the source.
pub struct View {
    pub axes: Vec<(usize, usize)>,
}

pub fn dense_strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

impl View {
    /// Merges neighbouring axes that the source holds in the same order. One axis always remains.
    pub fn new(axes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut merged: Vec<(usize, usize)> = Vec::new();
        for (size, stride) in axes.into_iter().filter(|&(size, _)| size > 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
                _ => merged.push((size, stride)),
            }
        }
        Self { axes: if merged.is_empty() { vec![(1, 0)] } else { merged } }
    }

    pub fn broadcast(source: &[usize], target: &[usize]) -> Self {
        let own = source.iter().zip(dense_strides(source));
        let strides = own.map(|(&size, stride)| if size == 1 { 0 } else { stride });
        let added = std::iter::repeat_n(0, target.len() - source.len());
        Self::new(target.iter().copied().zip(added.chain(strides)))
    }

    /// Where the source holds the target's element `index`.
    #[inline(always)]
    pub fn offset(&self, mut index: usize) -> usize {
        self.axes.iter().rev().fold(0, |offset, &(size, stride)| {
            let position = index % size;
            index /= size;
            offset + position * stride
        })
    }

    /// Calls `combine` on each element of `piece`, which starts at the target's element `start`, with its source.
    #[inline(always)]
    pub fn combine(
        &self,
        source: &[f32],
        mut start: usize,
        mut piece: &mut [f32],
        combine: impl Fn(&mut f32, f32),
    ) {
        let (size, stride) = self.axes[self.axes.len() - 1];
        while !piece.is_empty() {
            let (run, rest) = piece.split_at_mut(piece.len().min(size - start % size));
            let source = &source[self.offset(start)..];
            match stride {
                0 => run.iter_mut().for_each(|value| combine(value, source[0])),
                1 => run.iter_mut().zip(source).for_each(|(value, &other)| combine(value, other)),
                _ => run
                    .iter_mut()
                    .zip(source.iter().step_by(stride))
                    .for_each(|(value, &other)| combine(value, other)),
            }
            start += run.len();
            piece = rest;
        }
    }
}
