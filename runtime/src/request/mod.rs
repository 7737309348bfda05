//! A request: a state, the questions about it, and the media that they share.

pub(crate) mod assets;
pub(crate) mod budget;
pub(crate) mod check;
pub(crate) mod fingerprint;
pub(crate) mod json;
pub(crate) mod keys;
pub(crate) mod question;
pub(crate) mod reader;

use std::path::PathBuf;
use std::sync::Arc;

use d3pack_base::{Error, Fault, Result, text};
use indexmap::IndexSet;

use self::check::Checked;
use self::json::{Json, Object, Parsed};
use self::keys::{KeyRules, Shown};
use crate::Cancellation;
use crate::limits::{MAX_JSON_DEPTH, MAX_REQUEST_BYTES};
use crate::media::{MediaPolicy, RgbImage, Sources};

const SHAPE_HINT: &str = r#"a request looks like {"state": "...", "questions": {"urgent": {"type": "noul", "instructions": "Is it urgent?"}}}"#;
/// Each key that is not read is looked at, so their number bounds the cost of a request.
const MOST_OTHER_KEYS: usize = 4096;
/// Of the texts inside one key's value, for the same reason.
const MOST_TEXTS_JUDGED: usize = 10_000;

/// Upstream's request object: `state`, `questions`, and optionally `images`, `videos`, `assets` and
/// `long_context`.
///
/// An image or an asset is a path or a data URL. A video is a path, a data URL, or an array of images taken two a
/// second. Media is read when the request is answered, under its [`MediaPolicy`].
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) state: Json,
    pub(crate) media: Sources,
    /// Shared, since every row of a sheet has the same.
    pub(crate) questions: Arc<Object>,
    pub(crate) long_context: bool,
    others: Object,
}

