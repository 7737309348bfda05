//! Whether a bundle may be published for anyone to see. What cannot be shown to be public is the user's own.

use d3pack_base::ErrorKind;
use d3pack_checkpoint::names;
use d3pack_hub::Hub;
use d3pack_packager::own_files::has_usual_name;
use d3pack_registry::Family;
use d3pack_registry::format::Entry;

use crate::source::recorded::Recorded;
use crate::source::{Origin, pinned_location};

/// What the bundle holds of the user's own, as words to follow its name. `anonymous` has no token, and is None when
/// the Hub cannot be reached.
pub fn users_own(entry: &Entry, anonymous: Option<&Hub>) -> Option<String> {
    if entry.source.adapter.is_some() {
        return Some(
            if entry.recipe.unmerged { "has an adapter" } else { "has an adapter merged in" }.into(),
        );
    }
    if entry.tuning.is_some() {
        return Some("was tuned on your labels".into());
    }
    if entry.recipe.calibration.as_ref().is_some_and(|calibration| !calibration.builtin) {
        return Some("was calibrated on your requests".into());
    }
    let is_added = |path: &&String| !has_usual_name(path) && !names::NOTICES.contains(&path.as_str());
    if let Some(path) = entry.files.keys().find(is_added) {
        return Some(format!("holds `{path}`, which no conversion writes"));
    }
    let Some(location) = entry.source.location() else {
        return (!is_demo(entry)).then(|| "was converted from a local checkpoint".into());
    };
    if entry.source.member(Family::pinned()).is_some_and(|member| pinned_location(member) == location) {
        return None;
    }
    let ask = |hub: &Hub| hub.is_public(&location.repo, &location.revision, &location.path_of(names::CONFIG));
    let problem = match anonymous.map(ask) {
        Some(Ok(true)) => return None,
        Some(Err(error)) if error.kind() == ErrorKind::Environment => {
            format!("cannot be shown to be public ({error})")
        }
        Some(_) => "is private, gated or gone".into(),
        None => "cannot be shown to be public without the Hub".into(),
    };
    Some(format!("was converted from `{}`, which {problem}", location.repo))
}

/// An entry records the built-in demo as a local checkpoint, so only its name and its hashes tell it from one.
fn is_demo(entry: &Entry) -> bool {
    entry.name == Origin::Demo.name()
        && Recorded::demo(entry).ok().flatten().is_some_and(|demo| demo.digests == entry.source.files)
}
