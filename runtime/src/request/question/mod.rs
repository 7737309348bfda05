//! One question of a request.

pub(crate) mod error;
pub(crate) mod keys;

use d3pack_base::hash::sha256_hex;
use d3pack_registry::bundle_config::CODES;
use d3pack_registry::decision::Placement;

use crate::limits::MAX_IMAGES;
use crate::prompt::text::Text;
use crate::request::assets::{References, Substitute};
use crate::request::json::{Json, Object};
use crate::{QuestionError, QuestionErrorKind};

const DEFAULT_INSTRUCTIONS: &str = "Choose the best matching option.";
const NOUL_SIDES: [(&str, &str); 2] = [("false", "No / false"), ("true", "Yes / true")];
const SCORE_LEVELS: std::ops::RangeInclusive<usize> = 2..=10;

/// A question's type, with what its answer needs beyond the model's output.
#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Noul,
    Choice { keys: Vec<String> },
    Score { legend: Vec<String> },
    Box { at: Option<f64> },
    Track { rate: usize },
}

/// A well-formed question, with its parts as the prompt shows them.
#[derive(Clone, Debug)]
pub(crate) struct Question {
    pub kind: Kind,
    pub instructions: Text,
    pub options: Vec<Text>,
    /// The asset of each image that stands in the text, in prompt order.
    pub assets: Vec<usize>,
    /// The parts that hold those images.
    pub placements: Vec<Placement>,
    /// Its place among the model's tuned questions, if it is one of them.
    pub tuned: Option<usize>,
}

/// The `type` of a question that may be malformed.
pub(crate) fn type_name(value: &Json) -> Option<&str> {
    let Json::Object(fields) = value else { return None };
    let Json::String(name) = fields.get("type")? else { return None };
    Some(name)
}

impl Question {
    pub fn parse(value: &Json, references: &References) -> Result<Self, QuestionError> {
        let invalid =
            |given_type, message| QuestionError::new(given_type, QuestionErrorKind::InvalidQuestion, message);
        let Json::Object(fields) = value else {
            let message = format!("a question must be an object, not {}", value.sort());
            return Err(invalid(serde_json::Value::Null, message));
        };
        let instructions = field(fields, "instructions");
        let criteria = field(fields, "criteria");
        let invalid = |message: String| invalid(field(fields, "type").to_value(), message);
        keys::check(fields).map_err(invalid)?;
        let mut assets = Vec::new();
        let shown = match instructions.is_falsy() {
            true => Text::wording(DEFAULT_INSTRUCTIONS),
            false => references.show(instructions, Substitute::Image, &mut assets),
        };
        let in_instructions = assets.len();
        let show = |value: &Json| references.show(value, Substitute::Image, &mut assets);
        let (kind, options) = match type_name(value) {
            Some("choice") => choice(criteria, show),
            Some("noul") => noul(criteria, show),
            Some("score") => score(criteria),
            Some("box") => boxed(fields).map(|kind| (kind, Vec::new())),
            Some("track") => track(fields).map(|kind| (kind, Vec::new())),
            _ => Err("`type` must be `choice`, `noul`, `score`, `box` or `track`".into()),
        }
        .map_err(invalid)?;
        if !(instructions.is_finite() && criteria.is_finite()) {
            return Err(invalid("the question holds a number that is not finite".into()));
        }
        if assets.len() > MAX_IMAGES {
            return Err(invalid(format!("the question uses assets more than {MAX_IMAGES} times")));
        }
        let counts = [
            (Placement::Instructions, in_instructions),
            (Placement::Criteria, assets.len() - in_instructions),
        ];
        let placements = counts.into_iter().filter(|(_, count)| *count > 0).map(|(place, _)| place).collect();
        Ok(Self { kind, instructions: shown, options, assets, placements, tuned: None })
    }

    /// The moments in a second of video, for a question that is asked at moments.
    pub fn rate(&self) -> Option<usize> {
        match self.kind {
            Kind::Box { at: Some(_) } => Some(1),
            Kind::Track { rate } => Some(rate),
            _ => None,
        }
    }

    /// Whether its answer is boxes, and not a distribution over options.
    pub fn locates(&self) -> bool {
        matches!(self.kind, Kind::Box { .. } | Kind::Track { .. })
    }

    /// Whether permutation averaging would run it twice.
    pub fn is_reversible(&self) -> bool {
        matches!(self.kind, Kind::Choice { .. }) && self.options.len() > 1 && self.tuned.is_none()
    }

    /// What a tuned question is known by. Bundles record it, so how it is made must not change.
    pub fn wording_sha256(&self) -> String {
        let options = Vec::from_iter(self.options.iter().map(Text::as_str));
        sha256_hex(
            serde_json::json!([self.type_name(), self.instructions.as_str(), options]).to_string().as_bytes(),
        )
    }

