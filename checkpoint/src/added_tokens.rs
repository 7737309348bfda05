//! The added tokens that Transformers 5.17 ends up with. Four files can declare them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use d3pack_base::{Result, files};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::typed;
use crate::names;
use crate::tokenizer_class::Class;

const LISTED: &str = "added_tokens_decoder";
/// The second is the older name.
const EXTRA: [&str; 2] = ["extra_special_tokens", "additional_special_tokens"];
/// What Qwen's classes take for these, unless they are set.
const DEFAULT_ROLES: ([&str; 3], &str) = (["unk_token", "eos_token", "pad_token"], "<|endoftext|>");

/// As `tokenizer.json` spells it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AddedToken {
    pub id: u32,
    pub content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: bool,
    special: bool,
}

#[derive(Clone, Debug)]
pub struct AddedTokens {
    /// In the order of their ids.
    pub tokens: Vec<AddedToken>,
    /// Special tokens that are named and given no id. They are left out, since no user's text can yield one.
    pub unnumbered: BTreeSet<String>,
    /// Those of [`names::CONDITIONAL`] that made a difference.
    pub files: Vec<&'static str>,
    /// A token that is not as `tokenizer.json`, or else `tokenizer_config.json`, spells it out.
    pub overruled: Option<String>,
}

/// What the files beside `tokenizer.json` say.
struct Declarations {
    settings: Map<String, Value>,
    /// `None` where the settings have no list.
    listed: Option<Vec<AddedToken>>,
    /// From `added_tokens.json`.
    numbered: BTreeMap<String, u32>,
}

impl AddedTokens {
    /// `own` are those of `tokenizer.json`.
    pub fn read(
        own: &[AddedToken],
        class: Class,
        path: impl Fn(&str) -> PathBuf,
        has: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let settings: Map<String, Value> = files::read_json(&path(names::TOKENIZER_CONFIG))?;
        let listed = settings.get(LISTED).map(listed_tokens).transpose()?;
        let mut declared = Declarations { settings, listed, numbered: BTreeMap::new() };
        let config_alone = declared.resolve(own, class);
        let mut files = vec![names::SPECIAL_TOKENS_MAP, names::ADDED_TOKENS];
        files.retain(|file| declared.listed.is_none() && has(file));
        if files.contains(&names::SPECIAL_TOKENS_MAP) {
            declared.settings.extend(files::read_json::<Map<_, _>>(&path(names::SPECIAL_TOKENS_MAP))?);
        }
        if files.contains(&names::ADDED_TOKENS) {
            declared.numbered = files::read_json(&path(names::ADDED_TOKENS))?;
        }
        let tokens = declared.resolve(own, class);
        files.retain(|_| tokens != config_alone);
        let (mut unnumbered, extra) = declared.special_names(class);
        unnumbered.extend(extra);
        unnumbered.retain(|name| tokens.iter().all(|token| token.content != *name));
        let overruled = declared.overruled(own, &tokens);
        Ok(Self { tokens, unnumbered, files, overruled })
    }
}

/// A token that does not say whether it is `normalized` is, unless it is special.
fn listed_tokens(listed: &Value) -> Result<Vec<AddedToken>> {
    let by_id: BTreeMap<u32, Value> = typed(listed, names::TOKENIZER_CONFIG)?;
    let token = |(id, written): (u32, Value)| {
        let token: AddedToken = typed(&written, names::TOKENIZER_CONFIG)?;
        let normalized = written["normalized"].as_bool().unwrap_or(!token.special);
        Ok(AddedToken { id, normalized, ..token })
    };
    by_id.into_iter().map(token).collect()
}

impl Declarations {
    fn resolve(&self, own: &[AddedToken], class: Class) -> Vec<AddedToken> {
        let (with_role, extra) = self.special_names(class);
        let is_special = |content: &str| with_role.contains(content) || extra.contains(content);
        let numbered = self.numbered.iter().map(|(content, &id)| AddedToken {
            id,
            content: content.clone(),
            special: is_special(content),
            normalized: !is_special(content),
            ..AddedToken::default()
        });
        // Of two declarations of one id or of one text, the later counts.
        let declared: Vec<_> = match (&self.listed, class) {
            (None, _) => numbered.chain(own.iter().cloned()).collect(),
            (Some(listed), Class::Generic(_)) => [own, listed].concat(),
            (Some(listed), _) => listed.clone(),
        };
        let by_id = BTreeMap::from_iter(declared.into_iter().map(|token| (token.id, token)));
        let settle = |token: AddedToken| {
            if class == Class::Qwen2 && is_special(&token.content) {
                // This class adds each again by its text alone, which clears its other flags.
                let AddedToken { id, content, .. } = token;
                return AddedToken { id, content, special: true, ..AddedToken::default() };
            }
            let is_already_there = matches!(class, Class::Generic(_)) && own.contains(&token);
            let special = token.special || (with_role.contains(&token.content) && !is_already_there);
            AddedToken { special, ..token }
        };
        by_id.into_values().map(settle).collect()
    }

    /// The special tokens that have a role, such as `eos_token`, and those that are only listed.
    fn special_names(&self, class: Class) -> (BTreeSet<String>, BTreeSet<String>) {
        let content = |token: &Value| token.as_str().or(token["content"].as_str()).map(String::from);
        let roles = self.settings.iter().filter(|(key, _)| key.ends_with("_token"));
        let mut with_role: BTreeSet<_> = roles.filter_map(|(_, token)| content(token)).collect();
        let (roles, default) = DEFAULT_ROLES;
        if !matches!(class, Class::Generic(_)) && roles.iter().any(|role| !self.settings.contains_key(*role))
        {
            with_role.insert(default.into());
        }
        let mut extra = BTreeSet::new();
        match EXTRA.iter().find_map(|key| self.settings.get(*key)) {
            Some(Value::Array(tokens)) => extra.extend(tokens.iter().filter_map(content)),
            Some(Value::Object(by_role)) => with_role.extend(by_role.values().filter_map(content)),
            _ => {}
        }
        (with_role, extra)
    }

    fn overruled(&self, own: &[AddedToken], tokens: &[AddedToken]) -> Option<String> {
        let written = |token: &AddedToken| {
            let listed = || {
                let fields = self.settings.get(LISTED)?.get(token.id.to_string())?;
                Some(AddedToken { id: token.id, ..AddedToken::deserialize(fields).ok()? })
            };
            own.iter().find(|own| own.content == token.content).cloned().or_else(listed)
        };
        let dropped = own.iter().find(|token| !tokens.contains(token));
        let changed = || tokens.iter().find(|token| written(token).as_ref() != Some(token));
        dropped.or_else(changed).map(|token| token.content.clone())
    }
}
