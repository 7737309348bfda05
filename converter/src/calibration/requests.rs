//! The requests that a conversion is calibrated on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Result, text};
use d3pack_eval::{Cases, Questions};
use d3pack_registry::format::Calibration;

/// Raise this whenever the same requests would give other integers, or the built-in ones change.
const VERSION: u32 = 1;
/// What `--calibrate` calls the built-in requests.
pub const BUILTIN: &str = "builtin";
/// Model-written, and apart from the probes that judge the result. Never edit them; see [`VERSION`].
const BUILTIN_REQUESTS: &[u8] = include_bytes!("builtin.jsonl");

/// They have been read and hashed, and no model has seen them.
pub struct Requests {
    pub(super) cases: Cases,
    /// For the recipe.
    pub record: Calibration,
    subjects: BTreeSet<String>,
}

impl Requests {
    /// Those in the file at `path`, or the built-in ones.
    pub fn open(path: &Path, questions: Option<&Questions>) -> Result<Self> {
        let builtin = path.as_os_str() == BUILTIN;
        let cases =
            if builtin { Cases::parse(path, BUILTIN_REQUESTS, None) } else { Cases::read(path, questions) }?;
        let fingerprints = cases.check_each(|case| match case.request.has_video_file() {
            true => Err(Error::input(
                "it has a video file, which FFmpeg decodes differently from one CPU to another",
            )
            .with_hint("to calibrate on a video, give its frames as a list of images")),
            false => case.request.fingerprint(),
        })?;
        let sha256 = sha256_hex(text::join(fingerprints.iter().map(|own| &own.whole), "\n").as_bytes());
        let record = Calibration { version: VERSION, builtin, requests: fingerprints.len(), sha256 };
        Ok(Self { cases, record, subjects: fingerprints.into_iter().map(|own| own.subject).collect() })
    }

    /// Those of `record`: the built-in ones, or whichever file among `paths` has them.
    pub fn recorded(record: &Calibration, paths: &[PathBuf], questions: Option<&Questions>) -> Result<Self> {
        if record.version != VERSION {
            let message = format!(
                "the entry has calibration version {}, but this release has {VERSION}",
                record.version
            );
            return Err(Error::input(message).with_hint("reproduce it with the d3pack that converted it"));
        }
        let mut others = Vec::new();
        for path in paths.iter().map(PathBuf::as_path).chain(record.builtin.then_some(Path::new(BUILTIN))) {
            match Self::open(path, questions)? {
                found if found.record.sha256 == record.sha256 => return Ok(found),
                other => others.push(format!(", but `{}` has {}", path.display(), other.record)),
            }
        }
        Err(Error::input(format!("it was calibrated on {record}{}", others.concat()))
            .with_hint("give the same requests and images, in the same order, with `--calibrate FILE`"))
    }

    /// The warning for cases that are about the same states as these requests.
    pub fn overlap(&self, cases: &Cases) -> Option<String> {
        let subjects = cases.cases.iter().filter_map(|case| case.request.fingerprint().ok());
        let shared = subjects.filter(|own| self.subjects.contains(&own.subject)).count();
        (shared > 0).then(|| {
            format!(
                "{shared} of the {} in `{}` are also calibrated on, so the drift will look lower than it is on new requests; keep the two files apart",
                text::count(cases.cases.len(), "case"),
                cases.path.display()
            )
        })
    }
}
