//! Which of a request's questions a model takes, decided without reading any media.

use d3pack_base::{Error, Result};
use d3pack_registry::BundleConfig;
use d3pack_registry::decision::{Decision, Placement, QuestionType};
use d3pack_registry::tuned::TunedQuestion;

use crate::limits::MAX_IMAGES;
use crate::prompt::text::Text;
use crate::request::assets::{References, Substitute};
use crate::request::budget::Budget;
use crate::request::json::Json;
use crate::request::question::{Kind, Question, type_name};
use crate::{QuestionError, QuestionErrorKind, Request, media};

/// Each question, or why it cannot run, by id in request order.
pub(crate) type Questions<'a> = Vec<(&'a str, Result<Question, QuestionError>)>;

/// A request's text as its prompts show it.
#[derive(Clone)]
pub(crate) struct Checked<'a> {
    pub state: Text,
    /// The asset of each use in the state. These follow the request's images.
    pub state_assets: Vec<usize>,
    pub questions: Questions<'a>,
    /// Whether it has assets, Box or Track, which upstream answers by rules of their own.
    pub is_composed: bool,
    /// The number of questions, as the temperature table counts them.
    pub counted: usize,
    /// With one prompt of each valid question spent.
    pub budget: Budget,
}

/// Questions that are refused, by id.
pub(crate) type Invalid<'a> = Vec<(&'a str, QuestionError)>;

pub(crate) fn failed<'a>(questions: &Questions<'a>, kinds: &[QuestionErrorKind]) -> Invalid<'a> {
    let failed = questions.iter().filter_map(|(id, question)| Some((*id, question.as_ref().err()?)));
    failed.filter(|(_, error)| kinds.contains(&error.kind())).map(|(id, error)| (id, error.clone())).collect()
}

/// What surrounds every question of a request.
struct Context<'a> {
    /// `None` stands for a model that takes everything.
    decision: Option<&'a Decision>,
    is_composed: bool,
    images: usize,
    videos: usize,
}

impl Request {
    /// The questions that every model would refuse as `invalid_question`, found without reading media.
    /// [`crate::Model::answer_if_valid`] adds those that one model does not take.
    pub fn invalid_questions(&self) -> impl Iterator<Item = (&str, QuestionError)> {
        let checked = self.check(None).into_iter();
        checked.flat_map(|checked| failed(&checked.questions, &[QuestionErrorKind::InvalidQuestion]))
    }

    /// For each question, what its probabilities are for: a choice's keys, a score's levels, or false and true.
    /// Not a stable API.
    #[doc(hidden)]
    pub fn option_names(&self) -> Result<Vec<Vec<String>>> {
        let names = |(_, question): (_, Result<Question, _>)| match question.map(|question| question.kind) {
            Ok(Kind::Noul) => vec!["false".into(), "true".into()],
            Ok(Kind::Choice { keys: names } | Kind::Score { legend: names }) => names,
            _ => Vec::new(),
        };
        Ok(self.check(None)?.questions.into_iter().map(names).collect())
    }

    /// What a tuned bundle would know each question by, or None for one that is invalid or shows an asset.
    /// Not a stable API.
    #[doc(hidden)]
    pub fn wording_hashes(&self) -> Result<Vec<Option<String>>> {
        let hash = |(_, question): (_, Result<Question, _>)| {
            question.ok().filter(|own| own.assets.is_empty()).map(|own| own.wording_sha256())
        };
        Ok(self.check(None)?.questions.into_iter().map(hash).collect())
    }

    /// With no `model`, only what every model refuses is refused.
    pub(crate) fn check(&self, model: Option<&BundleConfig>) -> Result<Checked<'_>> {
        let count = |names: &[&str]| {
            self.questions.values().filter_map(type_name).filter(|name| names.contains(name)).count()
        };
        let references = self.media.references();
        let is_composed = !references.is_empty() || count(&["box", "track"]) > 0;
        if let Some(config) = model {
            if is_composed && !config.d3pack.attention_mode.shares_state() {
                let message =
                    format!("{} takes no `assets`, and no box or track question", config.model_name);
                return Err(Error::input(message)
                    .with_hint("leave them out, or use a `prefix_bidir` model such as d3-turbo"));
            }
            media::check_counts(&self.media, config)?;
        }
        let references = References::new(&references)?;
        let after = self.media.image_count();
        let mut state_assets = Vec::new();
        let state = match &self.state {
            Json::Null => Text::wording("(empty)"),
            Json::String(text) if text.is_empty() => Text::wording("(empty)"),
            state => references.show(state, Substitute::Number { after }, &mut state_assets),
        };
        let images = after + state_assets.len();
        if images > MAX_IMAGES {
            let message = format!("with each use of an asset, the state has more than {MAX_IMAGES} images");
            return Err(
                Error::input(message).with_hint("choose references that occur only where you mean them")
            );
        }
        let context = Context {
            decision: model.map(|config| &config.d3pack.decision),
            is_composed,
            images,
            videos: self.media.video_count(),
        };
        // Spent as they are read, since an image's markers are far longer than a reference need be.
        let mut questions = Questions::new();
        let mut budget = Budget::default();
        let tuned = model.map(BundleConfig::tuned_questions).unwrap_or_default();
        for (id, value) in self.questions.iter() {
            let question = context.admit(value, &references).and_then(|own| recognised(id, own, tuned));
            question.iter().try_for_each(|question| budget.spend_on(question, 1))?;
            questions.push((id, question));
        }
        require_used(&self.media.references(), &state_assets, &questions)?;
        let counted = match is_composed {
            true => count(&["choice", "noul", "score"]),
            false => questions.iter().filter(|(_, question)| question.is_ok()).count(),
        };
        Ok(Checked { state, state_assets, questions, is_composed, counted, budget })
    }
}

