//! What each column of a sheet is, by its heading.

use d3pack_base::text::{folded, is_one_slip_apart};
use d3pack_base::{Error, Result};
use d3pack_runtime::{KeyRules, Request, Shown};
use serde_json::{Map, Value, json};

use crate::layout::{ID, MEDIA, STATE, no_such_column};
use crate::output::ends_answers;
use crate::questions::Questions;
use crate::row::{INLINE, Row};
use crate::spelling;

/// Where each part of a case is.
pub struct Columns<'a> {
    /// The request whose questions every row is asked.
    shared: &'a Request,
    headings: Vec<&'a str>,
    /// None in a sheet of pictures or videos alone.
    pub state: Vec<usize>,
    /// Whether the user named those, so that no other column can have been meant.
    is_state_named: bool,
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
    pub fn of(header: &'a Row, questions: &'a Questions) -> Result<Self> {
        let Questions { request: shared, layout, .. } = questions;
        let headings: Vec<_> = header.texts().collect();
        let ids = questions.ids();
        let is_question = |name: &str| ids.iter().any(|id| id.to_lowercase() == name);
        let named = |name: &str| find_named(&headings, name);
        let state = layout.state_among(&headings).into_iter().map(named).collect::<Result<Vec<_>>>()?;
        let given = layout.roles.iter().map(|(_, heading)| named(heading.trim()));
        let taken = given.chain(state.iter().copied().map(Ok)).collect::<Result<Vec<_>>>()?;
        // A column that the user gave one role does not get another by its heading.
        let with_role = |role: &str| -> Result<Vec<usize>> {
            match layout.headings_for(role).map(named).collect::<Result<Vec<_>>>()? {
                own if !own.is_empty() => Ok(own),
                _ => {
                    Ok(Vec::from_iter(find(&headings, role, &ids)?.filter(|column| !taken.contains(column))))
                }
            }
        };
        let is_state_named = !state.is_empty();
        if !is_state_named && is_question(STATE) {
            return Err(Error::input("a question is called `state`, as the column of texts is")
                .with_hint("name the column of texts with `--state`, or rename that question"));
        }
        let state = if is_state_named { state } else { with_role(STATE)? };
        let id = if is_question(ID) { None } else { with_role(ID)?.pop() };
        let mut media = Vec::new();
        for (role, key) in MEDIA.into_iter().filter(|(role, _)| !is_question(role)) {
            media.extend(with_role(role)?.into_iter().map(|column| (key, column)));
        }
        if state.is_empty() && media.is_empty() {
            return Err(no_such_column(STATE, &headings));
        }
        let mut columns = Self {
            shared,
            headings: headings.clone(),
            state,
            is_state_named,
            id,
            media,
            labels: Vec::new(),
            misspelt: Vec::new(),
        };
        let mut unlabelled = Vec::new();
        for &id in &ids {
            let is_named = layout.headings_for(id).next().is_some();
            match with_role(id)?.pop().filter(|&column| is_named || !columns.is_used(column)) {
                Some(column) if columns.state.contains(&column) => {
                    let message =
                        format!("the labels of {id:?} are in `{}`, which the model reads", headings[column]);
                    return Err(Error::input(message).with_hint("leave that column out of `--state`"));
                }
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

    /// The first column of what the model is asked about.
    pub fn subject(&self) -> usize {
        self.state.first().copied().unwrap_or_else(|| self.media[0].1)
    }

    pub fn is_media(&self, column: usize) -> bool {
        self.media.iter().any(|(_, own)| *own == column)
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
        self.state.contains(&column)
            || Some(column) == self.id
            || self.is_media(column)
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
        let states: Vec<_> = self.state.iter().flat_map(|&column| cells(column)).collect();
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
            let is_open = |input: &&str| !(self.is_state_named && *input == STATE);
            let is_ours = ends_answers(&self.headings, column);
            if let Some(input) = rules.meant_as(heading, &texts).filter(|input| !is_ours && is_open(input)) {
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

    pub fn name(&self, column: usize) -> String {
        match self.headings[column] {
            "" => format!("#{}", column + 1),
            heading => heading.into(),
        }
    }

    fn meant_as(&self, column: usize, input: &str) -> Error {
        let name = self.name(column);
        let way = match input {
            STATE => "name every column that the model should read with `--state`",
            "images" => "head it `image`, or pass `--column image=HEADING` for each column of pictures",
            "videos" => "head it `video`, or pass `--column video=HEADING`",
            "assets" => "a sheet cannot give `assets`, so use JSON Lines",
            _ => "give it in the file of `--questions`, or name it with `--state`",
        };
        Error::input(format!("the column `{name}` is not read, but may have been meant as `{input}`"))
            .with_hint(format!("{way}; if the model need not see it, remove it or head it `meta_{name}`"))
    }

    pub fn request(&self, row: &Row) -> Result<Request> {
        let input = |column: usize| {
            let own = row.cells.get(column).map_or(Ok("".into()), |cell| cell.input());
            own.map_err(|error| error.at(format_args!("the column `{}`", self.name(column))))
        };
        let state = match self.state[..] {
            [column] => input(column)?,
            // An object of empty texts would pass for a state.
            _ if self.state.iter().all(|&column| row.cell(column).is_empty()) => "".into(),
            _ => {
                let parts = self.state.iter().map(|&column| Ok((self.headings[column], input(column)?)));
                parts.collect::<Result<_>>()?
            }
        };
        let label = |own: &LabelColumn| (own.id.into(), row.cell(own.column).into());
        let gold = Map::from_iter(self.labels.iter().map(label));
        let mut case = json!({"state": state, "gold": gold});
        for key in ["images", "videos"] {
            let own = self.media.iter().filter(|(own, _)| *own == key);
            let own = own.map(|&(_, column)| Ok(media_in(input(column)?, key)));
            case[key] = own.collect::<Result<Vec<_>>>()?.concat().into();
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

/// The pictures or videos in a cell: a path, a list, or a record of `bytes` and `path` as the Hub's data sets have.
pub fn media_in(cell: Value, key: &str) -> Vec<Value> {
    match cell {
        Value::Null => Vec::new(),
        Value::String(path) if path.is_empty() => Vec::new(),
        Value::Array(items) => Vec::from_iter(items.into_iter().flat_map(|item| match item {
            // A video's frames.
            Value::Array(_) if key == "videos" => vec![media_in(item, "images").into()],
            item => media_in(item, key),
        })),
        Value::Object(mut record) if record.contains_key("bytes") || record.contains_key("path") => {
            let mut found = ["bytes", "path"].into_iter().filter_map(|name| record.remove(name));
            found.find(|value| !value.is_null()).map_or_else(Vec::new, |value| media_in(value, key))
        }
        Value::String(inline) if key == "videos" && inline.starts_with(INLINE) => {
            vec![inline.replacen(INLINE, "data:video/mp4;base64,", 1).into()]
        }
        other => vec![other],
    }
}

/// The column that the user calls `name`, which is its own heading if it is exactly one.
fn find_named(headings: &[&str], name: &str) -> Result<usize> {
    let mut exact = (0..headings.len()).filter(|&column| !name.is_empty() && headings[column] == name);
    match (exact.next(), exact.next()) {
        (Some(only), None) => Ok(only),
        _ => find(headings, name, &[])?.ok_or_else(|| no_such_column(name, headings)),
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
