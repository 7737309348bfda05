//! The standard's own client.

use std::path::Path;
use std::process::Command;

use d3pack_testkit::cli::Run;
use d3pack_testkit::demo_dir;

use super::client::Server;
use super::d3run;

#[test]
#[ignore = "needs a Python with typesafe-sdk, named by D3PACK_TEST_SDK_PYTHON"]
fn the_official_client_needs_no_workaround() {
    let python = std::env::var_os("D3PACK_TEST_SDK_PYTHON").expect("D3PACK_TEST_SDK_PYTHON is set");
    let server =
        Server::of(d3run("serve", "--schema systemone/0.2 --queue 0").env("DECISION_API_KEY", "key"));
    Command::new(python)
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/server/official.py"))
        .arg(&server.address)
        .arg(demo_dir().join("media/red-disc.png"))
        .env("NO_PROXY", "*")
        .succeeds()
        .says("OK");
}
