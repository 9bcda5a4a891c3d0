use testbed::{
    proxy::{Link, TcpProxy},
    teleport::{Fault, Method},
};
use tokio::{net::TcpSocket, task::JoinSet};
use tonic::Code;

use super::*;
use crate::{
    credential::{Kubeconfig, fixtures},
    teleport::client::MAX_CALLS,
};

#[tokio::test]
async fn errors_never_quote_what_teleport_said() {
    let bed = Bed::start().await;
    let client = bed.client();
    let token = new_token();
    for (code, kind) in [
        (Code::Unknown, ErrorKind::Rejected),
        (Code::Unavailable, ErrorKind::Unreachable),
        (Code::ResourceExhausted, ErrorKind::Unreachable),
        (Code::PermissionDenied, ErrorKind::Denied),
        (Code::InvalidArgument, ErrorKind::Rejected),
    ] {
        for method in [Method::CreateToken, Method::GetToken, Method::DeleteToken] {
            bed.teleport.inject(method, Fault::Refuse(code), 1);
        }
        for error in [
            client
                .create_token(&token, &registration(Roles::Node))
                .await
                .unwrap_err(),
            client.get_token(&token).await.unwrap_err(),
            client.delete_token(&token).await.unwrap_err(),
        ] {
            assert_eq!(error.kind(), kind, "{error}");
            assert!(!format!("{error} {error:?}").contains(token.expose()));
            assert!(std::error::Error::source(&error).is_none());
        }
    }
}

#[tokio::test]
async fn a_denial_names_the_missing_right() {
    let bed = Bed::start().await;
    bed.configure(|settings| settings.roles.clear());
    let client = bed.client();
    let token = new_token();
    let created = client
        .create_token(&token, &registration(Roles::Node))
        .await;
    assert_fails(created, ErrorKind::Denied, "`create` on `token`");
    assert_fails(
        client.delete_token(&token).await,
        ErrorKind::Denied,
        "`delete` on `token`",
    );
    assert_fails(
        client.list_tokens().await,
        ErrorKind::Denied,
        "`list` and `read` on `token`",
    );
}

#[tokio::test]
async fn a_closed_port_is_named() {
    let mut bed = Bed::start().await;
    // Bound, so that nothing else takes the port, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    bed.settings.proxy_addr = address(socket.local_addr().unwrap());
    let words = format!(
        "connecting to {}: Connection refused",
        bed.settings.proxy_addr
    );
    assert_fails(bed.client().ping().await, ErrorKind::Unreachable, &words);
    assert_eq!(bed.observed(), [("Ping", "Unavailable")]);
}

#[tokio::test]
async fn an_expired_identity_gets_nowhere() {
    let bed = Bed::start().await;
    let client = bed.client_as(&IdentitySpec {
        lifetime: -TimeDelta::hours(1),
        ..IdentitySpec::default()
    });
    assert_fails(client.ping().await, ErrorKind::Unreachable, "identity");
    assert!(bed.teleport.calls().is_empty());
}

#[tokio::test]
async fn a_call_that_is_never_answered_times_out() {
    let bed = Bed::start().await;
    bed.teleport
        .inject(Method::WatchEvents, Fault::WithholdReply, 1);
    let client = bed.client();
    let give_up = async {
        let arrived = |teleport: &Teleport| !teleport.calls().is_empty();
        bed.teleport.until("the call", arrived).await.unwrap();
        tokio::time::pause();
        tokio::time::advance(PATIENT).await;
    };
    let (watch, ()) = tokio::join!(client.watch(), give_up);
    assert_fails(watch, ErrorKind::Unreachable, "timed out after 60s");
    assert_eq!(bed.observed(), [("WatchEvents", "DeadlineExceeded")]);
}

#[tokio::test]
async fn a_silent_network_times_out_everything() {
    let mut bed = Bed::start().await;
    let link = TcpProxy::start(bed.teleport.proxy_addr()).await.unwrap();
    link.set(Link::BlackHole);
    bed.configure(|settings| settings.public_addr = link.address().to_string());
    bed.settings.proxy_addr = address(link.address());
    bed.settings.timeout = IMPATIENT;
    assert_fails(
        bed.client().kube_endpoint().await,
        ErrorKind::Unreachable,
        "timed out",
    );

    let text = bed
        .teleport
        .kubeconfig(CLUSTER, TimeDelta::hours(1))
        .unwrap();
    let error = probe(
        &Kubeconfig::parse(text.into()).unwrap(),
        &bed.settings.environment,
        bed.settings.timeout,
    )
    .await
    .unwrap_err();
    assert!(error.to_string().contains("timed out"), "{error}");
}

#[tokio::test]
async fn stuck_token_calls_are_bounded_and_do_not_delay_a_kubeconfig() {
    let bed = Bed::start().await;
    bed.teleport.force_join(CLUSTER, "a");
    bed.teleport
        .inject(Method::GetToken, Fault::WithholdReply, usize::MAX);
    let client = bed.client();
    let mut stuck = JoinSet::new();
    for _ in 0..3 * MAX_CALLS {
        let client = client.clone();
        stuck.spawn(async move { client.get_token(&new_token()).await });
    }
    let arrived = |teleport: &Teleport| teleport.calls_of(Method::GetToken).len();
    bed.teleport
        .until("the calls", |teleport| arrived(teleport) >= MAX_CALLS)
        .await
        .unwrap();
    client
        .issue_kubeconfig(CLUSTER, &fixtures::endpoint(), HOUR)
        .await
        .unwrap();
    assert_eq!(arrived(&bed.teleport), MAX_CALLS);
    assert!(stuck.try_join_next().is_none());
}

#[tokio::test]
async fn a_deleted_bot_is_a_denial_and_no_news_of_tokens_or_agents() {
    let bed = Bed::start().await;
    let client = bed.client();
    let token = new_token();
    bed.teleport.delete_bot();
    let endpoint = fixtures::endpoint();
    for result in [
        client.ping().await.map(drop),
        client.get_token(&token).await.map(drop),
        client.delete_token(&token).await,
        client.watch().await.map(drop),
        client
            .issue_kubeconfig(CLUSTER, &endpoint, HOUR)
            .await
            .map(drop),
    ] {
        assert_fails(result, ErrorKind::Denied, "no longer exists");
    }
    bed.teleport.restore_bot();
    assert_eq!(client.get_token(&token).await, Ok(None));
}

#[tokio::test]
async fn not_found_is_believed_only_if_a_ping_succeeds() {
    let bed = Bed::start().await;
    let client = bed.client();
    let absent = new_token();
    for (code, kind, words) in [
        (Code::NotFound, ErrorKind::Denied, "no longer exists"),
        (Code::Unavailable, ErrorKind::Unreachable, "Ping"),
    ] {
        bed.teleport.inject(Method::Ping, Fault::Refuse(code), 2);
        assert_fails(client.get_token(&absent).await, kind, words);
        assert_fails(client.delete_token(&absent).await, kind, words);
    }
    assert_eq!(client.delete_token(&absent).await, Ok(()));
}
