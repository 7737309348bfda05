//! What each column of a sheet is, by its heading.

use d3pack_base::text::{folded, is_one_slip_apart};
use d3pack_base::{Error, Result};
use d3pack_runtime::{KeyRules, Request, Shown};
use serde_json::{Map, Value, json};

use crate::csv::Row;
use crate::spelling;

pub const STATE: &str = "state";
pub const ID: &str = "id";
/// Each heading, and the request's key for it. A cell holds one path.
pub const MEDIA: [(&str, &str); 4] =
    [("image", "images"), ("images", "images"), ("video", "videos"), ("videos", "videos")];

/// Where each part of a case is.
pub struct Columns<'a> {
    /// The request whose questions every row is asked.
    shared: &'a Request,
    headings: Vec<&'a str>,
    pub state: usize,
    pub id: Option<usize>,
    /// A request's key, and its column.
    media: Vec<(&'static str, usize)>,
    labels: Vec<LabelColumn<'a>>,
    /// Those that are headed almost as a question without a column is.
    misspelt: Vec<usize>,
}

struct LabelColumn<'a> {
    id: &'a str,
    question: Value,
    column: usize,
}

impl<'a> Columns<'a> {
    pub fn of(header: &'a Row, shared: &'a Request) -> Result<Self> {
        let headings: Vec<&str> = header.cells.iter().map(AsRef::as_ref).collect();
        let ids: Vec<_> = shared.question_ids().collect();
        let is_question = |name: &str| ids.iter().any(|id| id.to_lowercase() == name);
        let find = |name: &str| find(&headings, name, &ids);
        let state = find(STATE)?.filter(|_| !is_question(STATE)).ok_or_else(|| {
            Error::input("a question is called `state`, as the column of texts is")
                .with_hint("rename that question")
        })?;
        let id = if is_question(ID) { None } else { find(ID)? };
        let mut media = Vec::new();
        for (heading, key) in MEDIA.into_iter().filter(|(heading, _)| !is_question(heading)) {
            media.extend(find(heading)?.map(|column| (key, column)));
        }
        let mut columns =
            Self { shared, headings: headings.clone(), state, id, media, labels: vec![], misspelt: vec![] };
        let mut unlabelled = Vec::new();
        for &id in &ids {
            match find(id)?.filter(|&column| !columns.is_used(column)) {
                Some(column) => {
                    columns.labels.push(LabelColumn { id, question: shared.question(id), column })
                }
                None => unlabelled.push(folded(id)),
            }
        }
        let is_misspelt =
            |&column: &usize| unlabelled.iter().any(|id| is_one_slip_apart(id, &folded(headings[column])));
        columns.misspelt = columns.others().filter(is_misspelt).collect();
        Ok(columns)
    }

    /// The number of columns up to the last that has a heading.
    pub fn headed(&self) -> usize {
        self.headings.iter().rposition(|heading| !heading.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether `cell` is one of the question's labels, or None if this is no column of labels.
    pub fn takes_label(&self, column: usize, cell: &str) -> Option<bool> {
        let own = self.labels.iter().find(|own| own.column == column)?;
        Some(spelling::is_label(&cell.into(), &own.question))
    }

    fn is_used(&self, column: usize) -> bool {
        column == self.state
            || Some(column) == self.id
            || self.media.iter().any(|(_, own)| *own == column)
            || self.labels.iter().any(|own| own.column == column)
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.headings.len()).filter(|&column| !self.is_used(column))
    }

    /// The names of the columns that are not read. It is an error if one may have been meant as input.
    pub fn unused(&self, rows: &[&Row]) -> Result<Vec<String>> {
        let media: Vec<_> = rows.iter().map(|row| self.media_of(row)).collect();
        let shown: Vec<_> = media.iter().map(|paths| Shown::new(paths)).collect();
        let cells = |column: usize| {
            let all = rows.iter().zip(&shown).map(move |(row, shown)| (row.cell(column), shown));
            all.filter(|(cell, shown)| !cell.is_empty() && !shown.has(cell)).map(|(cell, _)| cell)
        };
        let states: Vec<_> = cells(self.state).collect();
        let has_media = media.iter().any(|paths| !paths.is_empty());
        let rules = KeyRules::new(&Vec::from_iter(states.chunks(1)), has_media);
        for &LabelColumn { column, ref question, .. } in &self.labels {
            let invalid = cells(column).filter(|&cell| !spelling::is_label(&cell.into(), question));
            if let Some(input) = KeyRules::media_among(&Vec::from_iter(invalid)) {
                return Err(self.meant_as(column, input));
            }
        }
        let mut unused = Vec::new();
        for column in self.others() {
            let heading = self.headings[column];
            let texts: Vec<_> = cells(column).collect();
            if let Some(input) = rules.meant_as(heading, &texts) {
                return Err(self.meant_as(column, input));
            }
            if !(heading.is_empty() && texts.is_empty()) {
                unused.push(self.name(column));
            }
        }
        Ok(unused)
    }

    fn media_of<'b>(&self, row: &'b Row) -> Vec<&'b str> {
        self.media.iter().map(|&(_, column)| row.cell(column)).filter(|path| !path.is_empty()).collect()
    }

    fn name(&self, column: usize) -> String {
        match self.headings[column] {
            "" => format!("#{}", column + 1),
            heading => heading.into(),
        }
    }

    fn meant_as(&self, column: usize, input: &str) -> Error {
        let name = self.name(column);
        let way = match input {
            STATE => "put the text that the model should read in the `state` column",
            "images" => "head it `image`, or for several pictures in a case use JSON Lines",
            "videos" => "head it `video`",
            "assets" => "a sheet cannot give `assets`, so use JSON Lines",
            _ => "give it in the file of `--questions`",
        };
        Error::input(format!("the column `{name}` is not read, but may have been meant as `{input}`"))
            .with_hint(format!("{way}; if the model need not see it, remove it or head it `meta_{name}`"))
    }

    /// The row has a cell for each heading.
    pub fn request(&self, row: &Row) -> Result<Request> {
        let label = |own: &LabelColumn| (own.id.into(), row.cell(own.column).into());
        let gold = Map::from_iter(self.labels.iter().map(label));
        let mut case = json!({"state": row.cell(self.state), "gold": gold});
        let media: Vec<_> = self.media.iter().filter(|(_, column)| !row.cell(*column).is_empty()).collect();
        for key in ["images", "videos"] {
            case[key] =
                media.iter().filter(|(own, _)| *own == key).map(|(_, column)| row.cell(*column)).collect();
        }
        // They matter only where labels are read, so that is where they are refused.
        for &column in &self.misspelt {
            let heading = self.headings[column];
            if case.get(heading).is_none() && !row.cell(column).is_empty() {
                case[heading] = row.cell(column).into();
            }
        }
        self.shared.about(&case)
    }
}

/// The column headed `name` in any letter case, or failing that with any spacing.
fn find(headings: &[&str], name: &str, ids: &[&str]) -> Result<Option<usize>> {
    let spellings: [fn(&str) -> String; 2] = [str::to_lowercase, folded];
    for spell in spellings {
        let wanted = spell(name);
        // Another question's own column is not this one's in other letters.
        let is_it = |heading: &str| heading == name || (spell(heading) == wanted && !ids.contains(&heading));
        let mut found = (0..headings.len()).filter(|&column| !wanted.is_empty() && is_it(headings[column]));
        match (found.next(), found.next()) {
            (None, _) => {}
            (only, None) => return Ok(only),
            _ => {
                return Err(Error::input(format!("two columns are headed `{name}`"))
                    .with_hint("rename or remove one"));
            }
        }
    }
    Ok(None)
}
