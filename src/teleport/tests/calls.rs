use futures::FutureExt;
use testbed::teleport::{self as stand_in, BOT_ROLE, Fault, Flaw, Method, Right};

use super::*;
use crate::credential::{Kubeconfig, KubeconfigError, fixtures};

#[tokio::test]
async fn a_token_is_stored_with_its_roles_and_labels() {
    let bed = Bed::start().await;
    let token = new_token();
    let wanted = registration(agent_roles("kube,app"));
    bed.client().create_token(&token, &wanted).await.unwrap();
    let expected = stand_in::Token::new(token.expose(), &["Kube", "App"])
        .labelled("cluster", "berth-test-cluster")
        .labelled("roles", "kube,app")
        .labelled("berth.dev/management-cluster", "berth-test")
        .expiring(wanted.expires_at.unwrap());
    assert_eq!(bed.teleport.tokens(), [expected]);
}

#[tokio::test]
async fn creating_again_after_a_lost_reply_succeeds_and_changes_nothing() {
    let bed = Bed::start().await;
    let client = bed.client();
    let token = new_token();
    bed.teleport
        .inject(Method::CreateToken, Fault::LoseReply, 1);
    let first = registration(Roles::Node);
    assert_fails(
        client.create_token(&token, &first).await,
        ErrorKind::Unreachable,
        "Unavailable",
    );
    client
        .create_token(&token, &registration(agent_roles("kube")))
        .await
        .unwrap();
    assert_eq!(client.get_token(&token).await, Ok(Some(first)));
    assert_eq!(
        bed.observed(),
        [
            ("CreateTokenV2", "Unavailable"),
            ("CreateTokenV2", "AlreadyExists"),
            ("GetToken", "Ok")
        ]
    );
}

#[tokio::test]
async fn labelled_tokens_are_listed_by_page_or_all_at_once() {
    let bed = Bed::start().await;
    for n in 0..4 {
        bed.teleport.insert_token(
            stand_in::Token::new(format!("t{n}"), &["Node"]).labelled("cluster", CLUSTER),
        );
        bed.teleport
            .insert_token(stand_in::Token::new(format!("t{n}-foreign"), &["Node"]));
    }
    bed.configure(|settings| settings.page_size = 3);
    let listed = bed.client().list_tokens().await.unwrap();
    let names: Vec<_> = listed.iter().map(|(token, _)| token.expose()).collect();
    assert_eq!(names, ["t0", "t1", "t2", "t3"]);
    assert_eq!(bed.observed(), [("ListProvisionTokens", "Ok"); 3]);

    bed.configure(|settings| settings.paged_tokens = false);
    assert_eq!(bed.client().list_tokens().await, Ok(listed));
    assert_eq!(
        bed.observed()[3..],
        [
            ("ListProvisionTokens", "Unimplemented"),
            ("GetTokens", "Ok")
        ]
    );
}

#[tokio::test]
async fn agents_are_listed_by_page() {
    let bed = Bed::start().await;
    bed.configure(|settings| settings.page_size = 2);
    let joined = [agent("a", "1"), agent("a", "2"), agent("b", "3")];
    for Agent { cluster, host, .. } in &joined {
        bed.teleport.force_join(cluster, host);
    }
    let listed = bed.client().list_agents().await.unwrap();
    assert_eq!(
        Vec::from_iter(listed.into_iter().map(without_expiry)),
        joined
    );
    assert_eq!(bed.observed(), [("ListResources", "Ok"); 2]);
}

#[tokio::test]
async fn a_watch_reports_each_replica_and_then_its_own_end() {
    let bed = Bed::start().await;
    bed.teleport.force_join(CLUSTER, "before");
    let mut watch = bed.client().watch().await.unwrap();
    assert!(
        watch.next().now_or_never().is_none(),
        "nothing is replayed, and cancelling loses nothing"
    );

    bed.teleport
        .insert_token(stand_in::Token::new("not-a-change", &["Node"]));
    bed.teleport.force_join(CLUSTER, "after");
    bed.teleport.leave(CLUSTER, "before");
    assert_eq!(
        next(&mut watch).await,
        Ok(Change::AgentUp(agent(CLUSTER, "after")))
    );
    assert_eq!(
        next(&mut watch).await,
        Ok(Change::AgentDown(Agent {
            labels: Default::default(),
            ..agent(CLUSTER, "before")
        }))
    );

    bed.teleport.cut_streams();
    assert_fails(
        next(&mut watch).await,
        ErrorKind::Unreachable,
        "WatchEvents",
    );
    assert_fails(
        next(&mut watch).await,
        ErrorKind::Unreachable,
        "ended the stream",
    );
}

