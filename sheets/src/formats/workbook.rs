//! An xlsx, xls or ods workbook: which of its tabs holds the cases.

use std::collections::HashMap;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use calamine::{Dimensions, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, XlsOptions, Xlsx};
use d3pack_base::{Error, Result, text};
use zip::ZipArchive;

use super::unwinding::{caught, damaged};
use super::xlsx::{self, Grid};
use super::{merges, ods};
use crate::columns::Columns;
use crate::header::{self, MOST_ROWS_ABOVE};
use crate::item::Item;
use crate::limits::{MAX_CELLS, MAX_UNPACKED_BYTES, Size};
use crate::questions::Questions;
use crate::row::Row;
use crate::sheet::{Line, Sheet};
use crate::unused;

const MOST_TABS_NAMED: usize = 50;

struct Workbook<'a> {
    tabs: Sheets<Cursor<&'a [u8]>>,
    ods_merges: HashMap<usize, Vec<Dimensions>>,
    is_uncalculated: bool,
}

struct Tab {
    name: String,
    rows: Vec<Row>,
    merges: Vec<Dimensions>,
    size: Size,
}

/// `bytes` are the file at `path`.
pub fn read(bytes: &[u8], path: &Path, questions: &Questions) -> Result<(Sheet, Vec<Item>)> {
    let (tab, others) = caught(|| Workbook::open(bytes)?.choose(questions))?;
    let Some(tab) = tab else { return Ok(Default::default()) };
    let name = tab.name.clone();
    let (mut sheet, mut items) = tab.read(path, questions).map_err(|error| in_tab(error, &name))?;
    sheet.tab = Some(name);
    items.iter_mut().take(1).for_each(|first| first.warnings.extend(unused::warning(path, "tab", &others)));
    Ok((sheet, items))
}

fn in_tab(error: Error, name: &str) -> Error {
    error.at(format_args!("the tab `{name}`"))
}

impl<'a> Workbook<'a> {
    fn open(bytes: &'a [u8]) -> Result<Self> {
        let file = Cursor::new(bytes);
        let mut ods_merges = HashMap::new();
        if !bytes.starts_with(b"PK") {
            let mut options = XlsOptions::default();
            options.max_cells = MAX_CELLS as usize;
            let tabs = Sheets::Xls(Xls::new_with_options(file, options).map_err(damaged)?);
            return Ok(Self { tabs, ods_merges, is_uncalculated: false });
        }
        let mut archive = ZipArchive::new(file.clone()).map_err(damaged)?;
        check_unpacked_size(&mut archive)?;
        let tabs = if archive.index_for_name("content.xml").is_some() {
            ods_merges = ods::survey(BufReader::new(archive.by_name("content.xml").map_err(damaged)?))?;
            Sheets::Ods(Ods::new(file).map_err(damaged)?)
        } else {
            Sheets::Xlsx(Xlsx::new(file).map_err(damaged)?)
        };
        if tabs.sheet_names().is_empty() {
            return Err(Error::input("it is a zip, but no xlsx or ods workbook")
                .with_hint("unpack it; or from Numbers or an xlsb file, export the sheet as xlsx"));
        }
        let settings = archive.by_name("xl/workbook.xml");
        let is_uncalculated = settings.is_ok_and(|own| xlsx::asks_for_calculation(BufReader::new(own)));
        Ok(Self { tabs, ods_merges, is_uncalculated })
    }

    /// The tab of cases, unless all are empty, and the names of the others that the user may have meant.
    fn choose(mut self, questions: &Questions) -> Result<(Option<Tab>, Vec<String>)> {
        let all = self.tabs.sheets_metadata().to_vec();
        let listed = |names: &[String]| text::abridged_names(names, MOST_TABS_NAMED);
        if let Some(wanted) = &questions.layout.tab {
            let is_like = |name: &str| name.trim().to_lowercase() == wanted.trim().to_lowercase();
            let exact = all.iter().position(|tab| tab.name == *wanted);
            let place = exact.or_else(|| all.iter().position(|tab| is_like(&tab.name))).ok_or_else(|| {
                Error::input(format!("it has no tab `{wanted}`"))
                    .with_hint(format!("give `--sheet` one of {}", listed(&self.tabs.sheet_names())))
            })?;
            return Ok((Some(self.tab(place)?), Vec::new()));
        }
        let mut filled = Vec::new();
        let mut headed = Vec::new();
        let mut best = None::<Tab>;
        for (place, own) in all.iter().enumerate() {
            if own.typ != SheetType::WorkSheet || own.visible != SheetVisible::Visible {
                continue;
            }
            let tab = self.tab(place)?;
            if tab.rows.is_empty() {
                continue;
            }
            filled.push(own.name.clone());
            let has_header = header::find(&tab.rows, questions).is_some();
            headed.extend(has_header.then(|| own.name.clone()));
            let is_longest = best.as_ref().is_none_or(|best| best.rows.len() < tab.rows.len());
            if has_header || (headed.is_empty() && is_longest) {
                best = Some(tab);
            }
        }
        let hidden =
            all.iter().filter(|tab| tab.visible != SheetVisible::Visible).map(|tab| tab.name.clone());
        let hidden = Vec::from_iter(hidden);
        let mut problem = match (headed.len(), &best) {
            (0, Some(longest)) if filled.len() + hidden.len() > 1 => {
                let missing = header::missing(longest.rows.iter().take(MOST_ROWS_ABOVE), questions);
                let missing = in_tab(missing, &longest.name);
                format!("none of its tabs {} has the state's columns; {missing}", listed(&filled))
            }
            (2.., _) => format!("its tabs {} could each be the cases", listed(&headed)),
            _ => {
                filled.retain(|name| best.as_ref().is_some_and(|tab| tab.name != *name));
                return Ok((best, filled));
            }
        };
        if !hidden.is_empty() {
            problem += &format!("; it hides {}", listed(&hidden));
        }
        Err(Error::input(problem)
            .with_hint("choose one with `--sheet NAME`, and its text with `--state HEADING`"))
    }