impl Request {
    /// Reads a request as Python would, so integers keep all their digits. A key that is not read is an error if it
    /// may have been meant as input, as `image` may; so is one whose repetition would drop a value. An invalid
    /// question is no error here; it fails alone later.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_as(text, Self::from_json)
    }

    /// The same, with the questions of `shared` if it has none. Not a stable API.
    #[doc(hidden)]
    pub fn parse_with(text: &str, shared: Option<&Self>) -> Result<Self> {
        Self::parse_as(text, |value| Self::from_json_with(value, shared))
    }

    /// Reads a request that only lends its questions to others, and so must have no state or media. Not a stable API.
    #[doc(hidden)]
    pub fn parse_shared(text: &str) -> Result<Self> {
        Self::parse_as(text, |mut value| {
            let Json::Object(fields) = &mut value else { return Self::from_json(value) };
            let is_given = |key: &&str| fields.get(*key).is_some_and(|value| !value.is_falsy());
            if let Some(key) = ["state", "images", "videos", "assets"].into_iter().find(is_given) {
                return Err(Error::input(format!("it has `{key}`, which no case would be given"))
                    .with_hint(format!("remove `{key}`, or put it in each case")));
            }
            // Each case brings its own, so a title or a comment here is not taken for one.
            fields.insert("state".into(), Json::String("each case's own".into()));
            Self::from_json(value)
        })
    }

    fn parse_as(text: &str, build: impl FnOnce(Json) -> Result<Self>) -> Result<Self> {
        if text.len() > MAX_REQUEST_BYTES {
            return Err(too_large());
        }
        Self::from_parsed(json::parse(text.trim_start_matches('\u{feff}'), 1), build)
    }

    pub(crate) fn from_parsed(parsed: Parsed, build: impl FnOnce(Json) -> Result<Self>) -> Result<Self> {
        let request = build(parsed.value?)?;
        parsed.repeats.refuse(|key| request.is_unused(key)).map(|()| request)
    }

    /// Like [`Self::parse`], from a value built in Rust.
    pub fn from_value(value: &serde_json::Value) -> Result<Self> {
        Self::from_json(converted(value)?)
    }

    /// The request that asks this one's questions about `case`. Not a stable API.
    #[doc(hidden)]
    pub fn about(&self, case: &serde_json::Value) -> Result<Self> {
        Self::from_json_with(converted(case)?, Some(self))
    }

    /// A case that has questions of its own keeps them.
    pub(crate) fn from_json_with(mut case: Json, shared: Option<&Self>) -> Result<Self> {
        let (Json::Object(fields), Some(shared)) = (&mut case, shared) else { return Self::from_json(case) };
        if fields.get("questions").is_some_and(|own| !own.is_falsy()) {
            return Self::from_json(case);
        }
        if shared.long_context {
            fields.entry("long_context".into()).or_insert(Json::Bool(true));
        }
        let request = Self::build(case, Some(&shared.questions))?;
        // With the same questions as every other, such a case could only have lost its text.
        if request.media.is_empty()
            && request.state != Json::Bool(false)
            && texts([&request.state]).is_empty()
        {
            return Err(
                Error::input("its `state` is empty or missing").with_hint("fill it in, or remove the case")
            );
        }
        Ok(request)
    }

    /// Whether the two have the same questions. Not a stable API.
    #[doc(hidden)]
    pub fn asks_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.questions, &other.questions) || self.questions == other.questions
    }

    /// Keeps one copy of the questions if the two have the same, in the same order. Not a stable API.
    #[doc(hidden)]
    pub fn share_questions(&mut self, other: &Self) {
        if !Arc::ptr_eq(&self.questions, &other.questions) && self.questions_text() == other.questions_text()
        {
            self.questions = other.questions.clone();
        }
    }

    /// The same request with just these of its questions. Not a stable API.
    #[doc(hidden)]
    #[must_use]
    pub fn asking_only(&self, ids: &[&str]) -> Self {
        let kept = self.questions.iter().filter(|(id, _)| ids.contains(&id.as_str()));
        let questions = match kept.clone().count() == self.questions.len() {
            true => self.questions.clone(),
            false => Arc::new(kept.map(|(id, question)| (id.clone(), question.clone())).collect()),
        };
        let mut narrowed = Self { questions, ..self.clone() };
        if let Ok(Checked { state_assets, questions, .. }) = self.check(None) {
            let kept = questions.iter().filter(|(id, _)| ids.contains(id));
            let shown = kept.flat_map(|(_, question)| question.iter().flat_map(|own| &own.assets));
            narrowed.media.keep_assets(&Vec::from_iter(shown.chain(&state_assets).copied()));
        }
        narrowed
    }

    pub(crate) fn questions_text(&self) -> String {
        Json::Object(Box::new((*self.questions).clone())).text()
    }

    pub(crate) fn from_json(value: Json) -> Result<Self> {
        Self::build(value, None)
    }

    fn build(value: Json, lent: Option<&Arc<Object>>) -> Result<Self> {
        let misshapen = |message: String| Error::input(message).with_hint(SHAPE_HINT);
        let Json::Object(mut fields) = value else {
            return Err(misshapen(format!("a request must be an object, not {}", value.sort())));
        };
        let mut take = |key: &str| fields.shift_remove(key).unwrap_or(Json::Null);
        // Upstream's clients name a model, and upstream ignores it.
        let [questions, state, images, videos, assets, long_context, _] =
            ["questions", "state", "images", "videos", "assets", "long_context", "model"].map(&mut take);
        let others = *fields;
        let own = || match questions {
            Json::Object(entries) if entries.contains_key("") => {
                Err("a question's id must not be empty".into())
            }
            Json::Object(entries) if !entries.is_empty() => Ok(Arc::from(entries)),
            Json::Object(_) | Json::Null => Err(match text::abridged_names(others.keys(), 5) {
                names if names.is_empty() => "the request has no `questions`".into(),
                names => format!("the request has no `questions`; it has {names}"),
            }),
            other => Err(format!("`questions` must be an object of questions by id, not {}", other.sort())),
        };
        let questions = lent.cloned().map_or_else(own, Ok).map_err(misshapen)?;
        refuse_meant_as_input(&others, &questions, &state, [&images, &videos, &assets])?;
        if !state.is_finite() {
            return Err(Error::input("`state` holds a number that is not finite")
                .with_hint("send null or a string in its place"));
        }
        let media = Sources::parse(images, videos, assets)?;
        let long_context = match long_context {
            Json::Null => false,
            Json::Bool(on) => on,
            other => {
                return Err(Error::input(format!("`long_context` must be a boolean, not {}", other.sort()))
                    .with_hint("send true, or leave it out"));
            }
        };
        Ok(Self { state, media, questions, long_context, others })
    }

    /// Sets where media may come from. By default paths are read from the current folder.
    #[must_use]
    pub fn with_media_policy(mut self, policy: MediaPolicy) -> Self {
        self.media.policy = policy;
        self
    }

    /// Adds a decoded image after those that the request has.
    #[must_use]
    pub fn with_image(mut self, image: RgbImage) -> Self {
        self.media.add_image(image);
        self
    }

    /// Adds a video after those that the request has: frames of one size, taken two a second.
    #[must_use]
    pub fn with_frames(mut self, frames: impl IntoIterator<Item = RgbImage>) -> Self {
        self.media.add_frames(frames);
        self
    }

    /// Adds a decoded image to `assets`, in place of any that has the same reference.
    #[must_use]
    pub fn with_asset(mut self, reference: impl Into<String>, image: RgbImage) -> Self {
        self.media.add_asset(reference.into(), image);
        self
    }

    /// Sets `long_context`, which lets a question pass the length at which the model was validated.
    #[must_use]
    pub fn with_long_context(mut self, on: bool) -> Self {
        self.long_context = on;
        self
    }

    /// Lets another thread stop it. In a [`crate::Queue`], where requests share runs, that works only until its
    /// prompts are built.
    #[must_use]
    pub fn with_cancellation(mut self, cancellation: Cancellation) -> Self {
        self.media.cancellation = cancellation;
        self
    }

    /// Says whose request it is. A model reuses an encoded picture only for the same client, so that a quick answer
    /// tells nobody what another has sent. By default all requests are client 0's.
    #[must_use]
    pub fn with_client(mut self, client: u64) -> Self {
        self.media.client = client;
        self
    }

    /// What [`Self::with_client`] set.
    pub fn client(&self) -> u64 {
        self.media.client
    }

    /// Where its images, frames and assets would be if they are files. Not a stable API.
    #[doc(hidden)]
    pub fn picture_files(&self) -> Vec<PathBuf> {
        let MediaPolicy::Files(folder) = &self.media.policy else { return Vec::new() };
        let mut paths = Vec::new();
        drop(self.clone().with_decoded_images(|name| {
            paths.push(folder.join(name));
            None
        }));
        paths
    }

    /// A question as it was written, or null if none has this id. Not a stable API.
    #[doc(hidden)]
    pub fn question(&self, id: &str) -> serde_json::Value {
        self.questions.get(id).map(Json::to_value).unwrap_or_default()
    }

    /// Whether this question is a box or a track, valid or not. Not a stable API.
    #[doc(hidden)]
    pub fn locates(&self, id: &str) -> bool {
        matches!(self.question(id)["type"].as_str(), Some("box" | "track"))
    }

    /// The questions' ids, in order.
    pub fn question_ids(&self) -> impl Iterator<Item = &str> {
        self.questions.keys().map(String::as_str)
    }

    /// The top-level keys other than upstream's, which include `model`.
    pub fn unknown_keys(&self) -> impl Iterator<Item = &str> {
        self.others.keys().map(String::as_str)
    }

    /// The keys that nothing reads, each once: those inside questions, and all of [`Self::unknown_keys`] but `id`,
    /// `gold` and labels under their questions' ids.
    pub fn unused_keys(&self) -> impl Iterator<Item = &str> {
        let in_questions = self.questions.values().flat_map(|question| match question {
            Json::Object(fields) => Some(question::keys::unread(fields).map(|(key, _)| key.as_str())),
            _ => None,
        });
        let own = self.unknown_keys().filter(|key| self.is_unused(key));
        IndexSet::<_>::from_iter(own.chain(in_questions.flatten())).into_iter()
    }

    fn is_unused(&self, key: &str) -> bool {
        let is_in_gold =
            matches!(self.others.get("gold"), Some(Json::Object(gold)) if gold.contains_key(key));
        let is_label = self.questions.contains_key(key) && !is_in_gold;
        self.others.contains_key(key) && !matches!(key, "id" | "gold") && !is_label
    }

    /// The value under one of [`Self::unknown_keys`], such as a label file's `gold`.
    pub fn extra(&self, key: &str) -> Option<serde_json::Value> {
        self.others.get(key).map(Json::to_value)
    }
}

