//! A file of the user's own requests, labelled or not.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use d3pack_base::hash::HashingWriter;
use d3pack_base::{Error, ErrorKind, IoContext, Result, files, text};
use d3pack_runtime::Request;
use d3pack_runtime::lab::Fingerprint;
use d3pack_sheets::{Item, Position, Questions};
use serde_json::Value;

const MOST_FAULTS_SHOWN: usize = 10;

/// One request, what to call it, and any right answers.
#[derive(Clone, Debug)]
pub struct Case {
    /// No other case of its file has the same.
    pub name: String,
    pub position: Position,
    /// Null if it has none.
    pub id: Value,
    pub request: Request,
    /// Of all that the model is shown, media files included. Labels are left out, so mending one reruns nothing.
    pub fingerprint: Fingerprint,
    /// One for each question, in request order; or none, where labels were not read.
    pub labels: Vec<Label>,
}

/// One question's right answer.
#[derive(Clone, Debug)]
pub struct Label {
    pub question: String,
    /// Each option as a label names it, in the order of the probabilities. A box or a track has none.
    pub options: Arc<[Value]>,
    /// None if this case leaves the question unlabelled.
    pub gold: Option<usize>,
}

impl Case {
    /// One with no labels. This reads its media files.
    pub fn unlabelled(position: Position, id: Value, request: Request) -> Result<Self> {
        let fingerprint = request.fingerprint().map_err(|error| with_media_hint(error).at(position))?;
        Ok(Self {
            name: name(position.to_string(), &id),
            position,
            id,
            request,
            fingerprint,
            labels: Vec::new(),
        })
    }

    /// One of d3pack's own, named by its `id`.
    pub fn built_in(line: usize, request: Request) -> Result<Self> {
        let id = request.extra("id").unwrap_or_default();
        let name = id.as_str().unwrap_or_default().into();
        Ok(Self { name, ..Self::unlabelled(Position::Line(line), id, request)? })
    }
}

/// The cases of one file.
#[derive(Clone, Debug)]
pub struct Cases {
    pub path: PathBuf,
    /// Of the file, and any questions that were given for it.
    pub sha256: String,
    pub cases: Vec<Case>,
    /// They name what is not read, or not scored.
    pub warnings: Vec<String>,
}

impl Cases {
    /// Reads every case, or lists the lines that are wrong. Each is named by its line or row, and its `id` if it has one.
    pub fn read(path: &Path, questions: Option<&Questions>) -> Result<Self> {
        Self::parse(path, &content(path)?, questions)
    }

    /// The same from the content of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8], questions: Option<&Questions>) -> Result<Self> {
        Self::unchecked(path, bytes, questions)?
            .checked(|request| require_valid(request).map(|()| Vec::new()))
    }

    /// At least one case, with no fingerprints yet.
    pub(crate) fn unchecked(path: &Path, bytes: &[u8], questions: Option<&Questions>) -> Result<Self> {
        if let Some(error) =
            files::impostor_error(bytes, &path.display().to_string()).filter(|_| !bytes.is_empty())
        {
            return Err(error);
        }
        let mut warnings = Vec::new();
        let mut previous = None;
        let case = |Item { position, id, request, warnings: own }| {
            warnings.extend(own);
            let mut request = request.map_err(|error| with_id(error, &id))?;
            previous.iter().for_each(|previous| request.share_questions(previous));
            previous = Some(request.clone());
            let name = name(position.to_string(), &id);
            Ok(Case { name, position, id, request, fingerprint: Fingerprint::default(), labels: Vec::new() })
        };
        let mut cases = all(path, d3pack_sheets::read(bytes, path, questions)?.map(case))?;
        if cases.is_empty() {
            return Err(d3pack_sheets::no_request(path));
        }
        // An array may hold many on one line.
        for index in 1..cases.len() {
            if cases[index - 1].position == cases[index].position {
                for index in [index - 1, index] {
                    cases[index].name = name(format!("case {}", index + 1), &cases[index].id);
                }
            }
        }
        let mut hasher = HashingWriter::new(io::sink());
        let description = questions.map(Questions::description).unwrap_or_default();
        [bytes, description.as_bytes()].iter().try_for_each(|part| hasher.write_all(part)).reading(path)?;
        Ok(Self { path: path.into(), sha256: hasher.finish().1.sha256, cases, warnings })
    }

    /// Gives each case its labels and its fingerprint, or lists those that cannot be asked.
    pub(crate) fn checked(mut self, mut labels: impl FnMut(&Request) -> Result<Vec<Label>>) -> Result<Self> {
        let mut check = |case: &mut Case| {
            case.labels = labels(&case.request)?;
            case.fingerprint = case.request.fingerprint().map_err(with_media_hint)?;
            Ok(())
        };
        let outcomes = self
            .cases
            .iter_mut()
            .map(|case| check(case).map_err(|error: Error| with_id(error.at(case.position), &case.id)));
        all(&self.path, outcomes)?;
        Ok(self)
    }

    /// What `check` gives for every case, or a list of those that it refuses.
    pub fn check_each<T>(&self, mut check: impl FnMut(&Case) -> Result<T>) -> Result<Vec<T>> {
        all(&self.path, self.cases.iter().map(|case| check(case).map_err(|error| error.at(&case.name))))
    }
}

/// All of a file, a pipe or a folder's listing.
pub(crate) fn content(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    d3pack_sheets::open(path)?.read_to_end(&mut bytes).reading(path)?;
    Ok(bytes)
}

/// A case's place, and its `id` if it has one.
pub(crate) fn name(place: String, id: &Value) -> String {
    match id {
        Value::String(id) => format!("{place} ({id})"),
        Value::Number(id) => format!("{place} ({id})"),
        _ => place,
    }
}

fn with_id(error: Error, id: &Value) -> Error {
    if id.is_null() || error.kind() != ErrorKind::Input {
        return error;
    }
    let named = Error::input(format!("{error} (id {id})"));
    error.hint().into_iter().fold(named, Error::with_hint)
}

fn with_media_hint(error: Error) -> Error {
    let own = error.hint().map(|hint| format!("{hint}; ")).unwrap_or_default();
    error.with_hint(format!("{own}media is a data URL, or a path from the label file's folder"))
}

pub(crate) fn require_valid(request: &Request) -> Result<()> {
    request.invalid_questions().next().map_or(Ok(()), |(id, error)| {
        Err(Error::input(format!("the question {id:?} is invalid: {error}"))
            .with_hint("correct or remove it"))
    })
}

fn all<T>(path: &Path, results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut faults = Vec::new();
    let values = results.filter_map(|result| result.map_err(|fault| faults.push(fault)).ok()).collect();
    if faults.is_empty() {
        return Ok(values);
    }
    if let Some(machine) = faults.iter().find(|fault| fault.kind() == ErrorKind::Environment) {
        return Err(machine.clone());
    }
    let shown = &faults[..faults.len().min(MOST_FAULTS_SHOWN)];
    let listing = text::join(shown.iter().map(|fault| format!("  {fault}")), "\n");
    let message = format!(
        "`{}` has {}, so nothing ran\n\n{listing}",
        path.display(),
        text::count(faults.len(), "bad case")
    );
    let hints = distinct(shown.iter().map(|fault| fault.hint().unwrap_or("correct those cases")));
    Err(Error::input(message).with_hint(hints.join("\nhint: ")))
}

/// Each hint once, in order.
fn distinct<'a>(hints: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    hints.filter(|hint| seen.insert(*hint)).collect()
}
