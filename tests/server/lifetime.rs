//! Starting, time limits and stopping.

use std::net::TcpListener;

use d3pack_testkit::cli::Run;

use super::client::{POST, Server};
use super::{d3run, ticket};

#[test]
fn a_port_in_use_is_named_with_the_way_out() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    d3run("serve", &format!("--port {port}")).exits(3).says(&format!("port {port}")).says("`--port`");
}

#[test]
fn idle_and_stalled_connections_are_closed_and_give_their_places_back() {
    let server = Server::start("--timeout 1 --queue 0");
    let [mut silent, mut half_head, mut used] = [(); 3].map(|()| server.connect());
    half_head.send(POST);
    used.request("GET /health HTTP/1.1", "").is(200);
    let mut half_body = server.begin_post(10);
    half_body.send("{").reply().is(408).details("did not arrive");
    [&mut silent, &mut half_head, &mut used, &mut half_body]
        .into_iter()
        .for_each(|connection| connection.closes());
    server.post(ticket()).is(200);
}

#[test]
fn a_signal_lets_the_request_in_flight_finish() {
    for signal in ["TERM", "INT"] {
        let mut server = Server::start("");
        let body = ticket().to_string();
        let mut idle = server.connect();
        let mut in_flight = server.begin_post(body.len());
        server.signal(signal);
        idle.closes();
        assert_eq!(in_flight.send(body).reply().is(200).json()["answers"]["team"]["choice"], "billing");
        drop((idle, in_flight));
        assert_eq!(server.exit_status(), Some(0));
    }
}

#[test]
fn a_second_signal_does_not_wait() {
    let mut server = Server::start("");
    let mut idle = server.connect();
    let _stalled = server.begin_post(10);
    server.signal("INT");
    idle.closes();
    server.signal("INT");
    assert_eq!(server.exit_status(), Some(130));
}
