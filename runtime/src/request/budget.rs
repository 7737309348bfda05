//! Adds up the text that the model would read, so that too much is refused before any is tokenised.

use d3pack_base::{Error, Fault, Result, text};

use crate::limits::MAX_TOTAL_PROMPT_BYTES;
use crate::prompt::text::Text;
use crate::request::question::Question;

/// About what upstream's own words add to a prompt.
const WORDING_BYTES: usize = 320;

#[derive(Clone, Default)]
pub(crate) struct Budget {
    pub state_bytes: usize,
    spent: usize,
}

impl Budget {
    pub fn spend_on_states(&mut self, reads: usize) -> Result<()> {
        self.spend(reads * self.state_bytes)
    }

    pub fn spend_on(&mut self, question: &Question, prompts: usize) -> Result<()> {
        self.spend(prompts * (WORDING_BYTES + question.texts().map(Text::len).sum::<usize>()))
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        if self.spent > MAX_TOTAL_PROMPT_BYTES {
            let limit = text::size(MAX_TOTAL_PROMPT_BYTES as u64);
            return Err(Error::input(format!(
                "the request's prompts come to more than the limit of {limit} of text"
            ))
            .with_hint("shorten the state, or spread the questions over several requests")
            .because(Fault::OverLimit { unit: "prompt bytes", limit: MAX_TOTAL_PROMPT_BYTES as u64 }));
        }
        Ok(())
    }
}
