//! One delayed connection.
//!
//! Each direction has a thread that reads and one that writes, so that bytes on their way hold up
//! none behind them. A thread's sleep is good to about 0.1 ms, where tokio's timers round up to 1 ms.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

/// Under the size for which the allocator maps new pages.
const PIECE_BYTES: usize = 64 * 1024;
/// Up to 128 MiB may be on their way, which is more than any client has unanswered.
const MOST_PIECES: usize = 2048;

struct Piece {
    due: Instant,
    bytes: Vec<u8>,
}

/// Carries bytes both ways until both ends have closed.
pub(crate) fn join(client: &TcpStream, server: SocketAddr, round_trip: Duration) -> io::Result<()> {
    let server = &TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // The handshake would have taken this long.
    thread::sleep(round_trip);
    thread::scope(|scope| {
        scope.spawn(|| carry(client, server, round_trip / 2));
        carry(server, client, round_trip / 2);
    });
    Ok(())
}

fn carry(from: &TcpStream, to: &TcpStream, delay: Duration) {
    let (entrance, exit) = line();
    thread::scope(|scope| {
        scope.spawn(move || take_in(from, &entrance, delay));
        // Clients exit with requests unanswered, so a broken connection is only passed on.
        if deliver(exit, to).is_err() {
            let _ = from.shutdown(Shutdown::Both);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}

fn line() -> (SyncSender<Piece>, Receiver<Piece>) {
    mpsc::sync_channel(MOST_PIECES)
}

fn take_in(mut from: impl Read, entrance: &SyncSender<Piece>, delay: Duration) {
    let mut buffer = vec![0; PIECE_BYTES];
    loop {
        let bytes = match from.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
            Ok(count) => &buffer[..count],
        };
        if entrance.send(Piece { due: Instant::now() + delay, bytes: bytes.to_vec() }).is_err() {
            return;
        }
    }
}

fn deliver(exit: Receiver<Piece>, mut to: impl Write) -> io::Result<()> {
    for Piece { due, bytes } in exit {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        to.write_all(&bytes)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    #[test]
    fn bytes_and_their_end_go_there_and_back_and_never_early() {
        let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (proxy, server, round_trip) = (listen(), listen(), Duration::from_millis(20));
        let sent = Vec::from_iter((0..3 * PIECE_BYTES).map(|index| (index % 251) as u8));
        let (started, mut echo) = (Instant::now(), Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| {
                join(&proxy.accept().unwrap().0, server.local_addr().unwrap(), round_trip).unwrap();
            });
            scope.spawn(|| {
                let (mut socket, mut all) = (server.accept().unwrap().0, Vec::new());
                socket.read_to_end(&mut all).unwrap();
                socket.write_all(&all).unwrap();
            });
            let mut client = TcpStream::connect(proxy.local_addr().unwrap()).unwrap();
            client.write_all(&sent).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            client.read_to_end(&mut echo).unwrap();
        });
        assert!(echo == sent);
        // One for the handshake. A slow machine can only add to this.
        assert!(started.elapsed() >= 2 * round_trip);
    }

    /// It has always one more byte, and tells of each read.
    struct Endless(mpsc::Sender<()>);

    impl Read for Endless {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            self.0.send(()).map(|()| 1).map_err(io::Error::other)
        }
    }

    #[test]
    fn it_reads_on_while_nothing_is_delivered_until_the_line_is_full() {
        let ((entrance, exit), (source, reads)) = (line(), mpsc::channel());
        thread::spawn(move || take_in(Endless(source), &entrance, Duration::from_secs(3600)));
        // The last of these finds no room.
        assert_eq!(reads.iter().take(MOST_PIECES + 1).count(), MOST_PIECES + 1);
        drop(exit);
        assert_eq!(reads.iter().count(), 0);
    }
}
