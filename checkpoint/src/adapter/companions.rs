//! The tokenizer and configs that a trainer saves beside an adapter. A bundle has its source's, so they must agree.

use std::collections::BTreeMap;

use d3pack_base::{Error, Result, files};
use serde_json::Value;

use super::Adapter;
use super::settings::MERGE_YOURSELF;
use crate::names::{ADDED_TOKENS, DECISION_CONFIG, SPECIAL_TOKENS_MAP, is_there};
use crate::tokenizer::TokenizerSettings;
use crate::{EffectiveTokenizer, Outline, assumptions, names};

impl Adapter {
    /// Refuses an adapter that was saved with another tokenizer, chat template or decision settings than `base`'s.
    pub fn check_companions(&self, base: &Outline) -> Result<()> {
        let brings = |file: &str| is_there(&self.folder, file);
        let differs = |what: String| {
            Error::input(format!("the adapter `{}` brings {what}", self.folder.display()))
                .with_hint(format!("{MERGE_YOURSELF} with those files in its folder; or remove them, if training did not use them"))
        };
        if brings(DECISION_CONFIG) {
            let own: Value = files::read_json(&self.folder.join(DECISION_CONFIG))?;
            if own != base.description.decision {
                return Err(differs(format!("a `{DECISION_CONFIG}` that is not its base's")));
            }
        }
        assumptions::check_templates(&self.folder, brings)
            .map_err(|error| error.at(format!("the adapter `{}`", self.folder.display())))?;
        let brought: Vec<_> = [names::TOKENIZER, names::TOKENIZER_CONFIG, ADDED_TOKENS, SPECIAL_TOKENS_MAP]
            .into_iter()
            .filter(|file| brings(file))
            .collect();
        if brought.is_empty() {
            return Ok(());
        }
        // Saving a tokenizer again changes its files, so what they build is compared.
        let path = |file: &str| if brought.contains(&file) { &self.folder } else { &base.folder }.join(file);
        let has = |file: &str| brings(file) || base.small_files.iter().any(|read| read == file);
        let own = TokenizerSettings::read(path, has)
            .and_then(|settings| EffectiveTokenizer::build(&settings, &base.description));
        let own = own.map_err(|error| differs(format!("a tokenizer that cannot be used: {error}")))?;
        let theirs = base.tokenizer()?;
        let mut listed = BTreeMap::<String, u32>::new();
        if brings(ADDED_TOKENS) {
            listed = files::read_json(&path(ADDED_TOKENS))?;
        }
        if own.reads_like(&theirs)
            && listed.iter().all(|(token, id)| theirs.tokenizer.token_to_id(token) == Some(*id))
        {
            return Ok(());
        }
        Err(differs(format!("another tokenizer than its base's, in `{}`", brought.join("` and `"))))
    }
}
