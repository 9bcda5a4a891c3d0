//! An image or a host with no CA roots says so.

use crate::world;

#[tokio::test]
async fn missing_roots_are_logged_once_and_auth_is_still_reached() {
    let world = world().start().await;
    let missing = world.files.path().join("missing.pem");
    let berth = world.berth().env("SSL_CERT_FILE", &missing).start().await;
    let cluster = world.create_cluster("a").await;
    cluster.condition("TokensReady").await;

    let words = ["ERROR", "found no CA roots", "missing.pem", "SSL_CERT_FILE"];
    berth.logged(&words).await;
    assert_eq!(berth.logs().matches("ERROR").count(), 1);
}

#[tokio::test]
async fn where_teleport_cannot_be_reached_without_roots_the_status_names_them() {
    let world = world().start().await;
    let _berth = world
        .berth()
        .env("SSL_CERT_FILE", world.files.write("empty.pem", "").unwrap())
        .env("TELEPORT_TLS_ROUTING_CONN_UPGRADE", "true")
        .args(["--proxy-addr", &world.teleport.balancer_addr().to_string()])
        .start()
        .await;
    let access = world.create_cluster("a").await.access();
    access
        .until("names the missing roots", |now| {
            now["status"].to_string().contains("found no CA roots")
        })
        .await;
}

#[tokio::test]
async fn roots_that_are_corrected_are_read_without_a_restart() {
    let world = world().defaults().start().await;
    let roots = world
        .files
        .write("roots.pem", world.plane.admin().ca)
        .unwrap();
    let _berth = world.berth().env("SSL_CERT_FILE", &roots).start().await;
    let cluster = world.create_cluster("prod").await;
    cluster.reason("BotReady", "TeleportUnreachable").await;

    std::fs::copy(world.teleport.web_ca_file(), &roots).unwrap();
    cluster.join().await;
    cluster.kubeconfig().await;
}
