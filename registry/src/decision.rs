//! The settings of `decision_config.json` that only a host acts on.

use d3pack_base::Result;
use serde::{Deserialize, Serialize};

/// How requests become prompts, and hidden states become answers. It is part of `coreml_config.json`'s `d3pack`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Decision {
    /// Upstream's cap on the tokens of one question, where the checkpoint sets one.
    pub max_input_tokens: Option<usize>,
}

impl Decision {
    /// Whether a host that knows none of these settings would still give the right probabilities.
    pub fn is_plain(&self) -> bool {
        true
    }

    pub(crate) fn validate(&self) -> Result<()> {
        Ok(())
    }
}
