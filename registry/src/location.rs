//! `hf://owner/repo[@revision][/folder]`.

use std::fmt;

use d3pack_base::{Error, Result, files};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const SCHEME: &str = "hf://";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

/// A folder of a repository on the Hub.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubLocation {
    /// `OWNER/NAME`.
    pub repo: String,
    /// A branch, a tag or a commit.
    pub revision: String,
    /// Empty for the repository's root.
    pub folder: String,
}

impl HubLocation {
    /// None when `text` does not start with `hf://`. A `/` in the revision is written `%2F`.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let Some(rest) = text.strip_prefix(SCHEME) else { return Ok(None) };
        let refuse = |why: &str| {
            Error::input(format!("`{}` is not a place on the Hub: {why}", text.escape_debug()))
                .with_hint("write it as hf://OWNER/REPO[@REVISION][/FOLDER]")
        };
        let mut parts = rest.trim_end_matches('/').splitn(3, '/');
        let [owner, name, folder] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        let repo = format!("{owner}/{name}");
        if !files::is_contained(&repo) || owner.contains('@') {
            return Err(refuse("it needs an owner and a repository"));
        }
        let revision = percent_decode_str(revision).decode_utf8().ok().filter(|it| files::is_contained(it));
        let revision = revision.ok_or_else(|| refuse("no revision follows the `@`"))?.into_owned();
        if !folder.is_empty() && !files::is_contained(folder) {
            return Err(refuse("the folder is not a plain path inside the repository"));
        }
        Ok(Some(Self { repo, revision, folder: folder.into() }))
    }

    /// Such as `OWNER/NAME/FOLDER at REVISION`.
    pub fn in_words(&self) -> String {
        format!("{} at {}", format!("{}/{}", self.repo, self.folder).trim_end_matches('/'), self.revision)
    }

    /// The path in the repository of a file in the folder.
    pub fn path_of(&self, file: &str) -> String {
        if self.folder.is_empty() { file.into() } else { format!("{}/{file}", self.folder) }
    }
}

impl fmt::Display for HubLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}@{}", self.repo, utf8_percent_encode(&self.revision, ESCAPED))?;
        if self.folder.is_empty() { Ok(()) } else { write!(f, "/{}", self.folder) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locations_are_parsed_and_print_as_they_parse() {
        for (text, revision, folder) in [
            ("hf://a/b", "main", ""),
            ("hf://a/b/", "main", ""),
            ("hf://a/b@v1/x/y@z/", "v1", "x/y@z"),
            ("hf://a/b@refs%2Fpr%2F3/x", "refs/pr/3", "x"),
        ] {
            let location = HubLocation::parse(text).unwrap().unwrap();
            assert_eq!([&location.repo, &location.revision, &location.folder], ["a/b", revision, folder]);
            assert_eq!(HubLocation::parse(&location.to_string()), Ok(Some(location)));
        }
        assert_eq!(HubLocation::parse("dist/hf://a/b"), Ok(None));
        for text in ["hf://", "hf://a", "hf:///b", "hf://a@v/b", "hf://a/b@", "hf://a/b@%FF", "hf://a/b/../c"]
        {
            assert!(HubLocation::parse(text).is_err(), "{text}");
        }
    }
}
