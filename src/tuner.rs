//! Running a bundle on labelled cases, and fitting each of their questions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use d3pack_base::{Error, Progress, Result, text};
use d3pack_bundle::Bundle;
use d3pack_eval::metrics::{self, QuestionScores};
use d3pack_eval::{Case, Label, Record, Reply, Results, Run};
use d3pack_registry::format::{Entry, Figures, Fitted};
use d3pack_registry::tensors;
use d3pack_runtime::lab::{BaseReadout, Weights};
use d3pack_runtime::{Backend, Model, Options, Precision};
use d3pack_tuning::{Choice, Example, Examples, choose};
use serde_json::json;

/// The prompts that run through the graphs in fp16, for all the questions together and for each at least.
const CHECKED_PROMPTS: usize = 8;
const FEWEST_CHECKED: usize = 3;

pub struct Tuner<'a> {
    pub bundle: &'a Bundle,
    pub entry: &'a Entry,
    pub options: Options,
    /// They have the hidden states too, so that an interrupted run goes on.
    pub results: Results,
    pub progress: &'a dyn Progress,
}

/// What became of one question.
pub struct Outcome {
    pub fitted: Fitted,
    /// Those of its readout.
    pub rows: Vec<f32>,
    pub caveat: Option<&'static str>,
}

/// One question of one case, by their places.
type Place = (usize, usize);

struct Question {
    id: String,
    wording_sha256: String,
    places: Vec<Place>,
}

impl Tuner<'_> {
    pub fn tune(&mut self, labelled: &[Case]) -> Result<Vec<Outcome>> {
        let config = self.bundle.config();
        let cases = labelled_alone(labelled, config.d3pack.decision.prompt_layout.is_some())?;
        let questions = questions(&cases)?;
        let records = self.states(&cases, "the bundle", &self.options.clone())?;
        let readout = Weights::of_bundle(self.bundle)?.values(tensors::READOUT);
        let checked = (CHECKED_PROMPTS / questions.len()).max(FEWEST_CHECKED);
        let mut outcomes = Vec::new();
        for Question { id, wording_sha256, places } in questions {
            let places = self.answered(&id, places, &cases, &records)?;
            let label = |&(case, question): &Place| (&cases[case], &cases[case].labels[question]);
            let example = |place: &Place| Example {
                state: state(&records, *place),
                gold: label(place).1.gold.expect("only labelled questions are asked"),
                subject: &label(place).0.fingerprint.subject,
            };
            let rows = &readout[..label(&places[0]).1.options.len() * config.hidden_size];
            let base = BaseReadout { rows, temperature: config.temperature_for(1) };
            let examples = Examples::new(places.iter().map(example).collect(), base);
            self.progress.begin(&format!("Fitting {id}"), 0);
            let sample = Vec::from_iter(places.iter().copied().step_by(places.len().div_ceil(checked)));
            let choice =
                choose(&examples, (&id, &wording_sha256), || self.rounding(&id, &sample, &cases, &records))?;
            outcomes.push(outcome(id, choice, &Vec::from_iter(places.iter().map(label))));
        }
        self.progress.end();
        Ok(outcomes)
    }

    fn states(&mut self, cases: &[Case], name: &str, options: &Options) -> Result<Vec<Arc<Record>>> {
        let mut run = Run::of_bundle(cases, &mut self.results, name, self.entry, options, self.progress);
        run.identity.setting = json!([run.identity.setting, "with hidden states"]);
        run.complete(|| Model::of_bundle(self.bundle, options).map(Model::keeping_states))
    }

    /// Those that the bundle did not fail, of which there must be one.
    fn answered(
        &self,
        id: &str,
        places: Vec<Place>,
        cases: &[Case],
        records: &[Arc<Record>],
    ) -> Result<Vec<Place>> {
        let (answered, failed): (Vec<_>, Vec<_>) =
            places.into_iter().partition(|&own| !state(records, own).is_empty());
        if let Some(&(case, question)) = failed.first()
            && let Reply::Failed { error, .. } = &records[case].answers[question]
        {
            let message = format!(
                "the bundle fails {id:?} in {}, such as {}: {error}",
                text::count(failed.len(), "case"),
                cases[case].name
            );
            if answered.is_empty() {
                return Err(Error::input(message).with_hint("tune a bundle that can answer them"));
            }
            self.progress.caution(&format!("{message}; they are left out"));
        }
        Ok(answered)
    }

    /// How the states of a few prompts differ between the graphs in fp16, as a device runs them, and the native engine.
    fn rounding(
        &mut self,
        id: &str,
        sample: &[Place],
        cases: &[Case],
        records: &[Arc<Record>],
    ) -> Result<Vec<Vec<f32>>> {
        let start = Instant::now();
        let mut other = self.options.clone();
        let ran_in_fp16 = match other.backend {
            Backend::Mil => other.precision == Precision::Fp16,
            backend => backend == Backend::CoreMl,
        };
        other.backend = if ran_in_fp16 { Backend::Native } else { Backend::Mil };
        other.precision = Precision::Fp16;
        let alone = sample
            .iter()
            .map(|&(case, question)| narrowed(&cases[case], &cases[case].labels[question..=question]));
        let found =
            self.states(&alone.collect::<Result<Vec<_>>>()?, &format!("{id} on {}", other.backend), &other)?;
        let difference =
            |(index, &place): (usize, &Place)| match (state(&found, (index, 0)), state(records, place)) {
                // A graph that overflows holds no readout.
                ([], own) => vec![f32::NAN; own.len()],
                (found, own) => found.iter().zip(own).map(|(found, own)| found - own).collect(),
            };
        let prompts = text::count(sample.len(), "prompt");
        self.progress
            .status("Checked", &format!("{id} in fp16 on {prompts}, in {}", text::duration(start.elapsed())));
        Ok(sample.iter().enumerate().map(difference).collect())
    }
}