fn converted(value: &serde_json::Value) -> Result<Json> {
    Json::from_value(value, MAX_JSON_DEPTH).ok_or_else(|| {
        Error::input(format!("the request nests deeper than the limit of {MAX_JSON_DEPTH}"))
            .with_hint("flatten the value, or send it as a string")
    })
}

fn refuse_meant_as_input(others: &Object, questions: &Object, state: &Json, media: [&Json; 3]) -> Result<()> {
    let mut unread = others.iter().filter(|(key, _)| !matches!(key.as_str(), "id" | "gold")).peekable();
    let Some((first, _)) = unread.peek() else { return Ok(()) };
    if others.len() > MOST_OTHER_KEYS {
        let count = others.len();
        let message = format!("unknown field `{first}`, one of {count}, over the limit of {MOST_OTHER_KEYS}");
        return Err(Error::input(message)
            .with_hint("remove those that are not input, or put them under one key")
            .because(Fault::OverLimit { unit: "keys", limit: MOST_OTHER_KEYS as u64 }));
    }
    let state = texts([state]);
    let media = texts(media);
    let rules = KeyRules::new((!state.is_empty()).then_some(&state[..]).as_slice(), !media.is_empty());
    let shown = Shown::new(&media);
    let unshown = |value| Vec::from_iter(texts([value]).into_iter().filter(|text| !shown.has(text)));
    let meant_as = |key: &str, value| match questions.get(key) {
        Some(question) if is_option(value, question) => None,
        Some(_) => KeyRules::media_among(&unshown(value)),
        None if is_question(value) => Some("questions"),
        None => rules.meant_as(key, &unshown(value)),
    };
    unread.find_map(|(key, value)| Some((key, meant_as(key, value)?))).map_or(Ok(()), |(key, input)| {
        Err(Error::input(format!("unknown field `{key}`, which may have been meant as `{input}`")).with_hint(
            format!("move it to `{input}`; if the model need not see it, remove it, or in a file rename it `meta_{key}`"),
        ))
    })
}

