//! A running server, and just enough HTTP to talk to it.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

pub const POST: &str = "POST /v1/systemone HTTP/1.1";

/// Killed when dropped.
pub struct Server {
    child: Child,
    pub address: String,
}

pub struct Connection(BufReader<TcpStream>);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: Vec<String>,
    pub body: String,
}

impl Server {
    pub fn start(flags: &str) -> Self {
        Self::of(&mut super::d3run("serve", flags))
    }

    pub fn of(command: &mut Command) -> Self {
        let child =
            command.args(["--port", "0"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut server = Self { child, address: String::new() };
        let mut line = String::new();
        BufReader::new(server.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("http://127.0.0.1:"), "{line}{}", server.kill());
        server.address = line.trim().trim_start_matches("http://").into();
        server
    }

    pub fn connect(&self) -> Connection {
        let stream = TcpStream::connect(&self.address).unwrap();
        // Only a failing test waits this long.
        stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
        Connection(BufReader::new(stream))
    }

    /// `head` is the request line and any headers but the length.
    pub fn request(&self, head: &str, body: impl Display) -> Reply {
        self.connect().request(head, body)
    }

    /// Posts any bytes, with these further headers.
    pub fn post_bytes(&self, headers: &str, body: &[u8]) -> Reply {
        self.connect()
            .send(format!("{POST}\r\n{headers}\r\nContent-Length: {}\r\n\r\n", body.len()))
            .send(body)
            .reply()
    }

    pub fn get(&self, path: &str) -> Reply {
        self.request(&format!("GET {path} HTTP/1.1"), "")
    }

    pub fn post(&self, body: impl Display) -> Reply {
        self.request(POST, body)
    }

    /// A request that has its place in the queue, which the server shows by asking for the body.
    pub fn begin_post(&self, length: usize) -> Connection {
        let mut connection = self.connect();
        connection.send(format!("{POST}\r\nExpect: 100-continue\r\nContent-Length: {length}\r\n\r\n"));
        connection.reply().is(100);
        connection
    }

    pub fn signal(&self, name: &str) {
        let line = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }

    pub fn exit_status(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }

    /// Gives all that the server printed on standard error.
    pub fn kill(&mut self) -> String {
        self.child.kill().unwrap();
        std::io::read_to_string(self.child.stderr.as_mut().unwrap()).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Connection {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn request(&mut self, head: &str, body: impl Display) -> Reply {
        let body = body.to_string();
        self.send(format!("{head}\r\nHost: test\r\nContent-Length: {}\r\n\r\n{body}", body.len())).reply()
    }

    pub fn reply(&mut self) -> Reply {
        let head: Vec<_> =
            (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let status = head.first().expect("a reply comes").split(' ').nth(1).unwrap().parse().unwrap();
        let mut reply = Reply { status, head, body: String::new() };
        let length = reply.header("content-length").map_or(0, |length| length.parse().unwrap());
        (&mut self.0).take(length).read_to_string(&mut reply.body).unwrap();
        reply
    }

    /// Waits for the server to close the connection, with nothing more said.
    #[track_caller]
    pub fn closes(&mut self) {
        assert_eq!(std::io::read_to_string(&mut self.0).unwrap(), "");
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// Asserts a body of `{"detail": string}` that holds `text`.
    #[track_caller]
    pub fn details(self, text: &str) -> Self {
        assert!(
            self.json()["detail"].as_str().is_some_and(|detail| detail.contains(text)),
            "no {text:?} in {self:?}"
        );
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.iter().filter_map(|line| line.split_once(": "));
        fields.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.header("content-type"), Some("application/json"), "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }
}