#[tokio::test]
async fn a_bot_that_may_not_read_tokens_still_watches_agents() {
    let bed = Bed::start().await;
    bed.configure(|settings| settings.roles = [(BOT_ROLE.into(), vec![Right::SeeClusters])].into());
    let mut watch = bed.client().watch().await.unwrap();
    assert!(!watch.covers_tokens());
    bed.teleport.force_join(CLUSTER, "a");
    assert_eq!(
        next(&mut watch).await,
        Ok(Change::AgentUp(agent(CLUSTER, "a")))
    );
}

#[tokio::test]
async fn each_kubeconfig_has_its_own_key_and_the_lifetime_granted() {
    let bed = Bed::start().await;
    bed.teleport.force_join(CLUSTER, "a");
    let client = bed.client();
    let issue = async |ttl| {
        client
            .issue_kubeconfig(CLUSTER, &fixtures::endpoint(), ttl)
            .await
            .unwrap()
    };
    let hours_left = |kubeconfig: &Kubeconfig| {
        (kubeconfig.not_after() - Utc::now() + TimeDelta::minutes(30)).num_hours()
    };

    let short = issue(HOUR).await;
    let long = issue(1000 * HOUR).await;
    assert_eq!((hours_left(&short), hours_left(&long)), (1, 30));
    assert!(short.connection().unwrap().key_pem != long.connection().unwrap().key_pem);
    bed.configure(|settings| settings.max_ttl = TimeDelta::hours(1000));
    assert_eq!(
        issue(Duration::MAX).await.not_after(),
        client.identity().not_after()
    );
}

#[tokio::test]
async fn an_identity_that_may_not_reissue_is_told_what_to_set() {
    let bed = Bed::start().await;
    bed.teleport.force_join(CLUSTER, "a");
    let client = bed.client_as(&IdentitySpec {
        allow_reissue: false,
        ..IdentitySpec::default()
    });
    let result = client
        .issue_kubeconfig(CLUSTER, &fixtures::endpoint(), HOUR)
        .await;
    assert_fails(result, ErrorKind::ReissueDenied, "allow_reissue");
}

#[tokio::test]
async fn the_probe_is_authenticated_with_and_without_tls_routing() {
    let bed = Bed::start().await;
    bed.teleport.force_join(CLUSTER, "a");
    for tls_routing in [true, false] {
        bed.configure(|settings| settings.tls_routing = tls_routing);
        let client = bed.client();
        let endpoint = client.kube_endpoint().await.unwrap();
        let kubeconfig = client
            .issue_kubeconfig(CLUSTER, &endpoint, HOUR)
            .await
            .unwrap();
        // Teleport lets it in, but there is no API server behind the agent.
        let error = probe(&kubeconfig, &bed.settings.environment, bed.settings.timeout)
            .await
            .unwrap_err();
        assert_eq!(
            error,
            ProbeError::Refused(http::StatusCode::BAD_GATEWAY, Cause::Other)
        );
    }
    let calls = bed.teleport.calls_of(Method::Kubernetes);
    assert_eq!(
        calls.iter().map(|call| &call.name).collect::<Vec<_>>(),
        [CLUSTER; 2]
    );
}

#[tokio::test]
async fn flaws_in_kubeconfigs_of_tbot_are_visible() {
    let bed = Bed::start().await;
    let parse = |flaw| {
        Kubeconfig::parse(
            bed.teleport
                .flawed_kubeconfig(CLUSTER, flaw)
                .unwrap()
                .into(),
        )
    };
    assert!(parse(Flaw::Expired).unwrap().not_after() < Utc::now());
    assert_ne!(parse(Flaw::OtherCluster).unwrap().pinned_to(), CLUSTER);
    assert_eq!(parse(Flaw::Unpinned), Err(KubeconfigError::NotPinned));
    assert_eq!(
        parse(Flaw::MismatchedKey),
        Err(x509::X509Error::KeyMismatch.into())
    );
    assert!(parse(Flaw::Truncated).is_err());
}