/// Empty if the question failed.
fn state(records: &[Arc<Record>], (case, question): Place) -> &[f32] {
    match &records[case].answers[question] {
        Reply::Answered { state, .. } => state,
        Reply::Failed { .. } => &[],
    }
}

/// The cases with only their labelled questions. Under a header each of those is asked by itself, as hosts will ask it.
fn labelled_alone(cases: &[Case], has_header: bool) -> Result<Vec<Case>> {
    let mut asked = Vec::new();
    for case in cases {
        let labels = Vec::from_iter(case.labels.iter().filter(|label| label.gold.is_some()).cloned());
        for own in labels.chunks(if has_header { 1 } else { usize::MAX }) {
            asked.push(if own.len() == case.labels.len() { case.clone() } else { narrowed(case, own)? });
        }
    }
    Ok(asked)
}

fn narrowed(case: &Case, labels: &[Label]) -> Result<Case> {
    let request =
        case.request.asking_only(&Vec::from_iter(labels.iter().map(|label| label.question.as_str())));
    Ok(Case { labels: labels.into(), ..Case::unlabelled(case.position, case.id.clone(), request)? })
}

/// In the order that they first appear. Each id must have one wording, and each wording one id.
fn questions(cases: &[Case]) -> Result<Vec<Question>> {
    let mut questions = Vec::<Question>::new();
    let mut by_id = BTreeMap::new();
    for (place, case) in cases.iter().enumerate() {
        for (index, (Label { question: id, .. }, wording)) in
            case.labels.iter().zip(case.request.wording_hashes()?).enumerate()
        {
            let refuse = |problem: String, hint| {
                Err(Error::input(format!("{}: {problem}", case.name)).with_hint(hint))
            };
            let Some(wording_sha256) = wording else {
                return refuse(
                    format!("{id:?} shows an asset, so no two cases ask the same"),
                    "put the picture in the state",
                );
            };
            let number = *by_id.entry(id).or_insert(questions.len());
            if number == questions.len() {
                if let Some(twin) = questions.iter().find(|own| own.wording_sha256 == wording_sha256) {
                    return refuse(
                        format!("{id:?} and {:?} read the same to the model", twin.id),
                        "give each its own instructions",
                    );
                }
                questions.push(Question { id: id.clone(), wording_sha256, places: Vec::new() });
            } else if questions[number].wording_sha256 != wording_sha256 {
                return refuse(
                    format!("{id:?} has other instructions or options than in an earlier case"),
                    "ask it in one way throughout, as `--questions` does",
                );
            }
            questions[number].places.push((place, index));
        }
    }
    Ok(questions)
}

fn outcome(id: String, choice: Choice, labels: &[(&Case, &Label)]) -> Outcome {
    let [before, after] = [choice.before, choice.after].map(|all| {
        let replies = Vec::from_iter(all.into_iter().map(Reply::of_probabilities));
        metrics::score_question(
            labels.iter().zip(&replies).map(|(&(case, label), reply)| (case, label, reply)),
        )
    });
    let figures = |scores: &QuestionScores| Figures {
        accuracy: scores.tally.accuracy,
        brier: scores.tally.brier.unwrap_or_default(),
        calibration_error: scores.calibration_error.unwrap_or_default(),
    };
    let (tuned, rows) = choice.readout.map(|own| (own.question, own.rows)).unzip();
    let mut wording = labels[0].0.request.question(&id);
    // Any other key is that one case's, and the bundle holds nothing of a case.
    if let Some(keys) = wording.as_object_mut() {
        keys.retain(|key, _| ["type", "instructions", "criteria"].contains(&key.as_str()));
    }
    let fitted = Fitted {
        wording,
        question: id,
        fit: choice.fit,
        labelled: labels.len(),
        baseline: after.tally.baseline,
        beats_baseline: after.tally.beats_baseline,
        before: figures(&before),
        after: figures(&after),
        fp16_change: choice.fp16_change,
        tuned,
    };
    Outcome { fitted, rows: rows.unwrap_or_default(), caveat: choice.caveat }
}
