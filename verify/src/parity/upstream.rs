//! Whether the checkpoint was read as upstream reads it, going by the answers that upstream published.

use d3pack_base::{Progress, Result};
use d3pack_bundle::Cause;
use d3pack_bundle::parent::has_media;
use d3pack_eval::AnswerPair;
use d3pack_registry::format::Entry;
use d3pack_registry::{Family, Member};

use super::asking::{CachedModel, Recorded, Set};
use super::gate::Limit;
use super::probes;
use crate::limits;
use crate::report::{Answers, Report};

const STEP: &str = "upstream's answers";

/// The published model that `entry` was converted from, or why there is none.
pub fn member<'a>(entry: &Entry, family: &'a Family) -> Result<&'a Member, &'static str> {
    if entry.source.adapter.is_some() {
        return Err("an adapter changes the answers");
    }
    entry.source.member(family).ok_or("the source is not a pinned member of the family")
}

/// The model's answers to upstream's readiness requests, under their questions' ids.
pub fn ask(model: &mut CachedModel, family: &Family, progress: &dyn Progress) -> Result<Vec<Recorded>> {
    let has_tower = model.lab.model().config().vision.is_some();
    let requests = family.readiness_requests.iter().filter(|request| has_tower || !has_media(request));
    let mut cases = probes::parse(&requests.map(|request| format!("{request}\n")).collect::<String>())?;
    cases.iter_mut().enumerate().for_each(|(index, case)| case.name = format!("readiness {index}"));
    let bare = |answer: Recorded| {
        let id = answer.id.split_once('/').map_or("", |(_, question)| question).into();
        Recorded { id, layers: Vec::new(), ..answer }
    };
    Ok(model.answer(&Set::probes(&cases), progress)?.into_iter().map(bare).collect())
}

/// `of_source` is the source's run. Where that was not recorded the bundle stands in, with an allowance for its
/// rounding on top.
pub fn check(
    entry: &Entry,
    family: &Family,
    of_source: Option<&[Recorded]>,
    bundle: &mut CachedModel,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<Option<Answers>> {
    let member = match member(entry, family) {
        Ok(member) => member,
        Err(why) => {
            report.skip(STEP, why, progress);
            return Ok(None);
        }
    };
    let allowance = limits::sum(member.readiness_gap, limits::UPSTREAM_MARGIN);
    let (who, found, limit) = match of_source {
        Some(answers) => ("the source", answers.to_vec(), Limit::EachDecision(allowance)),
        None => {
            let arithmetic = if report.tolerance.is_some() { allowance } else { limits::FORMAT_1_ARITHMETIC };
            let limit =
                limits::sum(d3pack_quantise::choice(entry.recipe.weights).format_1_change, arithmetic);
            ("the bundle", ask(bundle, family, progress)?, Limit::Each(limit))
        }
    };
    let pair = |found: Recorded| AnswerPair {
        expected: member.readiness_answers.get(&found.id).cloned().unwrap_or_default(),
        found: found.probabilities,
        options: found.options,
        id: found.id,
    };
    let answers = limit.answers(found.into_iter().map(pair).collect());
    let finding = limit.failure(&answers.questions).map(|(id, message)| {
        Cause::Upstream
            .finding(id, format!("between {who}'s run and {}'s published answers, {message}", member.name))
    });
    let detail = format!("{who}'s run, {}", limit.summary(&answers.drift()));
    report.step(STEP, detail, finding.into_iter().collect(), progress);
    Ok(Some(answers))
}
