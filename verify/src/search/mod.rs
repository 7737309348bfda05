//! `--keep-fp16 auto`: finding few projections whose fp16 storage brings drift within the tolerance.
//!
//! 1. Each projection is tried in fp16 alone, on a few prompts, and all are put in order of gain for their bytes.
//! 2. Rounding errors can cancel, so that order only proposes. How many of it to keep is measured, on the
//!    questions set aside for tuning.
//! 3. The choice must then hold on the other questions, and on all that the check will ask. If not, it grows.
//!
//! Each step runs the model a bounded number of times.

mod ranking;

use std::collections::BTreeSet;

use d3pack_base::{Progress, Result, text};
use d3pack_bundle::Bundle;
use d3pack_eval::{Case, Drift, Side};
use d3pack_registry::format::{CheckLevel, Recipe};
use d3pack_runtime::lab::Lab;

use self::ranking::Ranking;
use crate::options::Options;
use crate::parity::asking::{self, CachedModel, Original, Set};
use crate::parity::gate::flips_too_often;
use crate::parity::probes;
use crate::report::Questions;

/// The questions that the search may tune on: enough to know the mean to about a tenth.
const TUNING_QUESTIONS: usize = 36;
const TUNING_RUNS: usize = 3;
/// Two keep the longest search of d3-lite's shape near ten default conversions. A small model can afford more.
const CONFIRMING_RUNS: usize = 2;
const CONFIRMING_RUNS_IF_SMALL: usize = 4;
/// The drift to aim for, as a share of the limit. Other questions differ from those that it was tuned on.
const AIM: f64 = 0.8;
/// A measured share in this range is near enough to that.
const NEAR_AIM: std::ops::RangeInclusive<f64> = 0.7..=0.88;
/// The share that confirms a choice. A merged adapter rounds a little differently once it is written.
const CONFIRMED: f64 = 0.98;

/// What the search found.
pub struct Choice {
    /// The projections to keep in fp16, beyond any that the recipe keeps already.
    pub projections: BTreeSet<String>,
    /// How many that is, and how it did on questions that played no part in choosing them.
    pub summary: String,
}

/// Searches among the quantised projections of `bundle`, which has this `recipe`, for the check that `options` describe.
pub fn search(
    bundle: &Bundle,
    recipe: &Recipe,
    original: &mut Original,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Choice> {
    let config = bundle.config();
    original.was_searched = true;
    let tolerance = options.tolerance_for(recipe);
    let built_in = |level| probes::parse(&probes::built_in(level, config.vision.is_some()));
    let all_probes = built_in(CheckLevel::Full)?;
    let checked_probes = built_in(options.level)?;
    let probes = |probes| Exam { set: Set::probes(probes), limit: tolerance.mean_for(Questions::Probes) };
    let cases = options.cases.as_ref().map(|cases| original.sort(cases, config)).transpose()?;
    let pool = cases.map_or(probes(&all_probes), |cases| Exam { set: cases.fitting, limit: tolerance.mean });
    let (tuning, unseen) = match pool.split() {
        (_, unseen) if unseen.set.cases.is_empty() => {
            (Exam { limit: pool.limit, ..probes(&all_probes).split().0 }, pool.clone())
        }
        halves => halves,
    };
    let mut search = Search {
        bundle: CachedModel::new(Lab::of_bundle(bundle)?, Side::Bundle),
        ranking: Ranking::of_quantised(bundle, original.checkpoint)?,
        kept: 0,
        original,
        progress,
    };

    let mut confirming = vec![unseen, probes(&checked_probes)];
    confirming.extend(options.cases.is_some().then_some(pool));
    let attempts = if search.ranking.is_small() { CONFIRMING_RUNS_IF_SMALL } else { CONFIRMING_RUNS };
    let mut kept = search.tune(&tuning)?;
    for attempt in 1..=attempts {
        let mut worst = search.measure(kept, &confirming[0], "confirming")?;
        for exam in &confirming[1..] {
            if worst <= CONFIRMED {
                worst = worst.max(exam.share_of_limit(&search.drift(exam)?));
            }
        }
        if worst <= CONFIRMED {
            let again = if attempt > 1 { format!(", at attempt {attempt}") } else { String::new() };
            let summary = format!(
                "{}; not tuned on: {}{again}",
                search.ranking.describe(kept),
                search.drift(&confirming[0])?
            );
            return Ok(Choice { projections: search.ranking.first(kept), summary });
        }
        if kept == search.ranking.len() {
            break;
        }
        search.rank(&tuning)?;
        // The fewer attempts are left, the lower the next one aims.
        kept = search.ranking.enough(kept, (AIM - 0.15 + 0.08 * (attempts - attempt) as f64) / worst);
    }
    let all = search.ranking.len();
    let summary = format!("{}, as no smaller choice was confirmed", search.ranking.describe(all));
    Ok(Choice { projections: search.ranking.first(all), summary })
}

/// Questions, and the mean change that they must stay within.
#[derive(Clone)]
struct Exam<'a> {
    set: Set<'a>,
    limit: f64,
}

