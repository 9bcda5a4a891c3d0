//! A byte stream inside a WebSocket, which is how TLS gets past a layer-7 balancer.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{self, ClientRequestBuilder, Message, protocol::WebSocketConfig},
};

use super::{NetError, Stream};
use crate::input::address::HostPort;

const MAX_FRAME_BYTES: usize = 1 << 20;
/// Teleport drops continuation frames, so each write is one whole frame of at most this size.
const CHUNK_BYTES: usize = 32 << 10;

pub async fn upgrade(stream: Stream, proxy: &HostPort) -> Result<Stream, NetError> {
    let step = format!("WebSocket upgrade at {proxy}");
    let url = format!("wss://{proxy}/webapi/connectionupgrade")
        .parse()
        .map_err(|error| NetError::new(&step, error))?;
    // With `alpn-ping` the server's pings keep the balancer from closing an idle connection.
    let request = ClientRequestBuilder::new(url).with_sub_protocol("alpn-ping");
    let (socket, _) = client_async_with_config(request, stream, Some(config()))
        .await
        .map_err(|error| match error {
            tungstenite::Error::Http(response) if response.status().is_redirection() => {
                NetError::new(&step, super::web::REDIRECT_ADVICE)
            }
            error => NetError::caused_by(&step, &error),
        })?;
    Ok(Box::new(ByteStream {
        socket,
        unread: Bytes::new(),
    }))
}

fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .max_frame_size(Some(MAX_FRAME_BYTES))
        .max_message_size(Some(MAX_FRAME_BYTES))
        .read_buffer_size(CHUNK_BYTES)
        .write_buffer_size(0)
        .max_write_buffer_size(MAX_FRAME_BYTES)
}

struct ByteStream {
    socket: WebSocketStream<Stream>,
    unread: Bytes,
}

impl AsyncRead for ByteStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(cx))
                .transpose()
                .map_err(io::Error::other)?
            {
                Some(Message::Binary(data)) => self.unread = data,
                Some(Message::Close(_)) | None => return Poll::Ready(Ok(())),
                // tungstenite answers a ping during the next read.
                Some(_) => {}
            }
        }
        let length = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ByteStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        let chunk = &data[..data.len().min(CHUNK_BYTES)];
        let sent = self
            .socket
            .start_send_unpin(Message::binary(chunk.to_vec()));
        Poll::Ready(sent.map(|()| chunk.len()).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio_tungstenite::tungstenite::protocol::Role;

    use super::*;

    const BINARY: u8 = 0x82;
    const CLOSE: u8 = 0x88;
    const PING: u8 = 0x89;
    const PONG: u8 = 0x8A;

    fn block_on<T>(work: impl Future<Output = T>) -> T {
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(work)
    }

    /// The adapter, and the server's end of a pipe that holds `capacity` bytes.
    async fn pair(capacity: usize) -> (ByteStream, DuplexStream) {
        let (ours, theirs) = duplex(capacity);
        let ours: Stream = Box::new(ours);
        let socket = WebSocketStream::from_raw_socket(ours, Role::Client, Some(config())).await;
        (
            ByteStream {
                socket,
                unread: Bytes::new(),
            },
            theirs,
        )
    }

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        match u8::try_from(payload.len()) {
            Ok(length @ ..126) => [&[kind, length][..], payload].concat(),
            _ => [
                &[kind, 126][..],
                &(payload.len() as u16).to_be_bytes(),
                payload,
            ]
            .concat(),
        }
    }

    /// Reads one masked frame from the client: its first byte and its payload.
    async fn next_frame(server: &mut DuplexStream) -> (u8, Vec<u8>) {
        let kind = server.read_u8().await.unwrap();
        let length = match server.read_u8().await.unwrap().checked_sub(0x80).unwrap() {
            126 => server.read_u16().await.unwrap(),
            length => length.into(),
        };
        let mask = server.read_u32().await.unwrap().to_be_bytes();
        let mut payload = vec![0; length.into()];
        server.read_exact(&mut payload).await.unwrap();
        (
            kind,
            payload
                .iter()
                .zip(mask.iter().cycle())
                .map(|(byte, mask)| byte ^ mask)
                .collect(),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn answers_pings_while_idle() {
        let (mut client, mut server) = pair(64).await;
        server.write_all(&frame(PING, b"hello")).await.unwrap();
        tokio::select! {
            _ = client.read_u8() => panic!("a ping is not data"),
            () = tokio::time::sleep(std::time::Duration::from_secs(30)) => panic!("no pong"),
            answer = next_frame(&mut server) => assert_eq!(answer, (PONG, b"hello".to_vec())),
        }
    }

    #[tokio::test]
    async fn refuses_an_oversized_frame_by_its_header() {
        let (mut client, mut server) = pair(64).await;
        server.write_all(&[BINARY, 127]).await.unwrap();
        server.write_u64(MAX_FRAME_BYTES as u64 + 1).await.unwrap();
        drop(server);
        let error = client.read_u8().await.unwrap_err();
        assert!(error.to_string().contains("too long"), "{error}");
    }

    proptest! {
        #![proptest_config(crate::input::seeded())]

        #[test]
        fn frame_boundaries_and_pings_mean_nothing(
            frames in vec((vec(any::<u8>(), 0..300), any::<bool>()), 0..6),
            capacity in 1..200usize,
        ) {
            let mut wire = Vec::new();
            for (payload, ping) in &frames {
                wire.extend(frame(BINARY, payload));
                wire.extend(if *ping { frame(PING, b"") } else { Vec::new() });
            }
            wire.extend(frame(CLOSE, b""));
            let mut received = Vec::new();
            block_on(async {
                let (mut client, mut server) = pair(capacity).await;
                futures::try_join!(server.write_all(&wire), client.read_to_end(&mut received))
            })?;
            let sent: Vec<u8> = frames.into_iter().flat_map(|(payload, _)| payload).collect();
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn writes_arrive_in_whole_binary_frames(
            length in 1..2 * CHUNK_BYTES,
            capacity in 256..9000usize,
        ) {
            let sent: Vec<u8> = (0..=250).cycle().take(length).collect();
            let mut received = Vec::new();
            block_on(async {
                let (mut client, mut server) = pair(capacity).await;
                let write = async {
                    client.write_all(&sent).await.unwrap();
                    client.flush().await.unwrap();
                };
                let read = async {
                    while received.len() < length {
                        let (kind, payload) = next_frame(&mut server).await;
                        assert_eq!(kind, BINARY);
                        received.extend(payload);
                    }
                };
                futures::join!(write, read);
            });
            prop_assert!(received == sent);
        }

        #[test]
        fn noise_ends_the_stream_and_yields_no_more_than_it_held(noise in vec(any::<u8>(), 0..64)) {
            let mut received = Vec::new();
            let _ = block_on(async {
                let (mut client, mut server) = pair(64).await;
                server.write_all(&noise).await.unwrap();
                drop(server);
                client.read_to_end(&mut received).await
            });
            prop_assert!(received.len() <= noise.len());
        }
    }
}
