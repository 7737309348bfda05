//! Where the user says that the parts of a case are.

use d3pack_base::text::{self, folded};
use d3pack_base::{Error, Result};
use serde::Serialize;

pub const STATE: &str = "state";
pub const ID: &str = "id";
/// Each heading or role, and the request's key for it.
pub const MEDIA: [(&str, &str); 4] =
    [("image", "images"), ("images", "images"), ("video", "videos"), ("videos", "videos")];

/// By default a workbook has one tab of cases, and each column is headed with its role.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Layout {
    pub tab: Option<String>,
    /// Each is one heading, or several with commas between them.
    pub state: Vec<String>,
    /// A role, and its column's heading.
    pub roles: Vec<(String, String)>,
}

impl Layout {
    pub(crate) fn check_roles(&self, questions: &[&str]) -> Result<()> {
        for (index, (role, _)) in self.roles.iter().enumerate() {
            let is_question = questions.contains(&role.as_str());
            let is_media = !is_question && MEDIA.iter().any(|(own, _)| own == role);
            if !(is_question || is_media || role == ID) {
                let roles = text::abridged_names([ID, "image", "video"].iter().chain(questions), 30);
                return Err(Error::input(format!("`--column` gives the role `{role}`, which is not one"))
                    .with_hint(format!("choose among {roles}; `--state` names the columns of text")));
            }
            if !is_media && self.roles[..index].iter().any(|(earlier, _)| earlier == role) {
                return Err(Error::input(format!("`--column` gives the role `{role}` twice"))
                    .with_hint("keep one of them"));
            }
        }
        Ok(())
    }

    pub(crate) fn names_columns(&self) -> bool {
        !(self.state.is_empty() && self.roles.is_empty())
    }

    /// The names of the state's columns. A heading may itself hold a comma.
    pub(crate) fn state_among(&self, headings: &[&str]) -> Vec<&str> {
        let is_heading = |name: &str| headings.iter().any(|own| own.to_lowercase() == name.to_lowercase());
        let split = |given| match is_heading(given) {
            true => vec![given],
            false => given.split(',').map(str::trim).collect(),
        };
        self.state.iter().map(|given| given.trim()).flat_map(split).collect()
    }

    pub(crate) fn headings_for<'a>(&'a self, role: &'a str) -> impl Iterator<Item = &'a str> {
        self.roles.iter().filter(move |(own, _)| own == role).map(|(_, heading)| heading.trim())
    }
}

/// Whether `heading` is `name` in some letter case and spacing.
pub fn is_spelt(heading: &str, name: &str) -> bool {
    !heading.is_empty()
        && (heading == name
            || Some(folded(heading)).is_some_and(|own| !own.is_empty() && own == folded(name)))
}

pub fn no_such_column(name: &str, headings: &[&str]) -> Error {
    let shown = headings.iter().filter(|heading| !heading.is_empty());
    let shown = text::abridged_names(shown.map(|heading| &heading[..heading.floor_char_boundary(60)]), 50);
    Error::input(format!("it has no `{name}` column; its headings are {shown}"))
        .with_hint("name the columns that the model should read with `--state`, and any others with `--column ROLE=HEADING`")
}