    fn tab(&mut self, place: usize) -> Result<Tab> {
        let name = self.tabs.sheets_metadata()[place].name.clone();
        let mut read = || {
            let merges = match &mut self.tabs {
                Sheets::Xlsx(workbook) => workbook.merge_cells_by_sheet_name(&name).map_err(damaged)?,
                Sheets::Xls(workbook) => workbook.merge_cells_by_sheet_name(&name).map_err(damaged)?,
                _ => self.ods_merges.remove(&place).unwrap_or_default(),
            };
            let grid = self.grid(&name)?;
            let mut size = grid.size;
            let mut rows = grid.into_rows();
            merges::fill_down(&mut rows, &merges, &mut size)?;
            Ok(Tab { name: name.clone(), rows, merges, size })
        };
        read().map_err(|error| in_tab(error, &name))
    }

    fn grid(&mut self, tab: &str) -> Result<Grid> {
        if let Sheets::Xlsx(workbook) = &mut self.tabs {
            return xlsx::grid(workbook, tab, self.is_uncalculated);
        }
        let range = self.tabs.worksheet_range(tab).map_err(damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        let mut grid = Grid::default();
        for (row, column, data) in range.used_cells() {
            grid.put((top + row as u32, left + column as u32), xlsx::cell(data))?;
        }
        Ok(grid)
    }
}

/// The sizes that a zip states are quick to add up, and may be false.
fn check_unpacked_size(archive: &mut ZipArchive<Cursor<&[u8]>>) -> Result<()> {
    let mut size = Size::default();
    for index in 0..archive.len() {
        size.add(0, 0, archive.by_index_raw(index).map_err(damaged)?.size())?;
    }
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let stated = part.size().min(MAX_UNPACKED_BYTES);
        if io::copy(&mut part.take(stated + 1), &mut io::sink()).map_err(damaged)? > stated {
            return Err(damaged("a part of it is longer than it states"));
        }
    }
    Ok(())
}

impl Tab {
    fn read(self, path: &Path, questions: &Questions) -> Result<(Sheet, Vec<Item>)> {
        let Self { rows: mut above, merges, mut size, .. } = self;
        if above.is_empty() {
            return Ok(Default::default());
        }
        let (_, first) = header::find(&above, questions)
            .ok_or_else(|| header::missing(above.iter().take(MOST_ROWS_ABOVE), questions))?;
        let subject = Columns::of(&above[first], questions).map_or(0, |columns| columns.subject());
        let mut rows = above.split_off(merges::end_of_header(&above, &merges, first, subject));
        let mut header = rows.remove(0);
        // Cells under no heading are accounted for too.
        let width = rows.iter().map(|row| row.cells.len()).fold(header.cells.len(), usize::max);
        header.cells.resize_with(width, Default::default);
        let columns = Columns::of(&header, questions)?;
        let banners = merges::fill_across(&mut rows, &merges, &header, &columns.state, &mut size)?;
        let line = |row: Row| {
            let is_other =
                banners.contains(&row.number) || header::is_repeated(&row, &header, &columns, questions)?;
            Ok(if is_other { Line::Other(row) } else { Line::Case(row) })
        };
        let lines = rows.into_iter().map(line).collect::<Result<_>>()?;
        let (sheet, mut items) = Sheet::with_cases(above, &header, lines, &columns, path)?;
        let numbers = Vec::from_iter(banners.iter().map(usize::to_string));
        items
            .iter_mut()
            .take(1)
            .for_each(|first| first.warnings.extend(unused::warning(path, "merged row", &numbers)));
        Ok((Sheet { banners, ..sheet }, items))
    }
}
