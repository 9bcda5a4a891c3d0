use testbed::{
    proxy::TcpProxy,
    teleport::{BOT_USER, CLUSTER_NAME, KeyKind, Port},
};

use super::*;

const UPGRADE: &str = "TELEPORT_TLS_ROUTING_CONN_UPGRADE";
const CLUSTER_HOST: &str = "74656c65706f72742e6578616d706c652e636f6d.teleport.cluster.local";

/// Pings on a new connection, and says where each of its TLS handshakes arrived.
async fn handshakes(bed: &Bed) -> Vec<Port> {
    let before = bed.teleport.hellos().len();
    bed.client().ping().await.unwrap();
    bed.teleport.hellos()[before..]
        .iter()
        .map(|hello| hello.port)
        .collect()
}

#[tokio::test]
async fn the_proxy_routes_to_auth_by_alpn() {
    let bed = Bed::start().await;
    assert_eq!(handshakes(&bed).await, [Port::Proxy, Port::Proxy]);
    let hellos = bed.teleport.hellos();
    assert_eq!(hellos[0].alpn, ["teleport-reversetunnel"]);
    assert_eq!(
        hellos[1].alpn,
        [&format!("teleport-auth@{CLUSTER_HOST}"), "h2"]
    );
    assert_eq!(hellos[1].sni.as_deref(), Some(CLUSTER_HOST));
}

#[tokio::test]
async fn auth_is_reached_without_trusting_the_web_certificate() {
    let mut bed = Bed::start().await;
    bed.trust_no_public_roots();
    assert_eq!(handshakes(&bed).await, [Port::Proxy, Port::Proxy]);
}

#[tokio::test]
async fn auth_can_be_dialed_directly() {
    let mut bed = Bed::start().await;
    bed.settings.auth_addr = Some(address(bed.teleport.auth_addr()));
    bed.set_variables(&[(UPGRADE, "true")]);
    assert_eq!(handshakes(&bed).await, [Port::Auth]);
    assert_eq!(bed.teleport.hellos()[0].alpn, ["h2"]);
}

#[tokio::test]
async fn a_balancer_is_detected_and_passed_by_websocket() {
    let mut bed = Bed::start().await;
    bed.settings.proxy_addr = address(bed.teleport.balancer_addr());
    for rejects in [false, true] {
        bed.configure(|settings| settings.balancer_rejects_alpn = rejects);
        bed.settings.environment.forget_findings().await;
        assert_eq!(
            handshakes(&bed).await,
            [Port::Balancer, Port::Balancer, Port::Upgraded]
        );
    }
}

#[tokio::test]
async fn the_way_to_the_proxy_is_tested_once_and_again_after_a_failure() {
    let mut bed = Bed::start().await;
    let link = TcpProxy::start(bed.teleport.proxy_addr()).await.unwrap();
    bed.settings.proxy_addr = address(link.address());
    assert_eq!(handshakes(&bed).await, [Port::Proxy, Port::Proxy]);
    assert_eq!(handshakes(&bed).await, [Port::Proxy]);

    link.redirect(bed.teleport.balancer_addr());
    bed.client().ping().await.unwrap_err();
    assert_eq!(
        handshakes(&bed).await,
        [Port::Balancer, Port::Balancer, Port::Upgraded]
    );
    assert_eq!(handshakes(&bed).await, [Port::Balancer, Port::Upgraded]);
}

#[tokio::test]
async fn the_override_replaces_detection() {
    let mut bed = Bed::start().await;
    bed.set_variables(&[(UPGRADE, "true")]);
    assert_eq!(handshakes(&bed).await, [Port::Proxy, Port::Upgraded]);
    let exception = format!("true,{}=false", bed.settings.proxy_addr);
    bed.set_variables(&[(UPGRADE, &exception)]);
    assert_eq!(handshakes(&bed).await, [Port::Proxy]);
}

#[tokio::test]
async fn an_idle_websocket_answers_pings_and_goes_on_working() {
    let mut bed = Bed::start().await;
    bed.settings.proxy_addr = address(bed.teleport.balancer_addr());
    bed.configure(|settings| settings.websocket_ping_interval = Duration::from_millis(20));
    let mut watch = bed.client().watch().await.unwrap();
    let before = bed.teleport.pongs();
    bed.teleport
        .until("pongs", |teleport| teleport.pongs() > before + 2)
        .await
        .unwrap();
    bed.teleport.force_join(CLUSTER, "a");
    assert_eq!(
        next(&mut watch).await,
        Ok(Change::AgentUp(agent(CLUSTER, "a")))
    );
}

#[tokio::test]
async fn a_front_end_that_routes_by_name_needs_the_sni_setting() {
    let mut bed = Bed::start().await;
    bed.configure(|settings| settings.required_sni = Some("front.example.com".into()));
    assert_fails(
        bed.client().ping().await,
        ErrorKind::Unreachable,
        "TLS handshake",
    );
    bed.settings.sni = Some("front.example.com".into());
    bed.client().ping().await.unwrap();

    bed.settings.sni = Some("not a name".into());
    let client = Client::new(
        &bed.settings,
        bed.identity(&IdentitySpec::default()),
        unobserved(),
    );
    assert_fails(client, ErrorKind::Rejected, "SNI");
}

