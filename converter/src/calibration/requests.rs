//! The requests that a conversion is calibrated on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Result, text};
use d3pack_checkpoint::Checkpoint;
use d3pack_eval::{Case, Cases};
use d3pack_registry::format::Calibration;
use d3pack_runtime::Request;
use d3pack_runtime::lab::Lab;
use d3pack_sheets::Questions;

/// Raise this whenever the same requests would give other integers, or the built-in ones change.
const VERSION: u32 = 1;
/// What `--calibrate` calls the built-in requests.
pub const BUILTIN: &str = "builtin";
/// Model-written, and apart from the probes that judge the result. Never edit them; see [`VERSION`].
const BUILTIN_REQUESTS: &[u8] = include_bytes!("builtin.jsonl");
const NOW_REFUSED: &str = "the calibration requests cannot be read as they were";
/// One case in this many may also be calibrated on, as happens between two samples of one log.
const MOST_SHARED_CASES: usize = 10;

/// They have been read and hashed, and no model has seen them.
pub struct Requests {
    pub(super) cases: Cases,
    /// For the recipe.
    pub record: Calibration,
    subjects: BTreeSet<String>,
    /// Whether a bundle was calibrated on them already, so that it is too late to ask if they are enough.
    pub(super) are_recorded: bool,
}

impl Requests {
    /// Those in the file at `path`, or the built-in ones.
    pub fn open(path: &Path, questions: Option<&Questions>) -> Result<Self> {
        let builtin = path.as_os_str() == BUILTIN;
        let cases =
            if builtin { Cases::parse(path, BUILTIN_REQUESTS, None) } else { Cases::read(path, questions) }?;
        cases.check_each(|case| require_portable(&case.request))?;
        let fingerprints = || cases.cases.iter().map(|case| &case.fingerprint);
        let sha256 = sha256_hex(text::join(fingerprints().map(|own| &own.whole), "\n").as_bytes());
        let record = Calibration { version: VERSION, builtin, requests: cases.cases.len(), sha256 };
        let subjects = fingerprints().map(|own| own.subject.clone()).collect();
        Ok(Self { cases, record, subjects, are_recorded: false })
    }

    /// They name what the file holds and nothing reads.
    pub fn warnings(&self) -> &[String] {
        &self.cases.warnings
    }

    /// Those of `record`: the built-in ones, or whichever file among `paths` has them.
    pub fn recorded(record: &Calibration, paths: &[PathBuf], questions: Option<&Questions>) -> Result<Self> {
        let version = record.version;
        if version != VERSION {
            let message =
                format!("the entry has calibration version {version}, but this release has {VERSION}");
            return Err(Error::input(message).with_hint("reproduce it with the d3pack that converted it"));
        }
        let mut others = Vec::new();
        for path in paths.iter().map(PathBuf::as_path).chain(record.builtin.then_some(Path::new(BUILTIN))) {
            match Self::open(path, questions).map_err(|error| error.at(NOW_REFUSED))? {
                found if found.record.sha256 == record.sha256 => {
                    return Ok(Self { are_recorded: true, ..found });
                }
                other => others.push(format!(", but `{}` has {}", path.display(), other.record)),
            }
        }
        Err(Error::input(format!("it was calibrated on {record}{}", others.concat()))
            .with_hint("give the same requests and images, in the same order, with `--calibrate FILE`; if this is that very file, it would now be read differently, so convert again"))
    }

    /// What of them reaches `source` otherwise than it would through upstream's loader, if anything. The record's
    /// hash is of what was written, so it does not show which way an entry's requests were read.
    pub fn first_departure(&self, source: &Checkpoint) -> Result<Option<String>> {
        let mut lab = Lab::of_checkpoint(source, source.tokenizer()?.tokenizer)?;
        for Case { name, request, .. } in &self.cases.cases {
            if let Some(place) = request.adjusted_images()?.first() {
                return Ok(Some(format!("{name}: {place} is shown as people see it")));
            }
            if lab.spells_special_token(request) {
                return Ok(Some(format!("{name}: a special token that it spells stays text")));
            }
        }
        Ok(None)
    }

    /// Refuses cases that are largely about the same states as these requests, since they would drift too little.
    pub fn require_apart_from(&self, cases: &Cases) -> Result<()> {
        let shared =
            cases.cases.iter().filter(|case| self.subjects.contains(&case.fingerprint.subject)).count();
        if shared * MOST_SHARED_CASES <= cases.cases.len() {
            return Ok(());
        }
        Err(Error::input(format!(
            "{shared} of the {} in `{}` are also calibrated on, so the drift would look lower than it is on new requests",
            text::count(cases.cases.len(), "case"),
            cases.path.display()
        ))
        .with_hint("split the requests between `--calibrate` and `--cases`, or use `--calibrate builtin`"))
    }
}

/// A calibrated bundle must be the same bytes on any machine, which another program's pixels are not.
fn require_portable(request: &Request) -> Result<()> {
    if request.has_video_file() {
        return Err(Error::input(
            "it has a video file, which FFmpeg decodes differently from one CPU to another",
        )
        .with_hint("to calibrate on a video, give its frames as a list of images"));
    }
    match request.heif_images()?.first() {
        Some(place) => {
            Err(Error::input(format!("{place} is HEIC or AVIF, whose pixels depend on libheif's version"))
                .with_hint("to calibrate on it, save it as PNG"))
        }
        None => Ok(()),
    }
}