impl Exam<'_> {
    /// Evenly spread cases to tune on, at most half of them, and the others.
    fn split(&self) -> (Self, Self) {
        let questions: usize = self.set.cases.iter().map(|case| case.request.question_ids().count()).sum();
        let stride = questions.div_ceil(TUNING_QUESTIONS).max(2);
        let part = |is_tuning: bool| {
            let own =
                self.set.cases.iter().enumerate().filter(|(index, _)| (index % stride == 0) == is_tuning);
            let cases: Vec<&Case> = own.map(|(_, case)| *case).collect();
            Self { set: Set { cases, ..self.set }, ..*self }
        };
        (part(true), part(false))
    }

    /// Over 1 if `drift` would fail.
    fn share_of_limit(&self, drift: &Drift) -> f64 {
        (drift.mean.0 / self.limit).max(if flips_too_often(drift) { 1.25 } else { 0.0 })
    }
}

struct Search<'a, 'b> {
    original: &'a mut Original<'b>,
    bundle: CachedModel,
    ranking: Ranking,
    /// How many of the ranking `bundle` has in fp16.
    kept: usize,
    progress: &'a dyn Progress,
}

impl Search<'_, '_> {
    /// The fewest projections that came near the aim, or the next guess if none did.
    fn tune(&mut self, tuning: &Exam) -> Result<usize> {
        let mut share = self.measure(0, tuning, "tuning")?;
        if share <= CONFIRMED {
            return Ok(0);
        }
        self.rank(tuning)?;
        let mut kept = 0;
        let mut too_few = 0;
        let mut enough = None;
        for _ in 0..TUNING_RUNS {
            let most = enough.map_or(self.ranking.len(), |enough| enough - 1);
            if too_few >= most {
                break;
            }
            kept = self.ranking.enough(kept, AIM / share).clamp(too_few + 1, most);
            share = self.measure(kept, tuning, "tuning")?;
            match share {
                _ if NEAR_AIM.contains(&share) => return Ok(kept),
                _ if share < AIM => enough = Some(kept),
                _ => too_few = kept,
            }
        }
        Ok(enough.unwrap_or_else(|| self.ranking.enough(kept, AIM / share)))
    }

    fn rank(&mut self, tuning: &Exam) -> Result<()> {
        self.ranking.sort(&mut self.bundle.lab, self.original.checkpoint, &tuning.set, self.progress)
    }

    /// The share of its limit that `exam` drifts by with this many projections kept.
    fn measure(&mut self, kept: usize, exam: &Exam, purpose: &str) -> Result<f64> {
        if std::mem::replace(&mut self.kept, kept) != kept {
            self.bundle.lab.keep_fp16(self.original.checkpoint, self.ranking.first(kept))?;
            self.bundle.forget();
        }
        let drift = self.drift(exam)?;
        let what = self.ranking.describe(kept);
        let questions = text::count(drift.questions, "question");
        self.progress.end();
        self.progress
            .status("Tried", &format!("{what}: mean change {} on {questions} ({purpose})", drift.mean));
        Ok(exam.share_of_limit(&drift))
    }

    fn drift(&mut self, exam: &Exam) -> Result<Drift> {
        let expected = self.original.model()?.answer(&exam.set, self.progress)?;
        Ok(Drift::of(&asking::pairs(&expected, &self.bundle.answer(&exam.set, self.progress)?)))
    }
}
