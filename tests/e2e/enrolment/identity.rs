//! The operator's identity is followed live, from a Secret or a file.

use std::os::unix::fs::symlink;

use chrono::TimeDelta;
use serde_json::json;
use testbed::World;
use testbed::teleport::{IdentitySpec, KeyKind, Method};

use super::{assert_opens, claims, joined, message, next_kubeconfig};
use crate::world;

fn with_role(role: &str) -> IdentitySpec {
    let mut spec = IdentitySpec::default();
    spec.roles.push(role.into());
    spec
}

/// Replaces the file `identity` as the kubelet does: by renaming a link to its directory.
fn project(world: &World, revision: &str, spec: &IdentitySpec) {
    let root = world.files.path();
    std::fs::create_dir(root.join(revision)).unwrap();
    let identity = world.teleport.identity(spec).unwrap();
    std::fs::write(root.join(revision).join("identity"), identity.file()).unwrap();
    symlink(revision, root.join("..data_tmp")).unwrap();
    std::fs::rename(root.join("..data_tmp"), root.join("..data")).unwrap();
}

#[tokio::test]
async fn each_fault_of_the_secret_is_named_until_a_good_identity_arrives() {
    let world = world().start().await;
    world.identity_secret().delete().await;
    let _berth = world.start_berth().await;
    let cluster = joined(&world, "a").await;
    cluster.state("pending").await;
    cluster.node_token().exists().await;
    cluster.reason("BotReady", "IdentityMissing").await;

    world
        .identity_secret()
        .create(json!({"stringData": {"identity": "not an identity"}}))
        .await;
    cluster.reason("BotReady", "IdentityInvalid").await;

    world
        .issue_identity(&IdentitySpec {
            lifetime: TimeDelta::hours(-1),
            ..Default::default()
        })
        .await;
    cluster.reason("BotReady", "IdentityExpired").await;

    world
        .issue_identity(&IdentitySpec {
            allow_reissue: false,
            ..Default::default()
        })
        .await;
    let access = cluster.reason("BotReady", "ReissueNotAllowed").await;
    assert!(message(&access, "BotReady").contains("allow_reissue"));
    cluster.condition("TokensReady").await;
    cluster.reason("Ready", "ReissueNotAllowed").await;
    assert!(
        world
            .teleport
            .calls_of(Method::GenerateUserCerts)
            .is_empty()
    );

    world
        .issue_identity(&IdentitySpec {
            key: KeyKind::Rsa,
            ..Default::default()
        })
        .await;
    assert_opens(&world, &cluster.kubeconfig().await).await;
    cluster.condition("Ready").await;
}

#[tokio::test]
async fn a_renewed_identity_replaces_the_old_one_on_the_wire() {
    let world = world().start().await;
    let short = IdentitySpec {
        lifetime: TimeDelta::hours(1),
        ..Default::default()
    };
    let first = world.issue_identity(&short).await;
    let berth = world.start_berth().await;
    let before = joined(&world, "before").await;
    assert_eq!(claims(&before.kubeconfig().await).expires, first.expires);

    let second = world
        .issue_identity(&IdentitySpec {
            lifetime: TimeDelta::hours(2),
            ..short
        })
        .await;
    let expiry = second.expires.timestamp() as f64;
    berth
        .metric(
            "berth_next_expiry_timestamp_seconds",
            &[("kind", "identity")],
            |at| at == expiry,
        )
        .await;

    let after = joined(&world, "after").await;
    assert_eq!(claims(&after.kubeconfig().await).expires, second.expires);
    assert_eq!(
        claims(&before.kubeconfig().await).expires,
        first.expires,
        "it is not due yet"
    );
}

#[tokio::test]
async fn a_file_is_followed_from_absence_through_a_symlink_swap() {
    let world = world().start().await;
    let path = world.files.path().join("identity");
    symlink("..data/identity", &path).unwrap();
    let _berth = world
        .berth()
        .args(["--identity-file", path.to_str().unwrap()])
        .start()
        .await;
    let cluster = joined(&world, "a").await;
    cluster.reason("BotReady", "IdentityMissing").await;

    project(&world, "..1", &with_role("first"));
    let kubeconfig = cluster.kubeconfig().await;
    assert!(claims(&kubeconfig).roles.contains(&"first".into()));

    project(&world, "..2", &with_role("second"));
    let kubeconfig = next_kubeconfig(&cluster, &kubeconfig).await;
    assert!(claims(&kubeconfig).roles.contains(&"second".into()));
}

#[tokio::test]
async fn an_identity_that_runs_out_takes_the_kubeconfig_with_it_until_it_is_renewed() {
    let world = world().start().await;
    world.identity_secret().delete().await;
    let _berth = world.start_berth().await;
    let cluster = joined(&world, "a").await;
    cluster.reason("BotReady", "IdentityMissing").await;
    let revisions = cluster.secret().record().await;

    let spec = IdentitySpec {
        lifetime: TimeDelta::seconds(8),
        ..Default::default()
    };
    let identity = world.issue_identity(&spec).await;
    assert_eq!(cluster.state("expired").await.kubeconfig(), None);
    cluster.reason("BotReady", "IdentityExpired").await;
    let published = revisions
        .all()
        .await
        .iter()
        .flatten()
        .find_map(|secret| secret.kubeconfig());
    assert_eq!(claims(&published.unwrap()).expires, identity.expires);
    let issued = world.teleport.calls_of(Method::GenerateUserCerts);
    assert_eq!(
        issued.len(),
        1,
        "a second certificate could not have lasted longer"
    );

    world.issue_identity(&IdentitySpec::default()).await;
    assert_opens(&world, &cluster.kubeconfig().await).await;
}
