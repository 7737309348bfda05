//! Answers, and their form as upstream's response object.

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use crate::{Edges, QuestionError};

/// The answers to one request. It serialises as upstream's `{"model", "answers", "usage"}`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Response {
    /// The model's name.
    pub model: String,
    /// By question id, in request order.
    pub answers: Vec<(String, Result<Answer, QuestionError>)>,
    /// The total length of the prompts that ran, media included. A state that they share counts once.
    pub input_tokens: usize,
    /// For a person to read: the request's keys that were not read. They are not serialised.
    pub warnings: Vec<String>,
    /// From a tuned bundle: for each of `answers`, whether its question is one that was tuned. It is serialised in
    /// each answer, as `tuned`.
    pub tuned: Option<Vec<bool>>,
    /// For each of `answers`, its final hidden state, if those are kept. Not a stable API.
    #[doc(hidden)]
    pub states: Vec<Vec<f32>>,
}

impl Response {
    /// The outcome of the question with this id.
    pub fn get(&self, id: &str) -> Option<Result<&Answer, &QuestionError>> {
        self.answers.iter().find(|(known, _)| known == id).map(|(_, answer)| answer.as_ref())
    }

    /// Whether any question failed.
    pub fn has_errors(&self) -> bool {
        self.answers.iter().any(|(_, answer)| answer.is_err())
    }
}

/// The answer to one question.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Answer {
    /// Yes or no.
    Noul {
        /// The probability of yes.
        probability: f64,
    },
    /// One of several named options.
    Choice {
        /// The likeliest key; the first on a tie.
        choice: String,
        /// The options' keys, in request order.
        keys: Vec<String>,
        /// One for each key.
        probabilities: Vec<f64>,
        /// From 0 to 1; see [`crate::Confidence`].
        confidence: f64,
    },
    /// A place on a scale of levels.
    Score {
        /// The expected level, counting from 0.
        score: f64,
        /// The levels as text, in request order.
        legend: Vec<String>,
        /// One for each level.
        probabilities: Vec<f64>,
        /// From 0 to 1; see [`crate::Confidence`].
        confidence: f64,
    },
    /// Where one thing is. There is a box even when the thing is absent.
    Box {
        /// The box.
        edges: Edges,
        /// From 0 to 1: how closely the model's guesses gather at the box, after its calibration.
        confidence: f64,
        /// The moment of the video that was read, in seconds, for a question with `at`.
        time: Option<f64>,
    },
    /// Where one thing is throughout a video.
    Track {
        /// In time order.
        moments: Vec<Moment>,
    },
}

/// One moment of a [`Answer::Track`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Moment {
    /// In seconds, to three decimals.
    pub time: f64,
    /// The box, which is there even when the thing is not visible.
    #[serde(rename = "box")]
    pub edges: Edges,
    /// As that of [`Answer::Box`].
    pub confidence: f64,
    /// The probability that the thing can be seen.
    pub visible: f64,
}

impl Answer {
    /// The probability of each option in order; for a noul, of false and then of true. Box and Track have none.
    pub fn probabilities(&self) -> Vec<f64> {
        match self {
            Self::Noul { probability } => vec![1.0 - probability, *probability],
            Self::Choice { probabilities, .. } | Self::Score { probabilities, .. } => probabilities.clone(),
            Self::Box { .. } | Self::Track { .. } => Vec::new(),
        }
    }
}

impl Serialize for Response {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let usage = [("input_tokens", self.input_tokens), ("output_tokens", 0)];
        let mut object = serializer.serialize_map(Some(3))?;
        object.serialize_entry("model", &self.model)?;
        let marked = self.answers.iter().enumerate().map(|(index, (id, outcome))| {
            let tuned = self.tuned.as_ref().and_then(|all| all.get(index).copied());
            (id.clone(), outcome.as_ref().map(|answer| Marked { answer, tuned }).map_err(Clone::clone))
        });
        object.serialize_entry("answers", &ById(&Vec::from_iter(marked)))?;
        object.serialize_entry("usage", &Entries(usage.into_iter()))?;
        object.end()
    }
}

#[derive(Serialize)]
struct Marked<'a> {
    #[serde(flatten)]
    answer: &'a Answer,
    #[serde(skip_serializing_if = "Option::is_none")]
    tuned: Option<bool>,
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        match self {
            Self::Noul { probability } => {
                object.serialize_entry("type", "noul")?;
                object.serialize_entry("noul", probability)?;
            }
            Self::Choice { choice, keys, probabilities, confidence } => {
                object.serialize_entry("type", "choice")?;
                object.serialize_entry("choice", choice)?;
                object.serialize_entry("probabilities", &Entries(keys.iter().zip(probabilities)))?;
                object.serialize_entry("confidence", confidence)?;
            }
            Self::Score { score, legend, probabilities, confidence } => {
                let levels = (0..legend.len()).map(|level| level.to_string());
                object.serialize_entry("type", "score")?;
                object.serialize_entry("score", score)?;
                object.serialize_entry("probabilities", &Entries(levels.clone().zip(probabilities)))?;
                object.serialize_entry("confidence", confidence)?;
                object.serialize_entry("legend", &Entries(levels.zip(legend)))?;
            }
            Self::Box { edges, confidence, time } => {
                object.serialize_entry("type", "box")?;
                object.serialize_entry("box", edges)?;
                object.serialize_entry("confidence", confidence)?;
                time.iter().try_for_each(|time| object.serialize_entry("time", time))?;
            }
            Self::Track { moments } => {
                object.serialize_entry("type", "track")?;
                object.serialize_entry("track", moments)?;
            }
        }
        object.end()
    }
}

/// An object with these entries, in order.
struct Entries<I>(I);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)> + Clone> Serialize for Entries<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

/// An object with each question's value or error under its id.
pub(crate) struct ById<'a, T>(pub &'a [(String, Result<T, QuestionError>)]);

impl<T: Serialize> Serialize for ById<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(Some(self.0.len()))?;
        for (id, outcome) in self.0 {
            match outcome {
                Ok(value) => object.serialize_entry(id, value)?,
                Err(error) => object.serialize_entry(id, error)?,
            }
        }
        object.end()
    }
}
