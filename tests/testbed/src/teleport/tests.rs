//! The stand-in is only of use while it refuses what Teleport refuses.

use chrono::{TimeDelta, Utc};
use tonic::Code;

use super::{
    client::{Client, connect, reissue_request},
    wire::{proto, types},
    *,
};

async fn start(spec: IdentitySpec) -> (Teleport, Identity, Client) {
    let teleport = Teleport::start().await.unwrap();
    let identity = teleport.identity(&spec).unwrap();
    let client = connect(teleport.proxy_addr(), &identity).await.unwrap();
    (teleport, identity, client)
}

fn create(token: &Token) -> proto::CreateTokenV2Request {
    proto::CreateTokenV2Request {
        token: Some(token.to_wire()),
    }
}

#[tokio::test]
async fn tokens_are_validated_and_created_once() {
    let (teleport, _, mut client) = start(IdentitySpec {
        key: KeyKind::Rsa,
        ..Default::default()
    })
    .await;
    for bad in [
        Token::new("a/b", &["Node"]),
        Token::new("a", &[]),
        Token::new("a", &["Node", "node"]),
        Token::new("a", &["Captain"]),
        Token::new("a", &["Node"]).labelled("a b", "c"),
    ] {
        let error = client.create_token_v2(create(&bad)).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument, "{bad:?}");
    }
    let token = Token::new("secret", &["kube"]);
    teleport.inject(Method::CreateToken, Fault::LoseReply, 1);
    for code in [Code::Unavailable, Code::AlreadyExists] {
        assert_eq!(
            client
                .create_token_v2(create(&token))
                .await
                .unwrap_err()
                .code(),
            code
        );
    }
    assert_eq!(teleport.tokens(), [Token::new("secret", &["Kube"])]);
    assert!(
        teleport
            .join("a", "host", "secret", &["kube", "app"])
            .is_err()
    );
    teleport.join("a", "host", "secret", &["kube"]).unwrap();
}

#[tokio::test]
async fn an_expired_token_is_announced_as_deleted() {
    let (teleport, _, mut client) = start(IdentitySpec::default()).await;
    let watch = proto::Watch {
        kinds: vec![types::WatchKind {
            kind: "token".into(),
        }],
        allow_partial_success: false,
    };
    let mut events = client.watch_events(watch).await.unwrap().into_inner();
    teleport.insert_token(
        Token::new("brief", &["Node"]).expiring(Utc::now() + TimeDelta::milliseconds(50)),
    );
    for operation in [
        proto::Operation::Init,
        proto::Operation::Put,
        proto::Operation::Delete,
    ] {
        assert_eq!(
            events.message().await.unwrap().unwrap().operation(),
            operation
        );
    }
    assert_eq!(teleport.deletions()[0].by, Deleter::Expiry);
}

#[tokio::test]
async fn a_reissued_certificate_is_pinned_cut_short_and_useless_at_auth() {
    let (teleport, identity, mut client) = start(IdentitySpec::default()).await;
    let request = reissue_request("a", &identity.public_key, Utc::now() + TimeDelta::days(9));
    let early = client
        .generate_user_certs(request.clone())
        .await
        .unwrap_err();
    assert_eq!(early.code(), Code::InvalidArgument);

    teleport.force_join("a", "host");
    teleport
        .configure(|settings| settings.max_ttl = TimeDelta::days(5))
        .unwrap();
    let certificate = client
        .generate_user_certs(request)
        .await
        .unwrap()
        .into_inner()
        .tls;
    let pinned = Identity {
        certificate: String::from_utf8(certificate).unwrap(),
        ..identity
    };
    let claims = Claims::of_kubeconfig(&teleport.render_kubeconfig("a", &pinned).unwrap()).unwrap();
    assert_eq!(
        (claims.pin.as_deref(), claims.expires),
        (Some("a"), identity.expires)
    );

    let mut client = connect(teleport.auth_addr(), &pinned).await.unwrap();
    assert_eq!(
        client.get_tokens(()).await.unwrap_err().code(),
        Code::PermissionDenied
    );
}

