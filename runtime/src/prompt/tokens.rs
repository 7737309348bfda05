//! A request's token ids, for looking at.

use d3pack_base::{Error, Result};
use serde::{Serialize, Serializer};

use crate::answer::response::ById;
use crate::limits::MAX_LISTED_TOKENS;
use crate::prompt::prepare::{Prepared, Scene};
use crate::{Prompter, QuestionError, Request};

/// Each question's token ids, with media expanded. It serialises as `{"<question id>": [ids]}`, with an
/// error object for a question that failed, and with an array of its moments' ids for a Track.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tokens {
    /// Each whole prompt by question id, in request order. For a Track, that of its first moment.
    pub questions: Vec<(String, Result<Vec<u32>, QuestionError>)>,
    /// Every prompt, as the model reads them.
    pub passes: Vec<Pass>,
}

/// A state block and the question blocks that share it. A model that shares no state has one pass for each
/// prompt, whose `state` is empty.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pass {
    /// The ids that start each of these prompts.
    pub state: Vec<u32>,
    /// The index of each prompt's question, and the rest of its ids.
    pub blocks: Vec<(usize, Vec<u32>)>,
}

impl Pass {
    /// The tokens that the model reads for it.
    #[doc(hidden)]
    pub fn tokens(&self) -> usize {
        self.state.len() + self.blocks.iter().map(|(_, ids)| ids.len()).sum::<usize>()
    }
}

impl Tokens {
    /// Whether any question failed.
    pub fn has_errors(&self) -> bool {
        self.questions.iter().any(|(_, ids)| ids.is_err())
    }
}

impl Prompter {
    /// The ids that the model would be given. Media is read, and fails the request just as in an answer.
    pub fn tokens(&self, request: &Request) -> Result<Tokens> {
        let Prepared { questions, scenes, assets, .. } =
            self.prepare(request, request.check(Some(self.config()))?, false)?;
        let lengths =
            scenes.iter().flat_map(|scene| scene.prompts.iter().map(|own| scene.state.len() + own.tokens));
        let total: usize = lengths.sum();
        if total > MAX_LISTED_TOKENS {
            let message = format!(
                "the prompts have {total} tokens in all, over the {MAX_LISTED_TOKENS} that can be listed"
            );
            return Err(Error::input(message).with_hint("list fewer questions at once"));
        }
        let mut questions: Vec<_> =
            questions.into_iter().map(|(id, question)| (id.into(), question.map(|_| Vec::new()))).collect();
        let mut passes = Vec::new();
        for Scene { state, prompts, .. } in scenes {
            let mut blocks = Vec::new();
            for prompt in prompts {
                let block = self.expand(&prompt.ids, &prompt.visuals(&assets))?;
                if let (_, Ok(first)) = &mut questions[prompt.question]
                    && first.is_empty()
                {
                    *first = [&state[..], &block].concat();
                }
                blocks.push((prompt.question, block));
            }
            if self.config().d3pack.attention_mode.shares_state() {
                passes.push(Pass { state, blocks });
            } else {
                let whole = |(question, block): (_, Vec<_>)| vec![(question, [&state[..], &block].concat())];
                passes
                    .extend(blocks.into_iter().map(|block| Pass { state: Vec::new(), blocks: whole(block) }));
            }
        }
        Ok(Tokens { questions, passes })
    }
}

/// The state block and the question block of each of one question's prompts. Only a Track has more than one.
#[derive(Clone, Default)]
struct Prompts<'a>(Vec<[&'a [u32]; 2]>);

impl Serialize for Prompts<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [only] => only.concat().serialize(serializer),
            moments => serializer.collect_seq(moments.iter().map(|halves| halves.concat())),
        }
    }
}

impl Serialize for Tokens {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut all: Vec<_> = (self.questions.iter())
            .map(|(id, ids)| (id.clone(), ids.as_ref().map(|_| Prompts::default()).map_err(Clone::clone)))
            .collect();
        for Pass { state, blocks } in &self.passes {
            for (question, block) in blocks {
                if let Some((_, Ok(prompts))) = all.get_mut(*question) {
                    prompts.0.push([state, block]);
                }
            }
        }
        ById(&all).serialize(serializer)
    }
}