/// A misplaced brace leaves one beside `questions`.
fn is_question(value: &Json) -> bool {
    matches!(field(value, "type"), Some(Json::String(name)) if ["choice", "noul", "score"].contains(&name.as_str()))
}

fn is_option(label: &Json, question: &Json) -> bool {
    let Json::String(label) = label else { return false };
    field(question, "criteria").is_some_and(|options| field(options, label).is_some())
}

fn field<'a>(value: &'a Json, key: &str) -> Option<&'a Json> {
    let Json::Object(fields) = value else { return None };
    fields.get(key)
}

/// The keys, strings and numbers inside. Null, false and blanks hold nothing.
fn texts<'a>(values: impl IntoIterator<Item = &'a Json>) -> Vec<&'a str> {
    fn collect<'a>(value: &'a Json, texts: &mut Vec<&'a str>) {
        match value {
            _ if texts.len() >= MOST_TEXTS_JUDGED => {}
            Json::Null | Json::Bool(false) => {}
            // As pandas writes an empty cell.
            Json::Float(number) if number.is_nan() => {}
            Json::Bool(true) | Json::Float(_) => texts.push("1"),
            Json::Integer(text) | Json::String(text) => {
                texts.extend(Some(text.trim()).filter(|text| !text.is_empty()));
            }
            Json::Array(items) => items.iter().for_each(|item| collect(item, texts)),
            Json::Object(entries) => {
                for (key, item) in entries.iter().take(MOST_TEXTS_JUDGED) {
                    texts.push(key);
                    collect(item, texts);
                }
            }
        }
    }
    let mut texts = Vec::new();
    values.into_iter().for_each(|value| collect(value, &mut texts));
    texts
}

pub(crate) fn too_large() -> Error {
    Error::input(format!("the JSON text is over the limit of {}", text::size(MAX_REQUEST_BYTES as u64)))
        .with_hint("put one request on each line, and give large media as paths")
        .because(Fault::OverLimit { unit: "bytes", limit: MAX_REQUEST_BYTES as u64 })
}
