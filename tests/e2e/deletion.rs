//! A deletion that berth witnesses revokes every token, whatever is in the way. No other does.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::json;
use testbed::proxy::{Link, Match, Verb};
use testbed::world::{Cluster, Object, Snapshot};
use testbed::{World, eventually};

use crate::backup::token_holders;
use crate::enrolment::{assert_one_token_per_purpose, joined, live_tokens};

/// Everything that berth makes for a Cluster, but for its ledger.
pub fn objects(cluster: &Cluster) -> [Object; 7] {
    [
        cluster.secret(),
        cluster.access(),
        cluster.node_token(),
        cluster.agent_config(),
        cluster.agent_token(),
        cluster.tbot_config(),
        cluster.staging(),
    ]
}

pub async fn nothing_is_left(cluster: &Cluster<'_>, ledger: &Object) {
    for object in objects(cluster) {
        object.gone().await;
    }
    is_retired(ledger).await;
}

/// What a Cluster loses although it only vanished. All else may be needed where it lives on.
pub async fn its_kubeconfigs_and_status_go(cluster: &Cluster<'_>) {
    for object in [
        cluster.secret(),
        cluster.access(),
        cluster.tbot_config(),
        cluster.staging(),
    ] {
        object.gone().await;
    }
}

/// Waits until a ledger is gone, or has no token left. One whose Cluster had an agent stays for
/// some minutes, to watch for its return.
pub async fn is_retired(ledger: &Object) {
    eventually("the ledger to be retired", async || {
        ledger.get().await.is_none_or(|secret| !has_tokens(&secret))
    })
    .await;
}

fn has_tokens(secret: &Snapshot) -> bool {
    let ledger = secret.yaml("ledger.json");
    let has_any = |list| {
        ledger[list]
            .as_array()
            .is_some_and(|tokens| !tokens.is_empty())
    };
    has_any("tokens") || has_any("revokedTokens") || ledger["kubernetesToken"].is_object()
}

async fn revocation_is_finished_later(outage: Link) {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    let ledger = cluster.ledger().await;

    world.link.set(outage);
    let asked = Instant::now();
    cluster.delete().await;
    cluster.gone().await;
    assert!(asked.elapsed() < Duration::from_secs(30));
    assert_eq!(cluster.secret().get().await, None);

    berth.kill().await;
    world.link.set(Link::Refuse);
    let _berth = world.start_berth().await;
    let other = world.create_cluster("other").await;
    other.reason("Ready", "TeleportUnreachable").await;
    assert_eq!(live_tokens(&world, &cluster).len(), 2);

    world.link.set(Link::Up);
    nothing_is_left(&cluster, &ledger).await;
    assert_eq!(live_tokens(&world, &cluster).len(), 0);
}

#[tokio::test]
async fn with_teleport_down_the_cluster_goes_and_revocation_outlasts_a_restart() {
    revocation_is_finished_later(Link::Refuse).await;
}

#[tokio::test]
async fn with_teleport_silent_the_cluster_goes_and_revocation_outlasts_a_restart() {
    revocation_is_finished_later(Link::BlackHole).await;
}

#[tokio::test]
async fn a_successor_does_not_get_the_tokens_that_await_revocation() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    let (ledger, condemned) = (cluster.ledger().await, live_tokens(&world, &cluster));

    world.link.set(Link::Refuse);
    cluster.delete().await;
    cluster.gone().await;
    let cluster = cluster.create().await;
    cluster.node_token().exists().await;
    world.link.set(Link::Up);

    is_retired(&ledger).await;
    assert_one_token_per_purpose(&world, &cluster).await;
    assert!(live_tokens(&world, &cluster).is_disjoint(&condemned));
}

#[tokio::test]
async fn a_deleted_namespace_goes_without_a_loop_of_creates() {
    let world = crate::world().collect_garbage().start().await;
    let berth = world.start_berth().await;
    let mut clusters = Vec::new();
    for name in ["alpha", "beta"] {
        let cluster = world.ready_cluster(name).await;
        clusters.push((cluster.ledger().await, cluster));
    }
    let mark = world.api.mark();

    let namespace = world.namespace(&world.tenant);
    namespace.delete().await;
    namespace.gone().await;

    for (ledger, cluster) in &clusters {
        nothing_is_left(cluster, ledger).await;
    }
    assert_eq!(world.teleport.tokens(), []);
    let creates = Match::verb(Verb::Create).when(|request| request.resource != "events");
    let creates = world.api.requests_since(mark, creates);
    // Each of a Cluster's four objects in the namespace may be tried once.
    assert!(creates.len() <= 4 * clusters.len(), "{creates:#?}");
    assert_eq!(berth.probe("/healthz").await, 200);
}

#[tokio::test]
async fn a_deletion_asked_for_while_berth_is_down_is_finished_at_its_start() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    let ledger = cluster.ledger().await;
    berth.kill().await;

    cluster.delete().await;
    let _berth = world.start_berth().await;

    cluster.gone().await;
    nothing_is_left(&cluster, &ledger).await;
    assert_eq!(world.teleport.tokens(), []);
}

