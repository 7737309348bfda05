//! Commands that are killed at random moments, run out of disk, race or lose their reader.
//!
//! `D3PACK_KILLS=50` tries that many moments for each command, and `--show-output` prints how soon Ctrl-C acted.

use std::cell::RefCell;
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use d3pack_testkit::cli::{Run, after_shell, d3run};
use d3pack_testkit::demo_dir;

use super::world::{Files, NARROW, PULL, WHOLE, World, assert_same};

const CONVERT: &str = "convert --size demo --buckets 64 --patches 64 --check none --out got --force";
const UNPACK: &str = "unpack bundle.zip --out got --force";

fn start(mut command: Command) -> Child {
    command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// Ends `command` at moments spread over `length`, in turn by SIGKILL and by Ctrl-C, and calls `after` each time.
fn interrupt(name: &str, length: Duration, command: impl Fn() -> Command, after: impl Fn()) {
    let wanted = std::env::var("D3PACK_KILLS").map_or(2, |count| count.parse().unwrap());
    let mut hits = 0;
    let mut slowest = Duration::ZERO;
    // Multiples of the golden ratio fall evenly however many are taken.
    let mut moments = (1..=20 * wanted).map(|n| length.mul_f64((f64::from(n) * 0.618_034).fract()));
    while hits < wanted {
        let mut child = start(command());
        std::thread::sleep(moments.next().expect("the command always ended too soon"));
        // A terminal sends Ctrl-C to the whole group. A kill leaves the children running.
        let pid = child.id() as i32;
        let (target, signal) = if hits % 2 == 0 { (pid, libc::SIGKILL) } else { (-pid, libc::SIGINT) };
        let sent = Instant::now();
        // SAFETY: no memory is involved, and the id is still our child's, which has not been waited for.
        unsafe { libc::kill(target, signal) };
        let status = child.wait().unwrap();
        assert!(
            status.success() || status.signal() == Some(signal) || status.code() == Some(130),
            "{status}"
        );
        if signal == libc::SIGINT {
            slowest = slowest.max(sent.elapsed());
        }
        hits += u32::from(!status.success());
        after();
    }
    println!("{name}: {hits} moments in {length:.2?}; Ctrl-C took at most {slowest:.2?}");
}

/// `arguments` replaces the bundle in `got`.
fn leaves_the_old_bundle_or_the_new(world: &World, arguments: &str) {
    fs::create_dir(world.path("tmp")).unwrap();
    let command = || {
        let mut command = world.command(arguments);
        command.env("TMPDIR", world.path("tmp"));
        command
    };
    let restore = || {
        world.remove("got");
        world.put("got", &NARROW);
        world.forget();
    };
    // The first run fills the cache, so the next shows how long the others will take.
    command().succeeds();
    restore();
    let started = Instant::now();
    command().succeeds();
    let length = started.elapsed();
    let new = world.files("got");
    let names = world.names();
    restore();
    interrupt(arguments, length, command, || {
        let found = world.files("got");
        assert_same(&found, if found == new { &new } else { &NARROW });
        command().succeeds();
        assert_same(&world.files("got"), &new);
        assert_eq!((world.names(), fs::read_dir(world.path("tmp")).unwrap().count()), (names.clone(), 0));
        restore();
    });
}

#[test]
fn convert() {
    leaves_the_old_bundle_or_the_new(&World::empty(), CONVERT);
}

#[test]
fn pull() {
    let world = World::published();
    world.remove("bundle");
    leaves_the_old_bundle_or_the_new(&world, &format!("{PULL} --force"));
}

#[test]
fn unpack() {
    let world = World::new();
    world.ok("pack bundle --out bundle.zip");
    leaves_the_old_bundle_or_the_new(&world, UNPACK);
}

#[test]
fn the_first_python_set_up() {
    let world = World::new();
    // Every set of packages is installed in the same way, and this is the smallest.
    let plan = || {
        let mut command = world.command("publish bundle --repo acme/coreml --dry-run --json");
        command.env("D3PACK_CACHE", world.path("cache")).env("TMPDIR", world.path(""));
        command
    };
    let cached = || -> Vec<_> {
        let found = fs::read_dir(world.path("cache/python")).into_iter().flatten();
        found.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    };
    let packages = |name: &str| -> Files {
        let mut files = world.files(&format!("cache/python/{name}"));
        files.retain(|path, _| !path.contains("__pycache__"));
        files
    };

    let finished = RefCell::new(Vec::new());
    interrupt("Python set-up", Duration::from_millis(1500), plan, || {
        let (partial, done): (Vec<_>, Vec<_>) = cached().into_iter().partition(|name| name.starts_with('.'));
        assert!(partial.len() <= 1, "{partial:?}");
        for name in done {
            finished.borrow_mut().push(packages(&name));
            world.remove(&format!("cache/python/{name}"));
        }
    });

    // Two at once install once.
    let [one, two] = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| plan().succeeds())).map(|run| run.join().unwrap())
    });
    assert!(one.stderr.contains("Installed") != two.stderr.contains("Installed"), "{one:?} {two:?}");
    assert_eq!(one.stdout, two.stdout);
    let [name] = cached().try_into().unwrap();
    finished.take().iter().for_each(|found| assert_same(found, &packages(&name)));
}

#[test]
fn a_full_disk_keeps_what_was_there() {
    let world = World::published();
    world.ok("pack bundle --out bundle.zip");
    let zip = world.read("bundle.zip");
    let pull = format!("{PULL} --force");
    // It shares no file with the published bundle, so a pull has everything to write.
    let old: Files = NARROW
        .iter()
        .filter(|(path, _)| !path.contains("weight"))
        .map(|(a, b)| (a.clone(), b.clone()))
        .collect();
    for arguments in [&pull, UNPACK, "pack bundle --out bundle.zip --force"] {
        fs::remove_dir_all(world.path("got")).ok();
        world.put("got", &old);
        let mut limited = after_shell("ulimit -f 200", &world.command(arguments));
        world.finish(limited.current_dir(world.path("")), 3).says("free some space");
        assert!(world.files("got") == old && world.read("bundle.zip") == zip, "{arguments}");
        world.ok(arguments);
        assert_eq!(world.names(), ["bundle", "bundle.zip", "got"]);
    }
}

#[test]
fn a_reader_that_has_gone_ends_a_command_quietly() {
    let world = World::new();
    let mut ask = world.inside(d3run(), "ask bundle");
    ask.arg(demo_dir().join("requests.jsonl"));
    let others = ["list", "inspect bundle", "completions bash", "verify bundle --check none --json", CONVERT];
    for mut command in others.map(|arguments| world.command(arguments)).into_iter().chain([ask]) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let stderr = command.stdout(writer).exits(141).stderr;
        assert!(!stderr.contains("error") && !stderr.contains("panicked"), "{stderr}");
    }
    world.ok("verify got --check none");
    assert_same(&world.files("bundle"), &WHOLE);
}