#[tokio::test]
async fn rsa_and_ecdsa_identities_both_work() {
    let bed = Bed::start().await;
    for key in [KeyKind::Rsa, KeyKind::Ecdsa] {
        let roles = ["zebra", "berth", "access"].map(String::from).into();
        let client = bed.client_as(&IdentitySpec {
            key,
            roles,
            ..IdentitySpec::default()
        });
        let identity = client.identity();
        assert_eq!(
            (identity.user(), identity.teleport_cluster()),
            (BOT_USER, CLUSTER_NAME)
        );
        assert_eq!(identity.roles(), ["access", "berth", "zebra"]);
        assert_eq!(client.list_tokens().await, Ok(Vec::new()));
    }
}

#[tokio::test]
async fn a_server_that_the_identity_does_not_vouch_for_is_refused() {
    let (bed, other) = tokio::join!(Bed::start(), Bed::start());
    for sni in [None, Some("front.example.com".to_owned())] {
        let settings = Settings {
            sni,
            ..bed.settings.clone()
        };
        let client = Client::new(
            &settings,
            other.identity(&IdentitySpec::default()),
            unobserved(),
        )
        .unwrap();
        assert_fails(
            client.ping().await,
            ErrorKind::Unreachable,
            "invalid peer certificate",
        );
    }
    assert!(bed.teleport.calls().is_empty());
}

#[tokio::test]
async fn the_client_reconnects_by_itself() {
    let bed = Bed::start().await;
    let client = bed.client();
    let mut watch = client.watch().await.unwrap();
    bed.teleport.go_down();
    assert_fails(
        next(&mut watch).await,
        ErrorKind::Unreachable,
        "WatchEvents",
    );
    // The second of these is sure to have dialed afresh.
    for _ in 0..2 {
        assert_fails(client.ping().await, ErrorKind::Unreachable, "Ping");
    }
    bed.teleport.come_up();
    client.ping().await.unwrap();
}

#[tokio::test]
async fn the_kube_endpoint_follows_what_the_proxy_advertises() {
    let bed = Bed::start().await;
    bed.configure(|settings| settings.public_addr = "public.example.com:443".into());
    let endpoint = bed.client().kube_endpoint().await.unwrap();
    assert_eq!(endpoint.server, "https://public.example.com:443");
    assert_eq!(
        endpoint.tls_server_name.unwrap(),
        "kube-teleport-proxy-alpn.public.example.com"
    );

    bed.configure(|settings| settings.tls_routing = false);
    let endpoint = bed.client().kube_endpoint().await.unwrap();
    let port = bed.teleport.kubernetes_addr().port();
    assert_eq!(
        endpoint.server,
        format!("https://public.example.com:{port}")
    );
    assert_eq!(endpoint.tls_server_name, None);
    assert_eq!(bed.observed(), []);
}

#[tokio::test]
async fn when_find_is_unreadable_no_address_is_guessed() {
    let mut bed = Bed::start().await;
    bed.configure(|settings| settings.find = false);
    assert_fails(
        describe(&bed.settings).await,
        ErrorKind::Rejected,
        "/webapi/find",
    );
    bed.configure(|settings| settings.find = true);
    bed.trust_no_public_roots();
    assert_fails(
        describe(&bed.settings).await,
        ErrorKind::Unreachable,
        "certificate",
    );
}

fn identity_in(teleport_cluster: &str) -> Identity {
    let mut claims = rcgen::CertificateParams::default();
    claims
        .distinguished_name
        .push(rcgen::DnType::OrganizationName, teleport_cluster);
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = claims.self_signed(&key).unwrap().pem();
    Identity::parse((key.serialize_pem() + &certificate + &certificate).as_bytes()).unwrap()
}

#[tokio::test]
async fn a_cluster_name_too_long_for_a_label_is_dialed_by_the_proxys_host() {
    let bed = Bed::start().await;
    let by_name: HostPort = format!("localhost:{}", bed.teleport.proxy_addr().port())
        .parse()
        .unwrap();
    let by_address = &bed.settings.proxy_addr;
    let auth = address(bed.teleport.auth_addr());
    let in_hex = format!("{}.teleport.cluster.local", "61".repeat(31));
    for (length, proxy_addr, auth_addr, sni) in [
        (31, &by_name, None, &*in_hex),
        (32, &by_name, None, "localhost"),
        (32, by_address, None, "teleport.cluster.local"),
        (32, &by_name, Some(auth), "teleport.cluster.local"),
    ] {
        let identity = identity_in(&"a".repeat(length));
        let settings = Settings {
            proxy_addr: proxy_addr.clone(),
            auth_addr,
            ..bed.settings.clone()
        };
        let client = Client::new(&settings, identity.into(), unobserved()).unwrap();
        // The stand-in is another cluster, but has heard the name by then.
        client.ping().await.unwrap_err();
        let hello = bed.teleport.hellos().pop().unwrap();
        assert_eq!(hello.sni.as_deref(), Some(sni));
    }
}
