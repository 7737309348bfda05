//! Drift on the user's own requests. What names them or quotes them never enters a bundle.

use std::collections::{HashMap, HashSet};

use d3pack_base::{Error, Progress, Result, text};
use d3pack_eval::{Case, Cases, Drift};
use d3pack_registry::BundleConfig;
use d3pack_runtime::QuestionErrorKind;
use d3pack_runtime::lab::Lab;

use super::asking::{self, CachedModel, Original, Set};
use super::gate::worst_first;
use crate::report::{CaseFigures, LeftOut};

const MOST_MOVED: usize = 10;
/// One case or question in this many may be left out. Those that fit are the shorter ones, and no sample of the rest.
const MOST_LEFT_OUT: usize = 10;

/// The cases, told apart by whether the bundle has room for them.
pub struct Sorted<'a> {
    all: &'a Cases,
    /// Those of which at least one question fits.
    pub fitting: Set<'a>,
    /// Why each other question does not.
    refusals: HashMap<String, String>,
}

impl Original<'_> {
    /// Refuses cases that the model cannot be asked, or of which too many would not fit a bundle with this config.
    pub fn admit(&mut self, cases: &Cases, bundle: &BundleConfig) -> Result<()> {
        self.sort(cases, bundle).map(drop)
    }

    pub(crate) fn sort<'a>(&mut self, all: &'a Cases, bundle: &'a BundleConfig) -> Result<Sorted<'a>> {
        let lab = &mut self.model()?.lab;
        let refusals = all.check_each(|case| refusals(lab, case, bundle))?;
        let fits = |(case, refused): &(&Case, &Vec<_>)| refused.len() < case.request.question_ids().count();
        let cases: Vec<_> = all.cases.iter().zip(&refusals).filter(fits).map(|(case, _)| case).collect();
        let questions = all.cases.iter().map(|case| case.request.question_ids().count()).sum();
        let shares = [
            (all.cases.len() - cases.len(), all.cases.len(), "case"),
            (refusals.iter().map(Vec::len).sum(), questions, "question"),
        ];
        let excess = shares.into_iter().find(|(left_out, total, _)| left_out * MOST_LEFT_OUT > *total);
        if let Some(((left_out, total, noun), (id, why))) = excess.zip(refusals.iter().flatten().next()) {
            return Err(Error::input(format!(
                "no bucket has room for {left_out} of the {} in `{}`, which is over a tenth; {id}: {why}",
                text::count(total, noun),
                all.path.display()
            ))
            .with_hint("convert with larger `--buckets` or `--patches`, or give smaller cases"));
        }
        let refusals = refusals.into_iter().flatten().collect();
        Ok(Sorted { all, fitting: Set { cases, bundle: Some(bundle) }, refusals })
    }
}

/// The questions of `case` that the bundle has no room for, each with the reason. Any other fault is an error.
fn refusals(lab: &mut Lab, case: &Case, bundle: &BundleConfig) -> Result<Vec<(String, String)>> {
    let id = |question: &str| format!("{}/{question}", case.name);
    lab.keep_to(Some(bundle));
    let bounded = lab.model().prompter().tokens(&case.request);
    lab.keep_to(None);
    let questions = match bounded {
        Ok(tokens) => tokens.questions,
        Err(too_large) => {
            lab.model().prompter().tokens(&case.request)?;
            return Ok(case
                .request
                .question_ids()
                .map(|question| (id(question), too_large.to_string()))
                .collect());
        }
    };
    let failed = questions.into_iter().filter_map(|(question, ids)| Some((question, ids.err()?)));
    let refusal = |(question, error): (String, d3pack_runtime::QuestionError)| match error.kind() {
        QuestionErrorKind::MaxLengthExceeded => Ok((id(&question), error.to_string())),
        _ => Err(Error::input(format!("the question {question:?} is invalid: {error}"))
            .with_hint("correct or remove it")),
    };
    failed.map(refusal).collect()
}

impl Sorted<'_> {
    pub fn measure(
        &self,
        original: &mut Original,
        bundle: &mut CachedModel,
        progress: &dyn Progress,
    ) -> Result<(Drift, CaseFigures)> {
        let expected = original.model()?.answer(&self.fitting, progress)?;
        if expected.is_empty() {
            return Err(Error::input(format!(
                "`{}` has only box and track questions",
                self.all.path.display()
            ))
            .with_hint("drift is a change of probabilities, so add choice, noul or score questions"));
        }
        let pairs = asking::pairs(&expected, &bundle.answer(&self.fitting, progress)?);
        let measured: HashSet<_> = expected.iter().map(|answer| &answer.id).collect();
        let left_out = |case: &Case| {
            let ids = case.request.question_ids().map(|question| format!("{}/{question}", case.name));
            let explain = |id: String| {
                let why = self.refusals.get(&id).map_or("a box or a track has no options", |why| why);
                LeftOut { why: why.into(), id }
            };
            ids.filter(|id| !measured.contains(id)).map(explain).collect::<Vec<_>>()
        };
        let left_out: Vec<_> = self.all.cases.iter().map(left_out).filter(|ids| !ids.is_empty()).collect();
        let drift = Drift::of(&pairs);
        let figures = CaseFigures {
            sha256: self.all.sha256.clone(),
            count: self.all.cases.len(),
            unmeasured: left_out.len(),
            left_out: left_out.concat(),
            moved_most: worst_first(pairs).into_iter().take(MOST_MOVED).collect(),
        };
        Ok((drift, figures))
    }
}
