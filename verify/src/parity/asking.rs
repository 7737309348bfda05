//! Putting the same questions to the source and to the bundle.

use std::collections::{HashMap, HashSet};

use d3pack_base::checked::Snapshot;
use d3pack_base::hash::sha256_hex;
use d3pack_base::{Progress, Result, text};
use d3pack_checkpoint::Checkpoint;
use d3pack_eval::{AnswerPair, Case, Identity, Reply, Results, Run, Side};
use d3pack_registry::BundleConfig;
use d3pack_runtime::QuestionError;
use d3pack_runtime::lab::{Lab, Products, Sketch};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// One model's answer to one question.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recorded {
    /// `case/question`.
    pub id: String,
    /// Of the token ids, in decimal with commas between them.
    pub ids_sha256: String,
    /// Empty if the question was not answered.
    pub probabilities: Vec<f64>,
    /// Of a probe's last token.
    pub layers: Sketch,
    #[serde(skip)]
    pub ids: Vec<u32>,
    #[serde(default)]
    pub options: Vec<String>,
}

/// Requests of one kind.
#[derive(Clone)]
pub struct Set<'a> {
    pub cases: Vec<&'a Case>,
    /// For the user's cases, the bundle: what it has no room for is left out. Probes run whatever their size.
    pub bundle: Option<&'a BundleConfig>,
}

impl<'a> Set<'a> {
    pub fn probes(probes: &'a [Case]) -> Self {
        Self { cases: probes.iter().collect(), bundle: None }
    }
}

/// A model that works out its answers to each case once.
pub struct CachedModel {
    pub lab: Lab,
    side: Side,
    /// The hashes of its files, where its results outlast the process.
    files: Value,
    results: Results,
    /// The keys of the results that were wanted, and how many of them had to be worked out.
    wanted: HashSet<String>,
    asked: usize,
}

impl CachedModel {
    pub fn new(lab: Lab, side: Side) -> Self {
        Self { lab, side, files: Value::Null, results: Results::default(), wanted: HashSet::new(), asked: 0 }
    }

    /// For when its weights have changed.
    pub fn forget(&mut self) {
        self.results = Results::default();
    }

    /// The answer to each question in fp32, in order. The memory of the weights is then given back.
    pub fn answer(&mut self, set: &Set, progress: &dyn Progress) -> Result<Vec<Recorded>> {
        self.answer_in(Products::Fp32, set, progress)
    }

    pub fn answer_in(
        &mut self,
        products: Products,
        set: &Set,
        progress: &dyn Progress,
    ) -> Result<Vec<Recorded>> {
        self.lab.keep_to(set.bundle);
        self.lab.expect_probes(set.bundle.is_none());
        self.lab.set_products(products);
        let answers = self.ask(products, set, progress);
        self.lab.keep_to(None);
        self.lab.expect_probes(false);
        self.lab.set_products(Products::Fp32);
        self.lab.release();
        answers
    }

    fn ask(&mut self, products: Products, set: &Set, progress: &dyn Progress) -> Result<Vec<Recorded>> {
        let are_probes = set.bundle.is_none();
        let prompts =
            set.cases.iter().map(|case| Ok(self.lab.model().prompter().tokens(&case.request)?.questions));
        let prompts = prompts.collect::<Result<Vec<_>>>()?;
        let mut records = vec![Vec::new(); set.cases.len()];
        for is_whole in [true, false] {
            let is_among = |index: &usize| prompts[*index].iter().all(|(_, ids)| ids.is_ok()) == is_whole;
            let indices = Vec::from_iter((0..set.cases.len()).filter(is_among));
            // A case that fits the bundle whole gets the answers that it gets anywhere, as under `eval`.
            let setting = match set.bundle {
                None => json!("probes"),
                Some(_) if is_whole => Value::Null,
                Some(bundle) => json!([bundle.text_buckets, bundle.vision_buckets]),
            };
            let mut run = Run {
                cases: indices.iter().map(|&index| set.cases[index]).collect(),
                results: &mut self.results,
                side: self.side,
                name: &format!("the {}", self.side),
                identity: Identity { model: self.files.clone(), products, setting },
                packs: true,
                is_strict: true,
                progress,
            };
            self.wanted.extend(run.cases.iter().map(|case| run.key(case)));
            self.asked += run.missing().len();
            let (model, new_sketches) = self.lab.watched_model();
            // Each question of a probe reads one row, which a box does not.
            run.ask(model, || Some(new_sketches()).filter(|_| are_probes).unwrap_or_default())?;
            indices
                .into_iter()
                .zip(run.records())
                .for_each(|(index, record)| records[index].clone_from(&record.answers));
        }
        let cases = set.cases.iter().zip(prompts).zip(records);
        let answers = cases.map(|((case, prompts), replies)| recorded(case, prompts, replies, are_probes));
        Ok(answers.collect::<Result<Vec<_>>>()?.concat())
    }
}

