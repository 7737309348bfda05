//! The probes, and what the source answers to them.

use std::collections::BTreeMap;
use std::path::Path;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Progress, Result, files, text};
use d3pack_registry::BundleConfig;
use d3pack_runtime::lab::{Lab, Trace};
use d3pack_runtime::{MediaPolicy, Request};
use serde::{Deserialize, Serialize};

use super::audit::Audited;

/// The requests, as `d3run ask` takes them.
pub const PROBES_FILE: &str = "checks/probes.jsonl";
/// See [`Reference`].
pub const REFERENCE_FILE: &str = "checks/reference.json";
/// The report of the conversion's own check.
pub const REPORT_FILE: &str = "checks/report.json";

/// Every question type, a JSON state, text that tells the two split patterns apart, an image and a video.
const BUILT_IN: &str = include_str!("../../probes.jsonl");
/// The channels of a layer's state that are kept: enough to tell where an error starts.
const SKETCH_CHANNELS: usize = 32;

/// All that is needed to hold a bundle against its source when the source is not at hand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    pub model_sha256: String,
    /// The source's, with no buckets.
    pub config: BundleConfig,
    /// Of the source's effective tokenizer.
    pub tokenizer_sha256: String,
    pub answers: Vec<Recorded>,
    pub tensors: BTreeMap<String, Audited>,
    #[serde(skip)]
    pub probes: String,
}

/// One question of one probe.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recorded {
    /// `probe/question`.
    pub id: String,
    /// Of the token ids, in decimal with commas between them.
    pub ids_sha256: String,
    /// Empty if the question was not answered.
    pub probabilities: Vec<f64>,
    /// Evenly spaced channels of the last token's state after each layer.
    pub layers: Vec<Vec<f32>>,
    #[serde(skip)]
    pub ids: Vec<u32>,
}

impl Reference {
    /// Reads the one recorded in the bundle in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let probes = String::from_utf8_lossy(&files::read(&folder.join(PROBES_FILE), 1 << 20)?).into_owned();
        Ok(Self { probes, ..files::read_json(&folder.join(REFERENCE_FILE))? })
    }

    /// Its files in a bundle.
    pub fn files(&self) -> [(&'static str, Vec<u8>); 2] {
        let json = serde_json::to_vec(self).expect("a reference has only string keys");
        [(PROBES_FILE, self.probes.clone().into_bytes()), (REFERENCE_FILE, json)]
    }
}

/// Whether a request has images or videos.
pub fn has_media(request: &serde_json::Value) -> bool {
    request.get("images").is_some() || request.get("videos").is_some()
}

/// The built-in probes that a model with or without a tower can answer.
pub fn built_in_probes(has_tower: bool) -> String {
    let applies =
        |line: &&str| has_tower || serde_json::from_str(line).is_ok_and(|request| !has_media(&request));
    BUILT_IN.split_inclusive('\n').filter(applies).collect()
}

/// Each line as a request, with the name in its `id`. Probes never name files.
pub fn requests(probes: &str) -> Result<Vec<(String, Request)>> {
    let parse = |line| {
        let request = Request::parse(line)?.with_media_policy(MediaPolicy::DataUrls);
        Ok((request.extra("id").and_then(|id| id.as_str().map(String::from)).unwrap_or_default(), request))
    };
    probes.lines().map(parse).collect::<Result<_>>().map_err(|error: Error| error.at(PROBES_FILE))
}

/// Runs the probes on `lab`.
pub fn answer(lab: &mut Lab, probes: &str, label: &str, progress: &dyn Progress) -> Result<Vec<Recorded>> {
    let (mut recorded, requests) = (Vec::new(), requests(probes)?);
    for (index, (probe, request)) in requests.iter().enumerate() {
        progress.begin(&format!("Probe {} of {} on {label}", index + 1, requests.len()), 0);
        let (tokens, (response, traces)) = (lab.model().prompter().tokens(request)?, lab.ask(request)?);
        // Each question of a probe reads one row, and a run that shares its state holds several.
        let mut sketches =
            traces.iter().flat_map(|trace| (0..trace.reads).map(move |read| sketch(trace, read)));
        for ((question, ids), (_, answer)) in tokens.questions.into_iter().zip(response.answers) {
            let layers = ids.is_ok().then(|| sketches.next()).flatten();
            let ids = ids.unwrap_or_default();
            recorded.push(Recorded {
                id: format!("{probe}/{question}"),
                ids_sha256: sha256_hex(text::join(&ids, ",").as_bytes()),
                probabilities: answer.map(|answer| answer.probabilities()).unwrap_or_default(),
                layers: layers.unwrap_or_default(),
                ids,
            });
        }
    }
    Ok(recorded)
}

fn sketch(trace: &Trace, read: usize) -> Vec<Vec<f32>> {
    let read_row = |layer: &Vec<f32>| {
        let row = &layer[layer.len() - (trace.reads - read) * trace.width..][..trace.width];
        let channels = row.iter().step_by(trace.width.div_ceil(SKETCH_CHANNELS));
        // JSON has no NaN, and such a run has no probabilities either, which is what fails it.
        channels.map(|&value| if value.is_finite() { value } else { f32::MAX }).collect()
    };
    trace.layers.iter().map(read_row).collect()
}