#[tokio::test]
async fn an_identity_gets_only_what_it_was_granted() {
    let spec = IdentitySpec {
        allow_reissue: false,
        roles: vec!["visitor".into()],
        ..Default::default()
    };
    let (teleport, identity, mut client) = start(spec).await;
    teleport.force_join("a", "host");
    let request = reissue_request("a", &identity.public_key, identity.expires);
    assert_eq!(
        client
            .generate_user_certs(request)
            .await
            .unwrap_err()
            .code(),
        Code::PermissionDenied
    );
    assert_eq!(
        client.get_tokens(()).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    let list = proto::ListResourcesRequest {
        resource_type: "kube_server".into(),
        ..Default::default()
    };
    assert_eq!(
        client
            .list_resources(list)
            .await
            .unwrap()
            .into_inner()
            .resources,
        []
    );
}

#[tokio::test]
async fn only_the_new_authorities_count_after_a_rotation() {
    let (teleport, old, _) = start(IdentitySpec::default()).await;
    let works = async |identity: &Identity| match connect(teleport.proxy_addr(), identity).await {
        Ok(mut client) => client.get_tokens(()).await.is_ok(),
        Err(_) => false,
    };
    teleport.start_ca_rotation().unwrap();
    let new = teleport.identity(&IdentitySpec::default()).unwrap();
    assert!(works(&old).await && works(&new).await);
    teleport.finish_ca_rotation().unwrap();
    assert!(!works(&old).await && works(&new).await);
    teleport.go_down();
    assert!(!works(&new).await);
}

#[tokio::test]
async fn heartbeats_keep_labels_and_leave_an_expired_record_listed() {
    let (teleport, _, mut client) = start(IdentitySpec::default()).await;
    let past = Utc::now() - TimeDelta::hours(1);
    teleport.register("a", "dead", Record::default().expiring(past));
    teleport.register("a", "live", Record::default().labelled("team", "blue"));
    teleport.heartbeat();

    let list = proto::ListResourcesRequest {
        resource_type: "kube_server".into(),
        ..Default::default()
    };
    let listed = client.list_resources(list).await.unwrap().into_inner();
    let [dead, live] = [0, 1].map(|at| listed.resources[at].kubernetes_server.clone().unwrap());
    assert_eq!(wire::time(dead.metadata.unwrap().expires), Some(past));
    let outer = live.metadata.unwrap();
    let inner = live.spec.unwrap().cluster.unwrap();
    assert!(wire::time(outer.expires).unwrap() > Utc::now());
    assert!(outer.labels.is_empty());
    assert_eq!(inner.metadata.unwrap().labels["team"], "blue");
}

#[tokio::test]
async fn each_role_of_the_chart_needs_its_system_role() {
    let teleport = Teleport::start().await.unwrap();
    teleport.insert_token(Token::new("kube", &["Kube"]));
    teleport.insert_token(Token::new(
        "all",
        &["Kube", "App", "Db", "Discovery", "MDM"],
    ));
    for role in ["app", "db", "discovery", "jamf"] {
        assert!(teleport.join("a", "host", "kube", &["kube", role]).is_err());
        teleport.join("a", "host", "all", &["kube", role]).unwrap();
    }
}

#[tokio::test]
async fn an_upsert_needs_both_rights_and_a_list_obeys_its_filter() {
    let (teleport, _, mut client) = start(IdentitySpec::default()).await;
    teleport.insert_token(Token::new("a", &["Node"]));
    teleport.insert_token(Token::new("b", &["Node"]));
    let changed = create(&Token::new("a", &["Kube"]));
    let refusal = client.upsert_token_v2(changed.clone()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied);
    teleport
        .configure(|settings| {
            settings
                .roles
                .get_mut(BOT_ROLE)
                .unwrap()
                .push(Right::UpdateTokens)
        })
        .unwrap();
    client.upsert_token_v2(changed.clone()).await.unwrap();

    let request = proto::ListProvisionTokensRequest {
        filter_roles: vec!["Kube".into(), "App".into()],
        ..Default::default()
    };
    let listed = client.list_provision_tokens(request).await.unwrap();
    assert_eq!(listed.into_inner().tokens, Vec::from_iter(changed.token));
}

#[tokio::test]
async fn a_kubernetes_token_needs_an_account_and_a_jwks_that_is_read_only_at_a_join() {
    let (teleport, _, mut client) = start(IdentitySpec::default()).await;
    let token = |accounts: &[&str], jwks: &str| {
        let trust = Trust {
            accounts: accounts.iter().map(|&account| account.into()).collect(),
            jwks: jwks.into(),
        };
        Token {
            trust: Some(trust),
            ..Token::new("named", &["Kube"])
        }
    };
    for bad in [
        token(&[], "{}"),
        token(&["agent"], "{}"),
        token(&["ns:agent"], ""),
    ] {
        let error = client.create_token_v2(create(&bad)).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument, "{bad:?}");
    }
    client
        .create_token_v2(create(&token(&["ns:agent"], "junk")))
        .await
        .unwrap();
    for jwt in [None, Some("e30.e30.e30")] {
        let joined =
            teleport.join_with_labels("a", "host", "named", jwt, &["kube"], &Default::default());
        assert!(joined.is_err());
    }
}

/// OpenSSH checks the certificate's signature as it reads it.
#[tokio::test]
async fn openssh_reads_the_ssh_certificate_and_finds_the_identitys_key_in_it() {
    let teleport = Teleport::start().await.unwrap();
    let files = Scratch::new().unwrap();
    let ssh_keygen = async |args: &[&str], text: &str| {
        let mut command = crate::Tool::SshKeygen.command().await.unwrap();
        command
            .args(args)
            .arg("-f")
            .arg(files.write("input", text).unwrap());
        crate::process::run(&mut command).await.unwrap().success()
    };
    for key in [KeyKind::Rsa, KeyKind::Ecdsa] {
        let identity = teleport
            .identity(&IdentitySpec {
                key,
                ..Default::default()
            })
            .unwrap();
        let public = ssh_keygen(&["-i", "-mPKCS8"], &identity.public_key).await;
        let fingerprint = ssh_keygen(&["-l"], &public).await;
        let shown = ssh_keygen(&["-L"], &identity.ssh_certificate).await;
        assert!(
            shown.contains(fingerprint.split(' ').nth(1).unwrap()),
            "{shown}"
        );
        ssh_keygen(&["-l"], identity.ssh_ca.splitn(3, ' ').last().unwrap()).await;
    }
}