/// The checkpoint that a bundle is compared with.
pub struct Original<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    /// With the hash of its effective tokenizer. Building that takes a second, so it waits until it is needed.
    opened: Option<(CachedModel, String)>,
    /// Whether a search has asked it the probes in fp32, so that a check need not ask them in 16 bits too.
    pub(crate) was_searched: bool,
}

impl<'a> Original<'a> {
    /// It is asked afresh.
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, opened: None, was_searched: false }
    }

    /// Keeps its answers in d3pack's cache from now on, and takes any that are there.
    pub fn remember(&mut self, hashes: Value, files: Snapshot) -> Result<()> {
        let model = self.model()?;
        model.results = Results::in_cache(&hashes, files, false);
        model.files = hashes;
        Ok(())
    }

    /// How many of its answers to requests came from the cache, and how many were wanted.
    pub fn reuse(&self) -> (usize, usize) {
        let count = |(model, _): &(CachedModel, _)| (model.wanted.len() - model.asked, model.wanted.len());
        self.opened.as_ref().map(count).unwrap_or_default()
    }

    fn open(&mut self) -> Result<&mut (CachedModel, String)> {
        let opened = match self.opened.take() {
            Some(opened) => opened,
            None => {
                let tokenizer = self.checkpoint.tokenizer()?;
                let lab = Lab::of_checkpoint(self.checkpoint, tokenizer.tokenizer)?;
                (CachedModel::new(lab, Side::Source), sha256_hex(&tokenizer.json))
            }
        };
        Ok(self.opened.insert(opened))
    }

    pub(crate) fn model(&mut self) -> Result<&mut CachedModel> {
        Ok(&mut self.open()?.0)
    }

    pub(crate) fn tokenizer_sha256(&mut self) -> Result<String> {
        Ok(self.open()?.1.clone())
    }
}

/// Each expected answer beside the one found for the same question.
pub fn pairs(expected: &[Recorded], found: &[Recorded]) -> Vec<AnswerPair> {
    let found: HashMap<_, _> = found.iter().map(|found| (&found.id, found)).collect();
    let pair = |expected: &Recorded| {
        let found = found.get(&expected.id);
        AnswerPair {
            id: expected.id.clone(),
            options: found.filter(|found| !found.options.is_empty()).unwrap_or(&expected).options.clone(),
            expected: expected.probabilities.clone(),
            found: found.map(|found| found.probabilities.clone()).unwrap_or_default(),
        }
    };
    expected.iter().map(pair).collect()
}

/// Of the user's cases, a question that has no room or no options is left out.
fn recorded(
    case: &Case,
    questions: Vec<(String, Result<Vec<u32>, QuestionError>)>,
    replies: Vec<Reply>,
    is_probe: bool,
) -> Result<Vec<Recorded>> {
    let mut recorded = Vec::new();
    for (((question, ids), options), reply) in
        questions.into_iter().zip(case.request.option_names()?).zip(replies)
    {
        if !is_probe && (ids.is_err() || options.is_empty()) {
            continue;
        }
        let ids = ids.unwrap_or_default();
        let (probabilities, layers) = match reply {
            Reply::Answered { probabilities, layers, .. } => (probabilities, layers),
            Reply::Failed { .. } => Default::default(),
        };
        let ids_sha256 = sha256_hex(text::join(&ids, ",").as_bytes());
        recorded.push(Recorded {
            id: format!("{}/{question}", case.name),
            ids_sha256,
            probabilities,
            layers,
            ids,
            options,
        });
    }
    Ok(recorded)
}
