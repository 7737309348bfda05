//! Reading parts of a file.

use std::sync::Arc;
use std::thread;

use d3pack_hub::RangeReader;
use d3pack_mock_hub::Origin;

use crate::*;

fn reader(world: &World, path: &str) -> RangeReader {
    let snapshot = world.signed_in().snapshot(REPO, COMMIT).unwrap();
    snapshot.ranges(&listed(&snapshot, path))
}

#[track_caller]
fn assert_reads(reader: &RangeReader, offset: u64, length: u64) {
    let mut buffer = vec![0; length as usize];
    reader.read_at(&mut buffer, offset).unwrap();
    assert!(buffer.into_iter().eq((offset..offset + length).map(|index| (index % 251) as u8)));
}

fn resolves(world: &World) -> usize {
    world.mock.requests().iter().filter(|request| request.target.contains("/resolve/")).count()
}

#[test]
fn threads_share_one_signed_url_until_it_expires() {
    let world = World::new();
    let reader = Arc::new(reader(&world, WEIGHTS));
    let threads = [0, 1, 300_000, 700_000].map(|offset| {
        let reader = reader.clone();
        thread::spawn(move || assert_reads(&reader, offset, 300_000))
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!((resolves(&world), world.mock.bytes_sent(WEIGHTS)), (1, 1_200_000));

    world.mock.inject_at(SIGNATURE, 1, Fault::Status(403));
    assert_reads(&reader, 5, 10);
    assert_reads(&reader, 999_999, 1);
    assert_eq!(resolves(&world), 2);
    for request in world.mock.requests() {
        assert_eq!(request.authorization.is_some(), request.origin == Origin::Hub);
    }

    world.mock.inject_at(SIGNATURE, usize::MAX, Fault::Status(403));
    assert_fails(reader.read_at(&mut [0], 0), ErrorKind::Environment, &["HTTP 403"]);
}

#[test]
fn a_read_outlasts_cuts_and_passing_faults() {
    let world = World::new();
    world.mock.inject_at(SIGNATURE, 2, Fault::Status(503));
    world.mock.inject_at(SIGNATURE, 12, Fault::Cut(0.1));
    assert_reads(&reader(&world, WEIGHTS), 1000, 500_000);
    assert_eq!(world.mock.bytes_sent(WEIGHTS), 500_000);
}

#[test]
fn a_small_file_has_ranges_too() {
    let world = World::new();
    let mut buffer = [0; 3];
    reader(&world, CONFIG).read_at(&mut buffer, 1).unwrap();
    assert_eq!(&buffer, b"\"a\"");
}

#[test]
fn an_ignored_or_wrong_range_is_an_error() {
    let world = World::with([Fault::IgnoreRange]);
    let reader = reader(&world, WEIGHTS);
    assert_fails(reader.read_at(&mut [0; 8], 0), ErrorKind::Environment, &[WEIGHTS, "ignores `Range`"]);
    assert_reads(&reader, 0, WEIGHTS_BYTES);
    world.mock.inject(reply(206, &[("Content-Range", "bytes 7-9/1000000")], "abc"));
    assert_fails(reader.read_at(&mut [0; 3], 8), ErrorKind::Environment, &["range asked for"]);
}

#[test]
fn a_read_of_nothing_or_beyond_the_end_makes_no_request() {
    let world = World::new();
    let reader = reader(&world, WEIGHTS);
    assert_reads(&reader, WEIGHTS_BYTES, 0);
    for offset in [WEIGHTS_BYTES - 1, u64::MAX] {
        assert_fails(reader.read_at(&mut [0; 2], offset), ErrorKind::Input, &["beyond"]);
    }
    assert_eq!(resolves(&world), 0);
}