/// What `depart` does while berth is down takes the kubeconfigs away, and no token.
async fn is_treated_as_vanished(depart: impl AsyncFn(&Cluster)) {
    let world = crate::world().tbot_source().start().await;
    let tbot = world.start_tbot().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    berth.kill().await;

    depart(&cluster).await;
    let _berth = world.start_berth().await;

    cluster.gone().await;
    its_kubeconfigs_and_status_go(&cluster).await;
    tbot.until("has no output", |activity| activity.outputs.is_empty())
        .await;
    world.repaired_sentinel().await;
    for holder in token_holders(&cluster) {
        assert!(holder.get().await.is_some(), "{holder} was deleted");
    }
    assert_eq!(live_tokens(&world, &cluster).len(), 2);
}

#[tokio::test]
async fn a_deletion_forced_while_berth_is_down_revokes_nothing() {
    is_treated_as_vanished(async |cluster| cluster.force_delete().await).await;
}

#[tokio::test]
async fn a_cluster_deleted_after_it_was_ignored_is_let_go_and_keeps_its_tokens() {
    is_treated_as_vanished(async |cluster| {
        cluster.label("berth.dev/ignore", Some("true")).await;
        cluster.delete().await;
    })
    .await;
}

async fn twenty_lives_leave_one(world: &World) {
    let _berth = world.start_berth().await;
    let mut cluster = joined(world, "alpha").await;
    let revisions = cluster.secret().record().await;

    for life in 0..20 {
        // Each deletion strikes at another point of enrolment.
        match life % 4 {
            0 => drop(cluster.kubeconfig().await),
            1 => drop(cluster.node_token().exists().await),
            2 => drop(cluster.secret().exists().await),
            _ => {}
        }
        cluster.delete_if_present().await;
        cluster.gone().await;
        cluster = joined(world, "alpha").await;
    }

    let uid = cluster.exists().await.uid().to_owned();
    let is_filled = |secret: &Snapshot| {
        secret.label("berth.dev/cluster-uid") == Some(&uid) && secret.state() == Some("ready")
    };
    cluster.secret().until("is the last one's", is_filled).await;
    eventually("one ledger with tokens", async || {
        let secrets = kube::api::ApiResource::erase::<k8s_openapi::api::core::v1::Secret>(&());
        let mut ledgers = world.list(secrets, &world.operator).await;
        ledgers.retain(|secret| secret.label("berth.dev/role") == Some("ledger"));
        ledgers.iter().filter(|ledger| has_tokens(ledger)).count() == 1
    })
    .await;
    assert_one_token_per_purpose(world, &cluster).await;
    let mut owners = HashMap::new();
    for secret in revisions.all().await.iter().flatten() {
        if let Some(kubeconfig) = secret.kubeconfig() {
            let uid = secret.label("berth.dev/cluster-uid").unwrap().to_owned();
            let first = owners.entry(kubeconfig).or_insert(uid.clone());
            assert_eq!(*first, uid, "two Clusters had one kubeconfig");
        }
    }
    assert!(owners.len() > 5);
}

#[tokio::test]
async fn with_the_direct_source_twenty_quick_lives_leave_only_the_last() {
    twenty_lives_leave_one(&crate::world().start().await).await;
}

#[tokio::test]
async fn with_the_tbot_source_twenty_quick_lives_leave_only_the_last() {
    let world = crate::world().tbot_source().start().await;
    let _tbot = world.start_tbot().await;
    twenty_lives_leave_one(&world).await;
}

#[tokio::test]
async fn what_tbot_writes_after_the_cleanup_is_removed_too() {
    let world = crate::world().tbot_source().start().await;
    let tbot = world.start_tbot().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    let ledger = cluster.ledger().await;
    // A missing source fails tbot's upgrades, so its old pod runs on with the old outputs.
    let release = world.tbot_helm_release();
    let ours = release.exists().await["spec"]["valuesFrom"][0].clone();
    let missing = json!({"kind": "ConfigMap", "name": "missing"});
    release
        .patch(json!({"spec": {"valuesFrom": [ours, missing]}}))
        .await;
    cluster.delete().await;
    nothing_is_left(&cluster, &ledger).await;
    let revisions = cluster.staging().record().await;
    let rounds = tbot.activity().written;
    // tbot writes only for a name that has an agent, and the Cluster's own was evicted.
    world.teleport.force_join("mc-alpha", "another");

    tbot.renew();

    tbot.until("has written again", |it| it.written.len() > rounds.len())
        .await;
    eventually("tbot's output to be recorded", async || {
        let mut revisions = revisions.all().await.into_iter().flatten();
        revisions.any(|staging| staging.kubeconfig().is_some())
    })
    .await;
    cluster.staging().gone().await;
    assert_eq!(cluster.secret().get().await, None);
}

#[tokio::test]
async fn a_ledger_that_the_watch_has_yet_to_report_is_revoked_too() {
    let world = crate::world().start().await;
    let secrets = Match::verb(Verb::Watch).resource("secrets");
    let _behind = world.api.inject(secrets.hold());
    let other = world.berth().endpoint(world.plane.admin()).start().await;
    let creates = world.api.inject(Match::writes().fail(500));
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    other.stop().await;
    cluster.delete().await;

    drop(creates);
    cluster.gone().await;

    assert!(world.teleport.tokens().is_empty());
}