/// A tuned question is known by its wording. Under a tuned one's id, any other wording is more likely a slip than meant.
fn recognised(id: &str, question: Question, tuned: &[TunedQuestion]) -> Result<Question, QuestionError> {
    if tuned.is_empty() {
        return Ok(question);
    }
    let wording = question.wording_sha256();
    if tuned.iter().any(|own| own.id == id && own.wording_sha256 != wording) {
        let message = "this bundle is tuned to other instructions or options, or another order of them, under this id; \
            ask it as `tuning` in registry.json has it, or under another id for an untuned answer";
        return Err(question.invalid(message).because("tuned_wording"));
    }
    Ok(Question { tuned: tuned.iter().position(|own| own.wording_sha256 == wording), ..question })
}

/// A picture that no text refers to would never reach the model. An invalid question may have meant any.
fn require_used(references: &[&str], in_state: &[usize], questions: &Questions) -> Result<()> {
    let mut is_used = vec![false; references.len()];
    for (_, question) in questions {
        let Ok(question) = question else { return Ok(()) };
        question.assets.iter().for_each(|&asset| is_used[asset] = true);
    }
    in_state.iter().for_each(|&asset| is_used[asset] = true);
    let Some(unused) = is_used.iter().position(|is_used| !is_used) else { return Ok(()) };
    Err(Error::input(format!(
        "nothing refers to the asset {:?}, so the model would not see it",
        references[unused]
    ))
    .with_hint(
        "write its reference in the state, the instructions or a description, not in a key; or leave it out",
    ))
}

impl Context<'_> {
    fn admit(&self, value: &Json, references: &References) -> Result<Question, QuestionError> {
        self.check_type(type_name(value).unwrap_or_default())?;
        let question = Question::parse(value, references)?;
        self.check_placements(&question)?;
        self.check_target(&question)?;
        Ok(question)
    }

    fn check_type(&self, name: &str) -> Result<(), QuestionError> {
        let invalid = |message| QuestionError::new(name.into(), QuestionErrorKind::InvalidQuestion, message);
        let lacks = |kind| self.decision.is_some_and(|decision| !decision.question_types.contains(&kind));
        Err(match name {
            "box" if lacks(QuestionType::Box) => {
                invalid("this model does not answer box questions").because("box_unsupported")
            }
            "track" if lacks(QuestionType::Track) => {
                invalid("this model does not answer track questions").because("track_unsupported")
            }
            "score" if self.is_composed => {
                invalid("a score cannot share a request with `assets`, a box or a track; ask it in another")
            }
            _ => return Ok(()),
        })
    }

    fn check_placements(&self, question: &Question) -> Result<(), QuestionError> {
        let refuses = |place: &&Placement| {
            self.decision.is_some_and(|decision| !decision.image_placements.contains(place))
        };
        let part = match question.placements.iter().find(refuses) {
            Some(Placement::Instructions) => "instructions",
            Some(Placement::Criteria) => "criteria",
            None => return Ok(()),
        };
        let message = format!("this model takes no image in `{part}`; use the asset in the state");
        Err(question.invalid(message).because("question_images_unsupported"))
    }

    /// A Box or a Track needs something to look at.
    fn check_target(&self, question: &Question) -> Result<(), QuestionError> {
        let needs_video = question.rate().is_some();
        Err(match self.videos {
            0 if needs_video => {
                question.invalid("the question needs a video in `videos`").because("video_needed")
            }
            2.. if needs_video => question
                .invalid(format!("the question needs exactly one video, not {}", self.videos))
                .because("video_target_ambiguous"),
            _ if needs_video && !question.assets.is_empty() => question
                .invalid("a question about a video's moments takes no image; use the asset in the state"),
            _ if matches!(question.kind, Kind::Box { .. }) && !self.has_media(question) => {
                question.invalid("a box question needs an image or a video")
            }
            _ => return Ok(()),
        })
    }

    fn has_media(&self, question: &Question) -> bool {
        self.images + self.videos + question.assets.len() > 0
    }
}
