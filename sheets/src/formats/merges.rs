//! Merged cells. People see one's value in every row and column that it covers.

use std::collections::BTreeSet;

use calamine::Dimensions;
use d3pack_base::Result;

use crate::limits::Size;
use crate::row::Row;

/// The place among `rows`, which are in order, of the one that is `index` from the top.
fn place(rows: &[Row], index: u32) -> Result<usize, usize> {
    rows.binary_search_by_key(&(index as usize + 1), |row| row.number)
}

/// Copies each merged cell into the rows below it that hold anything.
pub fn fill_down(rows: &mut [Row], merges: &[Dimensions], size: &mut Size) -> Result<()> {
    for Dimensions { start: (top, left), end: (bottom, _) } in merges.iter().copied() {
        let Ok(first) = place(rows, top) else { continue };
        let Some(cell) = rows[first].cells.get(left as usize).cloned() else { continue };
        for row in rows[first + 1..].iter_mut().take_while(|row| row.number <= bottom as usize + 1) {
            let widening = (u64::from(left) + 1).saturating_sub(row.cells.len() as u64);
            size.add(0, widening.max(1), cell.text.len() as u64)?;
            row.set(left as usize, cell.clone());
        }
    }
    Ok(())
}

/// The last row of a header whose `subject` heading is merged over several.
pub fn end_of_header(rows: &[Row], merges: &[Dimensions], header: usize, subject: usize) -> usize {
    let own = merges.iter().find(|merge| merge.contains(rows[header].number as u32 - 1, subject as u32));
    own.map_or(header, |merge| place(rows, merge.end.0).unwrap_or_else(|after| after - 1))
}

/// Copies each merged cell under the other headings that it spans. A row with nothing else in it is a banner between
/// the cases, unless it spans only `state` columns of a wider table. The banners' numbers are returned.
pub fn fill_across(
    rows: &mut [Row],
    merges: &[Dimensions],
    header: &Row,
    state: &[usize],
    size: &mut Size,
) -> Result<BTreeSet<usize>> {
    let mut banners = BTreeSet::new();
    for Dimensions { start: (top, left), end: (bottom, right) } in merges.iter().copied() {
        let spanned = left as usize..header.cells.len().min(right as usize + 1);
        let headed = Vec::from_iter(spanned.filter(|&column| !header.cell(column).is_empty()));
        if headed.iter().all(|&column| column == left as usize) {
            continue;
        }
        let is_of_state =
            headed.len() < header.filled() && headed.iter().all(|column| state.contains(column));
        let (Ok(first) | Err(first)) = place(rows, top);
        for row in rows[first..].iter_mut().take_while(|row| row.number <= bottom as usize + 1) {
            let cell = row.cells.get(left as usize).cloned().unwrap_or_default();
            size.add(0, headed.len() as u64, (headed.len() * cell.text.len()) as u64)?;
            if headed.len() > 1 && !is_of_state && !cell.is_empty() && row.filled() == 1 {
                banners.insert(row.number);
            } else {
                headed.iter().for_each(|&column| row.set(column, cell.clone()));
            }
        }
    }
    Ok(banners)
}
