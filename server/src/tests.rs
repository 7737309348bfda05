//! The server on a model that does as each test says, for what a real one cannot do on cue.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::oneshot;

use super::routes::{self, Answerer};
use super::{Description, Schema, Settings, connections, exposure_warning, runtime};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

struct Server {
    address: SocketAddr,
    /// The question id of each request that reaches the model.
    started: Receiver<String>,
    /// Lets the model finish one request.
    release: Sender<()>,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Server {
    fn start(queue: usize) -> Self {
        let (announce, started) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let answerer: Answerer = Box::new(move |request| {
            let id: String = request.question_ids().collect();
            assert_ne!(id, "panic", "as the test asked");
            announce.send(if id == "whose" { request.client().to_string() } else { id.clone() }).unwrap();
            released.recv().unwrap();
            Ok((id, 0))
        });
        let timeout = 2 * PATIENCE;
        let settings = Settings {
            schema: Schema::Upstream,
            key: None,
            queue,
            body_bytes: 1000,
            timeout,
            deadline: None,
            access_log: None,
        };
        let router = routes::router(answerer, Description::default(), settings);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (stop, stopped) = oneshot::channel();
        let serving = connections::serve(listener, router, timeout, async { _ = stopped.await });
        let thread = thread::spawn(|| runtime().unwrap().block_on(serving).unwrap());
        Self { address, started, release, stop, thread }
    }

    fn send(&self, head: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "{head}\r\nConnection: close\r\n\r\n").unwrap();
        stream
    }

    /// Returns once the request has a place, which the server shows by asking for its body.
    fn ask(&self, id: &str) -> TcpStream {
        let body = format!(r#"{{"questions": {{"{id}": {{"type": "noul"}}}}}}"#);
        let head =
            format!("POST /v1/systemone HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {}", body.len());
        let mut stream = self.send(&head);
        let mut interim = [0; 25];
        stream.read_exact(&mut interim).unwrap();
        assert_eq!(String::from_utf8_lossy(&interim), "HTTP/1.1 100 Continue\r\n\r\n");
        stream.write_all(body.as_bytes()).unwrap();
        stream
    }

    fn next_started(&self) -> String {
        self.started.recv_timeout(PATIENCE).unwrap()
    }
}

fn reply(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[track_caller]
fn assert_reply(stream: TcpStream, status: u16, part: &str) {
    let text = reply(stream);
    assert!(text.starts_with(&format!("HTTP/1.1 {status}")) && text.contains(part), "{text}");
}

#[test]
fn a_busy_server_reports_its_health_and_refuses_what_it_has_no_room_for() {
    let server = Server::start(1);
    let running = server.ask("first");
    assert_eq!(server.next_started(), "first");
    let waiting = server.ask("second");
    assert_reply(server.send("GET /health HTTP/1.1"), 200, "application/json");
    assert_reply(server.send("POST /v1/systemone HTTP/1.1\r\nContent-Length: 900"), 503, "retry-after: 1");
    (0..3).for_each(|_| server.release.send(()).unwrap());
    assert_reply(running, 200, "first");
    assert_reply(waiting, 200, "second");
    assert_reply(server.ask("third"), 200, "third");
}

#[test]
fn a_request_whose_client_has_gone_gives_up_its_place_and_is_not_run() {
    let server = Server::start(1);
    let running = server.ask("first");
    assert_eq!(server.next_started(), "first");
    let gone = server.ask("gone");
    gone.shutdown(Shutdown::Write).unwrap();
    assert_eq!(reply(gone), "");
    let waiting = server.ask("second");
    (0..2).for_each(|_| server.release.send(()).unwrap());
    assert_eq!(server.next_started(), "second");
    assert_reply(running, 200, "first");
    assert_reply(waiting, 200, "second");
}

#[test]
fn each_connection_is_a_client_of_its_own() {
    let server = Server::start(1);
    let body = r#"{"questions": {"whose": {"type": "noul"}}}"#;
    let client_of = |mut stream: &TcpStream| {
        write!(stream, "POST /v1/systemone HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        server.release.send(()).unwrap();
        server.next_started()
    };
    let [one, other] = [(); 2].map(|()| TcpStream::connect(server.address).unwrap());
    let first = client_of(&one);
    assert_ne!(client_of(&other), first);
    assert_eq!(client_of(&one), first);
}

#[test]
fn a_panic_fails_only_its_own_request() {
    let server = Server::start(0);
    assert_reply(server.ask("panic"), 500, "Internal Server Error");
    server.release.send(()).unwrap();
    assert_reply(server.ask("next"), 200, "next");
}

#[test]
fn stopping_drops_idle_connections_and_answers_running_and_waiting_requests() {
    let server = Server::start(1);
    let idle = TcpStream::connect(server.address).unwrap();
    idle.set_read_timeout(Some(PATIENCE)).unwrap();
    let running = server.ask("first");
    let waiting = server.ask("second");
    server.stop.send(()).unwrap();
    assert_eq!(reply(idle), "");
    (0..2).for_each(|_| server.release.send(()).unwrap());
    assert_reply(running, 200, "first");
    assert_reply(waiting, 200, "second");
    server.thread.join().unwrap();
}

#[test]
fn only_an_exposed_address_without_a_key_draws_a_warning() {
    let warns = |address: &str, has_key| exposure_warning(address.parse().unwrap(), has_key).is_some();
    assert!(warns("0.0.0.0", false) && warns("::", false) && warns("192.0.2.1", false));
    assert!(!warns("0.0.0.0", true) && !warns("127.0.0.1", false) && !warns("::1", false));
}
