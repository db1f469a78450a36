//! A link that delays everything, and carries any amount at once.

use std::time::Duration;

use milena::ClientBuilder;
use milena_mock::MockCluster;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(80);

pub(crate) fn far_from(cluster: &MockCluster) -> ClientBuilder {
    let mock = cluster.clone();
    super::client_builder(cluster).connector(move |host: String, port| {
        let broker = mock.connect(&host, port);
        async move {
            let (near, far) = tokio::io::duplex(1 << 20);
            let (from_client, to_client) = tokio::io::split(far);
            let (from_broker, to_broker) = tokio::io::split(broker?);
            tokio::spawn(carry(from_client, to_broker));
            tokio::spawn(carry(from_broker, to_client));
            Ok::<_, std::io::Error>(near)
        }
    })
}

/// On a paused clock, only the link takes time.
pub(crate) fn round_trips_since(start: Instant) -> u32 {
    start.elapsed().div_duration_f64(ROUND_TRIP).ceil() as u32
}

async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let (sender, mut on_the_way) = mpsc::unbounded_channel();
    let read = async move {
        let mut piece = Vec::with_capacity(1 << 16);
        while let Ok(1..) = from.read_buf(&mut piece).await {
            let _ = sender.send((Instant::now() + ROUND_TRIP / 2, piece.clone()));
            piece.clear();
        }
    };
    let write = async move {
        while let Some((due, piece)) = on_the_way.recv().await {
            sleep_until(due).await;
            to.write_all(&piece).await?;
        }
        to.shutdown().await
    };
    let ((), _closed) = tokio::join!(read, write);
}
