//! Accepts connections, and bounds how many there are and how long each may dawdle.

use std::io;
use std::pin::pin;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time;
use tokio_io_timeout::TimeoutWriter;

/// Further ones wait in the system's backlog.
const MAX_CONNECTIONS: usize = 1024;
/// A connection's buffer, and so the largest head.
const BUFFER_BYTES: usize = 64 << 10;
/// The wait after a failure to accept, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// A closed connection's client has finished sending once it is silent for this long.
const LINGER_SILENCE: Duration = Duration::from_secs(1);

/// A connection's number. No request gains from what another connection has sent.
#[derive(Clone, Copy)]
pub struct Connection(pub u64);

/// Serves until `stop` resolves and the requests in flight by then have their replies.
pub async fn serve(
    listener: std::net::TcpListener,
    router: Router,
    timeout: Duration,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let (running, stopped) = watch::channel(());
    let mut stop = pin!(stop);
    let mut connections = JoinSet::new();
    for number in 0.. {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    let router = router.clone().layer(Extension(Connection(number)));
                    connections.spawn(converse(stream, router, timeout, stopped.clone()));
                }
                Err(_) => time::sleep(ACCEPT_PAUSE).await,
            },
        }
    }
    drop((listener, running));
    while connections.join_next().await.is_some() {}
    Ok(())
}

/// A connection's errors are its client's doing and end only that connection, so none is reported.
async fn converse(
    mut stream: TcpStream,
    router: Router,
    timeout: Duration,
    mut stopped: watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    {
        let mut socket = TimeoutWriter::new(&mut stream);
        socket.set_timeout(Some(timeout));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            // This clock starts when the last reply has been sent, so it limits idleness too.
            .header_read_timeout(timeout)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(router));
        let mut connection = pin!(connection);
        tokio::select! {
            _ = &mut connection => {}
            _ = stopped.changed() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
    let _ = time::timeout(timeout, linger(stream)).await;
}

/// Discards what the client is still sending. Closing on unread bytes would reset the connection, and a
/// client that sends its whole body before it reads would never see its refusal.
async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let mut discarded = vec![0; BUFFER_BYTES];
    while let Ok(Ok(1..)) = time::timeout(LINGER_SILENCE, stream.read(&mut discarded)).await {}
}