    /// All that the user wrote of its prompt.
    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        self.options.iter().chain([&self.instructions])
    }

    pub fn error(&self, kind: QuestionErrorKind, message: impl Into<String>) -> QuestionError {
        QuestionError::new(self.type_name().into(), kind, message)
    }

    fn type_name(&self) -> &'static str {
        match self.kind {
            Kind::Noul => "noul",
            Kind::Choice { .. } => "choice",
            Kind::Score { .. } => "score",
            Kind::Box { .. } => "box",
            Kind::Track { .. } => "track",
        }
    }

    pub fn invalid(&self, message: impl Into<String>) -> QuestionError {
        self.error(QuestionErrorKind::InvalidQuestion, message)
    }
}

fn field<'a>(fields: &'a Object, name: &str) -> &'a Json {
    fields.get(name).unwrap_or(&Json::Null)
}

/// Checks what Box and Track have in common, and gives the value of the type's one setting.
fn setting<'a>(fields: &'a Object, type_name: &str, name: &str) -> Result<&'a Json, String> {
    if fields.keys().any(|key| !["type", "instructions", name].contains(&key.as_str())) {
        return Err(format!("a {type_name} question takes no keys but `type`, `instructions` and `{name}`"));
    }
    match field(fields, "instructions") {
        Json::String(text) if !text.is_empty() => Ok(field(fields, name)),
        _ => Err(format!("a {type_name} question needs `instructions`, a string that says what to find")),
    }
}

fn boxed(fields: &Object) -> Result<Kind, String> {
    let given = setting(fields, "box", "at")?;
    match given.number() {
        None if *given == Json::Null => Ok(Kind::Box { at: None }),
        Some(at) if at.is_finite() && at >= 0.0 => Ok(Kind::Box { at: Some(at) }),
        _ => Err("`at` must be a number of seconds, from 0".into()),
    }
}

fn track(fields: &Object) -> Result<Kind, String> {
    let given = setting(fields, "track", "rate")?;
    match given.number() {
        None if *given == Json::Null => Ok(Kind::Track { rate: 1 }),
        Some(rate @ (1.0 | 2.0)) => Ok(Kind::Track { rate: rate as usize }),
        _ => Err("`rate` must be 1 or 2 moments a second".into()),
    }
}

fn choice(criteria: &Json, mut show: impl FnMut(&Json) -> Text) -> Result<(Kind, Vec<Text>), String> {
    let Json::Object(entries) = criteria else {
        return Err(format!("a choice's `criteria` must be an object of options, not {}", criteria.sort()));
    };
    if !(1..=CODES).contains(&entries.len()) {
        return Err(format!("a choice needs 1 to {CODES} options, not {}", entries.len()));
    }
    if entries.contains_key("") {
        return Err("an option's key must not be empty".into());
    }
    let options = entries.iter().map(|(key, value)| match value {
        Json::Null => Text::users(key.clone()),
        _ => Text::users(format!("{key}: ")).then(&show(value)),
    });
    Ok((Kind::Choice { keys: entries.keys().cloned().collect() }, options.collect()))
}

fn noul(criteria: &Json, mut show: impl FnMut(&Json) -> Text) -> Result<(Kind, Vec<Text>), String> {
    let described = match criteria {
        Json::Null => None,
        Json::Object(entries) if entries.keys().all(|key| key == "false" || key == "true") => Some(entries),
        _ => return Err("a noul's `criteria` must be an object with no keys but `false` and `true`".into()),
    };
    let options = NOUL_SIDES.map(|(side, usual)| {
        let given = described.and_then(|entries| entries.get(side)).filter(|value| !value.is_falsy());
        given.map_or_else(|| Text::wording(usual), &mut show)
    });
    Ok((Kind::Noul, options.into()))
}

fn score(criteria: &Json) -> Result<(Kind, Vec<Text>), String> {
    let Json::Array(levels) = criteria else {
        return Err(format!("a score's `criteria` must be an array of levels, not {}", criteria.sort()));
    };
    if !SCORE_LEVELS.contains(&levels.len()) {
        let (least, most) = SCORE_LEVELS.into_inner();
        return Err(format!("a score needs {least} to {most} levels, not {}", levels.len()));
    }
    let options: Vec<_> = levels.iter().map(Json::text).collect();
    for (index, option) in options.iter().enumerate() {
        if option.is_empty() {
            return Err(format!("level {index} is empty"));
        }
        if let Some(first) = options[..index].iter().position(|earlier| earlier == option) {
            return Err(format!("levels {first} and {index} read the same"));
        }
    }
    let legend = levels.iter().map(Json::legend).collect();
    Ok((Kind::Score { legend }, options.into_iter().map(Text::users).collect()))
}
