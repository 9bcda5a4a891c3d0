//! What must hold of any Teleport. These run against a live one when the `BERTH_LIVE_*`
//! variables of CONTRIBUTING.md are set, and against the stand-in otherwise.

use std::env;

use testbed::ControlPlane;

use super::*;

struct Subject {
    client: Client,
    settings: Settings,
    kube_cluster: String,
    stand_in: Option<Teleport>,
}

async fn subject() -> Subject {
    let variable = |name| env::var(format!("BERTH_LIVE_{name}")).ok();
    match ["PROXY_ADDR", "IDENTITY_FILE", "KUBE_CLUSTER"].map(variable) {
        [Some(proxy_addr), Some(identity_file), Some(kube_cluster)] => {
            let identity = Identity::parse(&std::fs::read(identity_file).unwrap()).unwrap();
            let settings = Settings {
                proxy_addr: proxy_addr.parse().unwrap(),
                auth_addr: variable("AUTH_ADDR").map(|address| address.parse().unwrap()),
                sni: variable("SNI"),
                timeout: PATIENT,
                environment: Environment::from_process(),
            };
            let client = Client::new(&settings, identity.into(), unobserved()).unwrap();
            Subject {
                client,
                settings,
                kube_cluster,
                stand_in: None,
            }
        }
        [None, None, None] => {
            let bed = Bed::start().await;
            bed.teleport.force_join(CLUSTER, "host-1");
            Subject {
                client: bed.client(),
                settings: bed.settings,
                kube_cluster: CLUSTER.into(),
                stand_in: Some(bed.teleport),
            }
        }
        _ => panic!(
            "set all of BERTH_LIVE_PROXY_ADDR, BERTH_LIVE_IDENTITY_FILE and BERTH_LIVE_KUBE_CLUSTER"
        ),
    }
}

/// Teleport reads through a cache, which may lag a write.
async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let mut tick = tokio::time::interval(Duration::from_millis(200));
    let wait = async {
        while !holds().await {
            tick.tick().await;
        }
    };
    tokio::time::timeout(PATIENT, wait).await.expect(what);
}

#[tokio::test]
async fn ping_names_the_cluster_of_the_identity() {
    let Subject { client, .. } = &subject().await;
    let pong = client.ping().await.unwrap();
    assert_eq!(pong.cluster_name, client.identity().teleport_cluster());
    assert!(semver::Version::parse(&pong.server_version).unwrap().major >= 17);
}

#[tokio::test]
async fn a_token_is_created_found_and_deleted() {
    let Subject { client, .. } = &subject().await;
    for roles in [Roles::Node, agent_roles("kube"), agent_roles("kube,app")] {
        let token = new_token();
        let wanted = registration(roles);
        assert_eq!(client.get_token(&token).await, Ok(None));
        client.create_token(&token, &wanted).await.unwrap();
        assert_eq!(client.get_token(&token).await, Ok(Some(wanted.clone())));
        let entry = (token.clone(), wanted);
        eventually("listed", async || {
            client.list_tokens().await.unwrap().contains(&entry)
        })
        .await;

        client.delete_token(&token).await.unwrap();
        eventually("gone", async || client.get_token(&token).await == Ok(None)).await;
        assert_eq!(client.delete_token(&token).await, Ok(()));
    }
}

#[tokio::test]
async fn a_watch_reports_a_deleted_token() {
    let Subject { client, .. } = &subject().await;
    let mut watch = client.watch().await.unwrap();
    assert!(watch.covers_tokens());
    let token = new_token();
    client
        .create_token(&token, &registration(Roles::Node))
        .await
        .unwrap();
    client.delete_token(&token).await.unwrap();
    let deleted =
        async { while watch.next().await.unwrap() != Change::TokenDeleted(token.clone()) {} };
    tokio::time::timeout(PATIENT, deleted).await.unwrap();
}

#[tokio::test]
async fn an_issued_kubeconfig_reaches_its_cluster() {
    let Subject {
        client,
        settings,
        kube_cluster,
        stand_in,
    } = &subject().await;
    let mut control_plane = None;
    if let Some(teleport) = stand_in {
        let started = control_plane.insert(ControlPlane::start().await.unwrap());
        teleport.forward_to(started.client().unwrap());
    }
    let agents = client.list_agents().await.unwrap();
    assert!(
        agents.iter().any(|agent| agent.cluster == *kube_cluster),
        "{agents:?}"
    );

    let endpoint = client.kube_endpoint().await.unwrap();
    let kubeconfig = client
        .issue_kubeconfig(kube_cluster, &endpoint, HOUR)
        .await
        .unwrap();
    assert_eq!(kubeconfig.pinned_to(), kube_cluster);
    assert!(kubeconfig.not_after() > Utc::now());
    assert_eq!(
        probe(&kubeconfig, &settings.environment, settings.timeout).await,
        Ok(())
    );
}

#[tokio::test]
async fn no_kubeconfig_is_issued_before_an_agent_joins() {
    let Subject { client, .. } = &subject().await;
    let endpoint = client.kube_endpoint().await.unwrap();
    let result = client
        .issue_kubeconfig("berth-test-no-such-cluster", &endpoint, HOUR)
        .await;
    assert_fails(result, ErrorKind::AgentUnknown, "no agent");
}
