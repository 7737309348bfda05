//! Killed, interrupted and racing conversions leave the old bundle or the new one, whole.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};

use super::support::{SMALL, names, tree};

/// Enough graphs that the conversion is still building them when the test acts.
const SLOW: &str = "--buckets 4096,8192,16384 --check none --force";

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let tries = (0..12_000).map(|_| std::thread::sleep(Duration::from_millis(10)));
    assert!(tries.into_iter().any(|()| holds()), "{what} never happened");
}

fn half_way(scratch: &Scratch, cache: &Scratch) -> Child {
    let child = scratch
        .convert(SLOW)
        .with_own_cache(cache)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let has_weights = |name: &String| scratch.join(name).join("content/d3_E4096.mlpackage").exists();
    wait_until("writing", || names(&scratch.join("")).iter().any(has_weights));
    child
}

#[test]
fn the_old_bundle_survives_and_leftovers_are_cleared() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    scratch.convert(SMALL).succeeds();
    let before = tree(&scratch.bundle());

    let caches = [Scratch::empty(), Scratch::empty()];
    let mut interrupted = half_way(&scratch, &caches[0]);
    Command::new("sh").args(["-c", &format!("kill -INT {}", interrupted.id())]).succeeds();
    assert_eq!(interrupted.wait().unwrap().code(), Some(130));
    wait_until("cleaning up", || names(&scratch.join("")) == ["bundle", "source"]);

    let mut killed = half_way(&scratch, &caches[1]);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert_eq!((names(&scratch.join("")).len(), tree(&scratch.bundle())), (3, before.clone()));
    scratch.convert(&format!("{SMALL} --force")).succeeds();
    assert_eq!((names(&scratch.join("")).len(), tree(&scratch.bundle())), (2, before));
}

#[test]
fn of_two_conversions_into_one_folder_one_wins() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    let children =
        [0, 1].map(|_| scratch.convert(SMALL).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let mut statuses = children.map(|mut child| child.wait().unwrap().code());
    statuses.sort();
    assert_eq!((statuses, names(&scratch.join("")).len()), ([Some(0), Some(2)], 2));
    scratch.d3pack("verify", "--check none").succeeds();
}
