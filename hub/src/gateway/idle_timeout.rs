//! Ends a connection that has gone silent, and tells its streams whenever the peer is heard.
//!
//! An agent pings after 15 s without a message, so the hub can tell a live one by listening. Its own pings would double
//! what an idle fleet costs. They are rare, and only catch a dead peer to which the hub keeps writing.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::watch,
    time::{Instant, Sleep, sleep},
};
use tonic::transport::server::Connected;

pub const LIMIT: Duration = Duration::from_secs(30);

/// Reading fails once nothing has passed either way for the limit.
pub struct IdleTimeout<T> {
    inner: T,
    limit: Duration,
    deadline: Pin<Box<Sleep>>,
    heard: watch::Sender<()>,
}

/// What each request learns of its connection.
#[derive(Clone)]
pub struct Peer<I> {
    pub info: I,
    /// Changes whenever anything arrives, also an HTTP/2 ping or a part of a long message.
    pub heard: watch::Receiver<()>,
}

impl<T> IdleTimeout<T> {
    pub fn new(inner: T, limit: Duration) -> Self {
        Self { inner, limit, deadline: Box::pin(sleep(limit)), heard: watch::Sender::new(()) }
    }

    fn passed<R>(&mut self, outcome: R) -> Poll<R> {
        self.deadline.as_mut().reset(Instant::now() + self.limit);
        Poll::Ready(outcome)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for IdleTimeout<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        match Pin::new(&mut self.inner).poll_read(cx, buffer) {
            Poll::Ready(read) => {
                self.heard.send_if_modified(|()| buffer.filled().len() > filled);
                self.passed(read)
            }
            Poll::Pending => self.deadline.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into())),
        }
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for IdleTimeout<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.inner).poll_write_vectored(cx, slices));
        self.passed(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

impl<T: Connected> Connected for IdleTimeout<T> {
    type ConnectInfo = Peer<T::ConnectInfo>;

    fn connect_info(&self) -> Self::ConnectInfo {
        Peer { info: self.inner.connect_info(), heard: self.heard.subscribe() }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn only_silence_both_ways_ends_a_connection() {
        let (limit, (near, mut far)) = (Duration::from_millis(30), duplex(8));
        let mut near = IdleTimeout::new(near, limit);
        far.write_u8(1).await.unwrap();
        sleep(limit * 2).await;
        assert_eq!(near.read_u8().await.unwrap(), 1, "what waits is read, however late the hub looks");

        sleep(limit * 2).await;
        let written = Instant::now();
        near.write_u8(2).await.unwrap();
        assert_eq!(near.read_u8().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(written.elapsed() >= limit, "an agent that has just had news does not ping");
    }

    #[tokio::test]
    async fn only_bytes_from_the_peer_count_as_an_answer() {
        let (near, mut far) = duplex(8);
        let mut near = IdleTimeout::new(near, LIMIT);
        let mut heard = near.connect_info().heard;
        near.write_u8(1).await.unwrap();
        assert!(!heard.has_changed().unwrap());

        far.write_u8(2).await.unwrap();
        near.read_u8().await.unwrap();
        assert!(heard.borrow_and_update().has_changed());

        drop(far);
        near.read_u8().await.unwrap_err();
        assert!(!heard.has_changed().unwrap(), "hanging up is no answer");
    }
}
