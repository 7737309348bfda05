//! Long waits say so, and long work can be stopped.

use std::fs::File;

use crate::*;

#[test]
fn a_rate_limit_is_announced_once() {
    let world = World::new();
    let progress = Recorder::default();
    let snapshot = world.snapshot();
    world.mock.inject_at(CONFIG, 1, Fault::Status(500));
    world.mock.inject_at(CONFIG, 2, Fault::RateLimit { retry_after: 1 });
    snapshot.fetch(&listed(&snapshot, CONFIG), None, &progress).unwrap();
    let line = format!("Waiting 1.0s because {} is limiting requests (HTTP 429)", world.mock.endpoint());
    assert_eq!(progress.lines(), [line]);
}

#[test]
fn another_process_s_lock_is_announced() {
    let world = World::new();
    let path = world.cache.path().join(format!(".locks/models--acme--tiny/{CONFIG_GIT_HASH}.lock"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let lock = File::create(&path).unwrap();
    lock.lock().unwrap();
    let release = |_: &str| lock.unlock().unwrap();
    let snapshot = world.snapshot();
    let progress = Recorder::with_hook(&release);
    let file = listed(&snapshot, CONFIG);
    assert_fails(
        snapshot.fetch(&file, None, &Recorder::stopping_at(0)),
        ErrorKind::Environment,
        &["stopped"],
    );
    snapshot.fetch(&file, None, &progress).unwrap();
    assert_eq!(progress.lines(), [format!("Waiting for another download, which holds `{}`", path.display())]);
}

#[test]
fn a_stopped_download_keeps_what_arrived() {
    let world = World::new();
    let snapshot = world.snapshot();
    let progress = Recorder::stopping_at(1);
    let file = listed(&snapshot, WEIGHTS);
    assert_fails(snapshot.fetch(&file, None, &progress), ErrorKind::Environment, &["stopped"]);
    assert_eq!(snapshot.missing_bytes(&file), WEIGHTS_BYTES - progress.advanced());
    assert!(progress.advanced() < WEIGHTS_BYTES);
}
