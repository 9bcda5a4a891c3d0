//! No token or key shows anywhere but in a Secret's data.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testbed::proxy::Match;
use testbed::teleport::{Fault, IdentitySpec, Method};
use tonic::Code;

use super::RENEW;
use crate::deletion::is_retired;
use crate::world;

/// The ways in which a secret could be printed.
fn spellings(secret: &str) -> [String; 3] {
    let bytes = format!("{:?}", secret.as_bytes());
    let base64 = BASE64_STANDARD.encode(secret);
    [
        secret.into(),
        base64.trim_end_matches('=').into(),
        bytes.trim_matches(['[', ']']).into(),
    ]
}

/// The line of a P-256 key's PEM that holds most of the private scalar.
fn private_line(pem: &str) -> String {
    pem.lines().nth(2).unwrap().into()
}

#[tokio::test]
async fn nothing_leaks_at_trace_level_while_teleport_quotes_tokens_in_its_errors() {
    let world = world().start().await;
    let identity = world.issue_identity(&IdentitySpec::default()).await;
    let berth = world.berth().args(["--log-level", "trace"]).start().await;
    let cluster = world.ready_cluster("a").await;
    let kubeconfig: Value = serde_saphyr::from_str(&cluster.kubeconfig().await).unwrap();

    for (index, code) in [Code::PermissionDenied, Code::InvalidArgument, Code::Unknown]
        .into_iter()
        .enumerate()
    {
        world
            .teleport
            .inject(Method::CreateToken, Fault::Refuse(code), usize::MAX);
        let refused = world.create_cluster(&format!("refused-{index}")).await;
        let reason = if code == Code::PermissionDenied {
            "TeleportDenied"
        } else {
            "TeleportError"
        };
        refused.reason("Ready", reason).await;
    }
    world.teleport.clear_faults();
    cluster.annotate(RENEW, Some("1")).await;
    cluster
        .access()
        .until("is renewed", |now| now["status"]["observedRenew"] == "1")
        .await;
    world
        .teleport
        .inject(Method::DeleteToken, Fault::Refuse(Code::Unknown), 2);
    let ledger = cluster.ledger().await;
    cluster.delete().await;
    is_retired(&ledger).await;

    let key = kubeconfig["users"][0]["user"]["client-key-data"]
        .as_str()
        .unwrap();
    let key_pem = String::from_utf8(BASE64_STANDARD.decode(key).unwrap()).unwrap();
    let mut secrets = vec![
        key.into(),
        private_line(&key_pem),
        private_line(&identity.key),
    ];
    secrets.extend(
        world
            .teleport
            .calls_of(Method::CreateToken)
            .into_iter()
            .map(|call| call.name),
    );

    // Every Event, status and ConfigMap that berth ever wrote, and the metadata of its Secrets.
    let writes = world
        .api
        .requests(Match::writes())
        .into_iter()
        .map(|write| {
            let body = write.json();
            if write.resource == "secrets" {
                body["metadata"].clone()
            } else {
                body
            }
        });
    let written = json!(Vec::from_iter(writes)).to_string();
    assert!(written.contains("TeleportDenied") && berth.logs().contains("TeleportDenied"));
    for (place, text) in [
        ("log", berth.logs()),
        ("metrics", berth.metrics().await.text),
        ("objects", written),
    ] {
        for spelling in secrets.iter().flat_map(|secret| spellings(secret)) {
            assert!(!text.contains(&spelling), "{spelling} shows in the {place}");
        }
    }
}
