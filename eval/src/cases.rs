//! A file of the user's own requests, labelled or not.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, ErrorKind, IoContext, Result, files, text};
use d3pack_runtime::Request;
use d3pack_sheets::{Item, Position, Questions};
use serde_json::Value;

const MOST_FAULTS_SHOWN: usize = 10;

/// One request, and what to call it.
#[derive(Clone, Debug)]
pub struct Case {
    /// No other case of its file has the same.
    pub name: String,
    pub request: Request,
}

/// The cases of one file.
#[derive(Clone, Debug)]
pub struct Cases {
    pub path: PathBuf,
    /// Of the file, and any questions that were given for it.
    pub sha256: String,
    pub cases: Vec<Case>,
    /// They name what the file holds and nothing reads.
    pub warnings: Vec<String>,
}

impl Cases {
    /// Reads every case, or lists the lines that are wrong. Each is named by its line or row, and its `id` if it has one.
    pub fn read(path: &Path, questions: Option<&Questions>) -> Result<Self> {
        Self::parse(path, &contents(path)?, questions)
    }

    /// The same from the content of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8], questions: Option<&Questions>) -> Result<Self> {
        let (requests, warnings) = requests(path, bytes, questions)?;
        let positions: Vec<_> = requests.iter().map(|own| own.position).collect();
        let case = |(index, own): (usize, Located)| {
            require_valid(&own.request).map_err(|error| own.blame(error))?;
            // An array may hold many on one line.
            let shares_line = positions.partition_point(|&other| other <= own.position)
                - positions.partition_point(|&other| other < own.position)
                > 1;
            let place = if shares_line { format!("case {}", index + 1) } else { own.position.to_string() };
            Ok(Case { name: name(place, &own.id), request: own.request })
        };
        let cases = all(path, requests.into_iter().enumerate().map(case))?;
        let sha256 = sha256_hex(&[bytes, questions.map_or(&[], |own| own.json.as_bytes())].concat());
        Ok(Self { path: path.into(), sha256, cases, warnings })
    }

    /// What `check` gives for every case, or a list of those that it refuses.
    pub fn check_each<T>(&self, mut check: impl FnMut(&Case) -> Result<T>) -> Result<Vec<T>> {
        all(&self.path, self.cases.iter().map(|case| check(case).map_err(|error| error.at(&case.name))))
    }
}

/// A case's place, and its `id` if it has one.
pub(crate) fn name(place: String, id: &Value) -> String {
    match id {
        Value::String(id) => format!("{place} ({id})"),
        Value::Number(id) => format!("{place} ({id})"),
        _ => place,
    }
}

/// A request that could be read.
pub(crate) struct Located {
    pub position: Position,
    pub id: Value,
    pub request: Request,
}

impl Located {
    /// Says which case an error is about.
    pub fn blame(&self, error: Error) -> Error {
        with_id(error.at(self.position), &self.id)
    }
}

fn with_id(error: Error, id: &Value) -> Error {
    if id.is_null() || error.kind() != ErrorKind::Input {
        return error;
    }
    let named = Error::input(format!("{error} (id {id})"));
    error.hint().into_iter().fold(named, Error::with_hint)
}

/// It may be a pipe.
pub(crate) fn contents(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).reading(path)
}

/// The requests in the file at `path`, of which there is at least one, and the warnings about it.
pub(crate) fn requests(
    path: &Path,
    bytes: &[u8],
    questions: Option<&Questions>,
) -> Result<(Vec<Located>, Vec<String>)> {
    if let Some(error) =
        files::impostor_error(bytes, &path.display().to_string()).filter(|_| !bytes.is_empty())
    {
        return Err(error);
    }
    let mut warnings = Vec::new();
    let locate = |Item { position, id, request, warnings: own }| {
        warnings.extend(own);
        Ok(Located { position, request: request.map_err(|error| with_id(error, &id))?, id })
    };
    let requests = all(path, d3pack_sheets::read(bytes, path, questions)?.map(locate))?;
    if requests.is_empty() { Err(not_cases(path)) } else { Ok((requests, warnings)) }
}

fn not_cases(path: &Path) -> Error {
    Error::input(format!("`{}` is not a list of cases", path.display())).with_hint(
        "put one request on each line, with any labels under `gold`; or in a sheet, one case in each row",
    )
}

pub(crate) fn require_valid(request: &Request) -> Result<()> {
    request.invalid_questions().next().map_or(Ok(()), |(id, error)| {
        Err(Error::input(format!("the question {id:?} is invalid: {error}"))
            .with_hint("correct or remove it"))
    })
}

pub(crate) fn all<T>(path: &Path, results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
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
