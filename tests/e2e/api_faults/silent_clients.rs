//! Clients of `/metrics` and `/healthz` that connect and then say nothing.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

#[tokio::test]
async fn silent_connections_are_capped_and_timed_out_and_shut_nobody_out() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let descriptors = async || berth.metrics().await.get("process_open_fds", &[]).unwrap();
    let before = descriptors().await;

    let mut newest = Vec::new();
    for server in ["metrics", "probes"] {
        let address = berth.address(server).await;
        let mut silent = Vec::new();
        for _ in 0..400 {
            silent.push(TcpStream::connect(address).await.unwrap());
        }
        silent[399].write_all(b"GET /half").await.unwrap();
        assert_eq!(berth.probe("/healthz").await, 200);
        let open = descriptors().await - before;
        assert!(open < 300.0, "{open} more descriptors");
        newest.extend(silent.drain(398..));
    }

    for mut connection in newest {
        let mut rest = Vec::new();
        // A reset is as good as a close.
        let _ = testbed::within("the time-out", connection.read_to_end(&mut rest)).await;
    }
}
