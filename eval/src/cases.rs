//! A file of the user's own requests, labelled or not.

use std::path::{Path, PathBuf};

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, ErrorKind, IoContext, Result, files, text};
use d3pack_runtime::Request;
use serde_json::Value;

use crate::input::{self, Questions};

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
}

impl Cases {
    /// Reads every case, or lists the lines that are wrong. Each is named by its line, and its `id` if it has one.
    pub fn read(path: &Path, questions: Option<&Questions>) -> Result<Self> {
        Self::parse(path, &contents(path)?, questions)
    }

    /// The same from the content of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8], questions: Option<&Questions>) -> Result<Self> {
        let requests = requests(path, bytes, questions)?;
        let lines: Vec<_> = requests.iter().map(|(line, _)| *line).collect();
        let case = |(index, (line, request)): (usize, (usize, Request))| {
            require_valid(&request).map_err(|error| error.at(format!("line {line}")))?;
            // An array may hold many on one line.
            let shares_line = lines.partition_point(|&other| other <= line)
                - lines.partition_point(|&other| other < line)
                > 1;
            let place = if shares_line { format!("case {}", index + 1) } else { format!("line {line}") };
            let name = name(place, request.extra("id").as_ref());
            Ok(Case { name, request })
        };
        let cases = all(path, requests.into_iter().enumerate().map(case))?;
        let sha256 = sha256_hex(&[bytes, questions.map_or(&[], |own| own.json.as_bytes())].concat());
        Ok(Self { path: path.into(), sha256, cases })
    }

    /// What `check` gives for every case, or a list of those that it refuses.
    pub fn check_each<T>(&self, mut check: impl FnMut(&Case) -> Result<T>) -> Result<Vec<T>> {
        all(&self.path, self.cases.iter().map(|case| check(case).map_err(|error| error.at(&case.name))))
    }
}

/// A case's place, and its `id` if it has one.
pub(crate) fn name(place: String, id: Option<&Value>) -> String {
    match id {
        Some(Value::String(id)) => format!("{place} ({id})"),
        Some(Value::Number(id)) => format!("{place} ({id})"),
        _ => place,
    }
}

/// A request, after the line that it starts on.
type Numbered = (usize, Request);

/// It may be a pipe.
pub(crate) fn contents(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).reading(path)
}

/// The requests in the file at `path`, of which there is at least one.
pub(crate) fn requests(path: &Path, bytes: &[u8], questions: Option<&Questions>) -> Result<Vec<Numbered>> {
    if let Some(error) =
        files::impostor_error(bytes, &path.display().to_string()).filter(|_| !bytes.is_empty())
    {
        return Err(error);
    }
    let reader = input::read(bytes, path, questions)?;
    let requests = all(path, reader.map(|item| Ok((item.line, item.request?))))?;
    if requests.is_empty() { Err(not_cases(path)) } else { Ok(requests) }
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
    let Some(first) = faults.first() else { return Ok(values) };
    if let Some(machine) = faults.iter().find(|fault| fault.kind() == ErrorKind::Environment) {
        return Err(machine.clone());
    }
    let listing = text::join(faults.iter().take(MOST_FAULTS_SHOWN).map(|fault| format!("  {fault}")), "\n");
    let message = format!(
        "`{}` has {}, so nothing ran\n\n{listing}",
        path.display(),
        text::count(faults.len(), "bad case")
    );
    Err(Error::input(message).with_hint(first.hint().unwrap_or("correct those lines")))
}
