//! The settings of `decision_config.json` that only a host acts on.

use serde::{Deserialize, Serialize};

/// How requests become prompts, and hidden states become answers. It is part of `coreml_config.json`'s `d3pack`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Decision {
    /// Upstream's cap on the tokens of one question, where the checkpoint sets one.
    pub max_input_tokens: Option<usize>,
    /// What a request's `long_context` lifts that cap to, where it lifts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long_context_tokens: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_layout: Option<PromptLayout>,
    /// Replaces `temperature` for choice, noul and score questions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature_by_questions: Option<TemperatureTable>,
    /// What the model answers beyond choice, noul and score.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub question_types: Vec<QuestionType>,
    /// Where in a question an asset may stand. The state always takes one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_placements: Vec<Placement>,
    /// Pairs of a box's raw and calibrated confidence, by ascending raw confidence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub box_calibration: Vec<[f64; 2]>,
}

/// A departure from the plain prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum PromptLayout {
    /// A text-only request lists all its questions before the state.
    #[serde(rename = "header-v1")]
    HeaderV1,
}

/// Temperatures by the number of questions in a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TemperatureTable {
    /// Ascending.
    pub max_questions: Vec<usize>,
    /// One for each bound, and one for any more questions.
    pub temperature: Vec<f64>,
}

/// A type of question that only some models answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum QuestionType {
    Box,
    Track,
}

/// A part of a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    Instructions,
    Criteria,
}

impl Decision {
    /// Whether a host that knows none of these settings would still give the right probabilities.
    pub fn is_plain(&self) -> bool {
        self.prompt_layout.is_none() && self.temperature_by_questions.is_none()
    }

    /// The cap on the tokens of one question, in a request with or without `long_context`.
    pub fn token_cap(&self, long_context: bool) -> Option<usize> {
        let usual = self.max_input_tokens?;
        Some(self.long_context_tokens.filter(|_| long_context).unwrap_or(usual))
    }

    /// The table's temperature for a request with this many questions, if there is a table.
    pub fn temperature_for(&self, questions: usize) -> Option<f64> {
        let table = self.temperature_by_questions.as_ref()?;
        table.temperature.get(table.max_questions.partition_point(|&bound| bound < questions)).copied()
    }
}
