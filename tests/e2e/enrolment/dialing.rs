//! The ways to Teleport that flags choose, and the kubeconfig that each kind of proxy needs.

use testbed::teleport::Port;

use super::{assert_opens, joined};
use crate::world;

#[tokio::test]
async fn a_layer_7_balancer_is_crossed_by_websocket() {
    let world = world().start().await;
    let balancer = world.teleport.balancer_addr().to_string();
    let _berth = world
        .berth()
        .args(["--proxy-addr", &balancer])
        .start()
        .await;
    joined(&world, "a").await.condition("Ready").await;
    assert!(
        world
            .teleport
            .hellos()
            .iter()
            .any(|hello| hello.port == Port::Upgraded)
    );
}

#[tokio::test]
async fn auth_can_be_dialled_directly() {
    let world = world().start().await;
    let auth = world.teleport.auth_addr().to_string();
    let _berth = world.berth().args(["--auth-addr", &auth]).start().await;
    assert_opens(&world, &joined(&world, "a").await.kubeconfig().await).await;
    assert!(
        world
            .teleport
            .hellos()
            .iter()
            .any(|hello| hello.port == Port::Auth)
    );
}

#[tokio::test]
async fn a_front_end_that_routes_by_name_is_given_that_name() {
    let world = world().start().await;
    let name = "proxy.example.com";
    world
        .teleport
        .configure(|settings| settings.required_sni = Some(name.into()))
        .unwrap();
    let _berth = world.berth().args(["--teleport-sni", name]).start().await;
    joined(&world, "a").await.condition("Ready").await;
}

#[tokio::test]
async fn without_tls_routing_the_kubeconfig_names_the_kubernetes_port() {
    let world = world().start().await;
    world
        .teleport
        .configure(|settings| settings.tls_routing = false)
        .unwrap();
    let _berth = world.start_berth().await;
    let kubeconfig = joined(&world, "a").await.kubeconfig().await;
    assert!(kubeconfig.contains(&world.teleport.kubernetes_addr().to_string()));
    assert_opens(&world, &kubeconfig).await;
}

#[tokio::test]
async fn the_proxys_last_answer_stands_while_its_web_api_fails() {
    let world = world().start().await;
    let teleport = &world.teleport;
    teleport.configure(|it| it.tls_routing = false).unwrap();
    let _berth = world.start_berth().await;
    joined(&world, "a").await.kubeconfig().await;

    teleport.configure(|it| it.find = false).unwrap();
    teleport.cut_streams();

    assert_opens(&world, &joined(&world, "b").await.kubeconfig().await).await;
}
