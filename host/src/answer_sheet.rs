//! `d3run ask --out`: the user's rows, written back with their answers.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use d3pack_base::checked::{Facts, Snapshot};
use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Progress, Result, Silent, files, text};
use d3pack_bundle::Bundle;
use d3pack_eval::{Case, Record, Reply, Results, Run, likeliest};
use d3pack_packager::destination::{self, Destinations};
use d3pack_sheets::{Answered, Item, OutputFormat, Questions, spelling};
use d3pack_terminal::Terminal;
use d3pack_terminal::flags::{ModelFlags, SheetFlags};
use d3pack_verify::checked_entry;
use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::arrivals;

/// Each question's columns. Only a tuned bundle has the last.
const PARTS: [&str; 3] = ["answer", "probability", "tuned"];

pub struct AnswerSheet<'a> {
    pub bundle: &'a Path,
    pub requests: &'a Path,
    pub questions: &'a SheetFlags,
    pub model: &'a ModelFlags,
    /// Whether a failed question fails its request.
    pub strict: bool,
    pub show_engine: bool,
    /// Whether any file but an input may be replaced.
    pub force: bool,
}

impl AnswerSheet<'_> {
    pub fn write(&self, out: &Path, terminal: &Terminal) -> Result<()> {
        let format = OutputFormat::of(out)?;
        let inputs =
            Destinations::default().reading([self.bundle, self.requests]).reading(self.questions.path());
        inputs.reading((self.requests == "-").then_some("/dev/stdin")).sheet(out).check()?;
        let facts = Facts::in_cache(files::cache_dir());
        self.require_replaceable(out, &facts)?;
        destination::require_writable(out)?;
        let questions = self.questions.read()?;
        terminal.begin("Reading", 0);
        let (sheet, items) =
            d3pack_sheets::read_sheet(arrivals::open(self.requests)?, self.requests, questions.as_ref())?;
        if items.is_empty() {
            return Err(d3pack_sheets::no_request(self.requests));
        }
        let mut cases = Vec::new();
        let mut refusals = Vec::new();
        for Item { position, id, request, warnings } in items {
            warnings.iter().for_each(|warning| terminal.warn(warning));
            let case = request.and_then(|request| Case::unlabelled(position, id, request));
            refusals.push(case.map(|case| cases.push(case)).err());
        }
        let shared = questions.iter().flat_map(Questions::ids);
        let ids =
            IndexSet::from_iter(shared.chain(cases.iter().flat_map(|case| case.request.question_ids())));
        let unhashed = Snapshot::of([self.bundle]);
        let bundle = self.model.options().open_bundle(self.bundle)?;
        let parts = &PARTS[..if bundle.config().d3pack.tuned.is_some() { 3 } else { 2 }];
        let headings =
            Vec::from_iter(ids.iter().flat_map(|id| parts.iter().map(move |part| format!("{id}_{part}"))));
        sheet.require_fit(format, headings.len())?;

        let records = self.ask(&bundle, unhashed, &cases, terminal)?;
        let mut asked = cases.iter().zip(records);
        let mut failures = Vec::new();
        let mut outcome = |refusal: Option<Error>| {
            let (answered, failure) = match refusal {
                Some(error) => (Answered { error: explained(&error), ..Answered::default() }, Some(error)),
                None => {
                    let (case, record) = asked.next().expect("each case has a record");
                    self.answered(case, &record, &ids, parts.len())
                }
            };
            failures.extend(failure);
            answered
        };
        let outcomes = Vec::from_iter(refusals.into_iter().map(&mut outcome));
        let total = text::count(outcomes.len(), "row");
        let with_error = outcomes.iter().filter(|outcome| !outcome.error.is_empty()).count();
        // It may have been edited during a long run.
        self.require_replaceable(out, &facts)?;
        let warnings =
            destination::write_with(out, |file| sheet.write(&headings, outcomes, format, (file, out)))?;
        facts.remember(&was_written_here(out)?);
        warnings.iter().for_each(|warning| terminal.warn(warning));
        terminal.status("Wrote", &format!("{total} to {}", out.display()));
        let summary = format!("`{}` has an error in {with_error} of its {total}", out.display());
        if with_error > 0 && failures.is_empty() {
            terminal.warn(&summary);
        }
        failures.into_iter().next().map_or(Ok(()), |first| Err(first.at(summary)))
    }

    /// People correct answers and add labels in the file that they were given, so only its hash shows that it is ours.
    fn require_replaceable(&self, out: &Path, facts: &Facts) -> Result<()> {
        let has_content = out.metadata().is_ok_and(|file| file.len() > 0);
        if self.force || !has_content || facts.has(&was_written_here(out)?) {
            return Ok(());
        }
        Err(Error::input(format!("`{}` already exists, and may hold work of yours", out.display()))
            .with_hint("name another file, or replace that one with `--force`"))
    }

    /// Each answer goes to d3pack's cache as it comes.
    fn ask(
        &self,
        bundle: &Bundle,
        unhashed: Snapshot,
        cases: &[Case],
        terminal: &Terminal,
    ) -> Result<Vec<Arc<Record>>> {
        let options = self.model.with_fallback();
        let entry = checked_entry(bundle, terminal)?;
        entry.failure().iter().for_each(|warning| terminal.warn(warning));
        let mut results = Results::in_cache(&json!(entry.bundle_digest), unhashed, false);
        if !results.are_kept() {
            terminal.warn(
                "d3pack's cache cannot be written, so an interrupted run will start again; set D3PACK_CACHE",
            );
        }
        let engine = OnceCell::new();
        let open = || self.model.open(bundle).inspect(|model| _ = engine.set(model.watch_engine()));
        let records =
            Run::of_bundle(cases, &mut results, "the rows", &entry, &options, terminal).complete(open)?;
        match engine.get().map(|engine| engine.get()) {
            Some(status) if status.is_fallback => terminal.warn(&format!("answered with {status}")),
            Some(status) if self.show_engine => terminal.status("Engine", &status.to_string()),
            _ => {}
        }
        Ok(records)
    }

    /// With the error that makes the command fail, if there is one.
    fn answered(
        &self,
        case: &Case,
        record: &Record,
        ids: &IndexSet<&str>,
        parts: usize,
    ) -> (Answered, Option<Error>) {
        let mut values = Vec::new();
        let mut errors = Vec::new();
        let mut is_failure = self.strict;
        for (id, reply) in case.request.question_ids().zip(&record.answers) {
            let first = parts * ids.get_index_of(id).expect("every question has its columns");
            match reply {
                Reply::Answered { boxes: Some(found), tuned, .. } => {
                    let boxes = found.get("box").unwrap_or(&found["track"]);
                    values.extend((first..first + parts).zip([
                        boxes.clone(),
                        found["confidence"].clone(),
                        json!(tuned),
                    ]));
                }
                Reply::Answered { probabilities, tuned, .. } => {
                    let best = likeliest(probabilities);
                    let answer = option(&case.request.question(id), best);
                    values.extend((first..first + parts).zip([
                        answer,
                        json!(probabilities.get(best)),
                        json!(tuned),
                    ]));
                }
                Reply::Failed { error, hint, is_of_request } => {
                    let error = hint.iter().fold(Error::input(error), Error::with_hint);
                    is_failure |= is_of_request;
                    errors.push(if *is_of_request { error } else { error.at(id) });
                }
            }
        }
        errors.dedup();
        let answered = Answered { values, error: text::join(errors.iter().map(explained), "; ") };
        let first = errors.into_iter().next().filter(|_| is_failure);
        (answered, first.map(|error| error.at(case.position).or_hint("correct that row")))
    }
}

/// The fact that `ask --out` wrote exactly what `file` holds.
fn was_written_here(file: &Path) -> Result<String> {
    Ok(format!("`ask --out` wrote a file with the SHA-256 {}", FileDigest::of_file(file, &Silent)?.sha256))
}

/// As a label would name it. A score's level goes by its text, since a number might count from 0 or from 1.
fn option(question: &Value, place: usize) -> Value {
    let own = question["criteria"].get(place).cloned();
    own.or_else(|| spelling::options(question).into_iter().nth(place)).unwrap_or_default()
}

fn explained(error: &Error) -> String {
    error.hint().map_or_else(|| error.to_string(), |hint| format!("{error} (hint: {hint})"))
}
