//! `--join-token`: berth joins Teleport by itself.

use std::collections::BTreeSet;

use chrono::{TimeDelta, Utc};
use serde_json::json;
use testbed::teleport::{Fault, HttpsJoin, JoinRoute, JoinService, Method, Teleport};
use testbed::world::{Cluster, JOIN_TOKEN, Snapshot};
use testbed::{World, eventually};
use tonic::Code;

use super::{REVOKE, bootstrapped, gets_locked, granted, joining, replacement, start};
use crate::enrolment::{assert_opens, claims, message, published_tokens};

/// The token of each join that made a bot instance.
fn joins(world: &World) -> Vec<String> {
    let joins = world.teleport.joins();
    joins.into_iter().map(|join| join.token).collect()
}

fn routes(world: &World) -> Vec<JoinRoute> {
    let joins = world.teleport.joins();
    joins.into_iter().map(|join| join.route).collect()
}

/// The name of the default level's bot, of its role and of its join token.
fn default_level() -> String {
    format!("{JOIN_TOKEN}-default")
}

/// A Cluster whose agent has joined with berth's values, whether or not it gets a kubeconfig.
async fn with_agent<'w>(world: &'w World, name: &str) -> Cluster<'w> {
    let cluster = world.create_cluster(name).await;
    cluster.join().await;
    cluster
}

async fn mintings_reach(world: &World, count: usize) {
    let has_minted =
        |teleport: &Teleport| teleport.calls_of(Method::GenerateUserCerts).len() >= count;
    world.teleport.until("mintings", has_minted).await.unwrap();
}

#[tokio::test]
async fn each_kubeconfig_has_a_join_of_its_own_and_a_restart_joins_only_for_berth() {
    let (world, berth) = start().await;
    let mut kubeconfigs = Vec::new();
    for name in ["a", "b", "c"] {
        kubeconfigs.push(world.ready_cluster(name).await.kubeconfig().await);
        kubeconfigs.push(granted(&world, name, name).await.1);
    }
    let mut instances = BTreeSet::new();
    for kubeconfig in &kubeconfigs {
        assert_eq!(claims(kubeconfig).roles, [default_level()]);
        instances.insert(claims(kubeconfig).instance);
    }
    assert_eq!(instances.len(), 6);
    assert_eq!(joins(&world).len(), 7, "berth's own bot, and six more");
    assert_opens(&world, &kubeconfigs[0]).await;

    berth.stop().await;
    let berth = joining(&world).args(["--resync=1s"]).start().await;
    berth.more_passes(9).await;
    assert_eq!(joins(&world)[7..], [JOIN_TOKEN]);
    assert!(world.grant("a").kubeconfig().await == kubeconfigs[1]);
}

#[tokio::test]
async fn the_join_service_is_enough_directly_and_through_a_balancer() {
    let world = bootstrapped(crate::world()).await;
    let teleport = &world.teleport;
    teleport
        .configure(|settings| settings.https_join = HttpsJoin::SwitchedOff)
        .unwrap();
    for (name, address) in [
        ("direct", teleport.proxy_addr()),
        ("balanced", teleport.balancer_addr()),
    ] {
        let flags = [format!("--proxy-addr={address}")];
        let berth = joining(&world).args(flags).start().await;
        assert_opens(&world, &with_agent(&world, name).await.kubeconfig().await).await;
        berth.stop().await;
    }
    assert_eq!(routes(&world), [JoinRoute::Service; 4]);
}

#[tokio::test]
async fn an_older_teleport_is_joined_over_https_until_an_upgrade_removes_that_route() {
    let world = bootstrapped(crate::world()).await;
    let teleport = &world.teleport;
    teleport
        .configure(|settings| settings.join_service = JoinService::Absent)
        .unwrap();
    let _berth = joining(&world).start().await;
    world.ready_cluster("a").await;
    world.ready_cluster("b").await;
    assert_eq!(routes(&world), [JoinRoute::Https; 3]);
    let mut hellos = teleport.hellos();
    hellos.retain(|hello| hello.alpn.iter().any(|name| name == "teleport-proxy-grpc"));
    assert_eq!(
        hellos.len(),
        1,
        "berth remembers that the service is missing"
    );

    teleport
        .configure(|settings| {
            settings.join_service = JoinService::Served;
            settings.https_join = HttpsJoin::Removed;
        })
        .unwrap();
    world.ready_cluster("c").await;
    assert_eq!(routes(&world)[3..], [JoinRoute::Service]);
}

/// Identities of three seconds stand for those that berth mints every 20 minutes.
#[tokio::test]
async fn two_idle_replicas_keep_one_bot_instance_each_however_often_they_renew() {
    let world = bootstrapped(crate::world()).await;
    world
        .teleport
        .configure(|settings| settings.max_ttl = TimeDelta::seconds(3))
        .unwrap();
    let _first = joining(&world).args(["--leader-elect"]).start().await;
    let _second = joining(&world).args(["--leader-elect"]).start().await;
    let so_far = world.teleport.calls_of(Method::GenerateUserCerts).len();
    mintings_reach(&world, so_far + 8).await;
    assert_eq!(joins(&world), [JOIN_TOKEN; 2]);
}

#[tokio::test]
async fn berth_joins_again_when_its_own_instance_ends() {
    let world = bootstrapped(crate::world()).await;
    world
        .teleport
        .configure(|settings| {
            settings.max_ttl = TimeDelta::seconds(6);
            settings.max_bot_ttl = TimeDelta::seconds(4);
        })
        .unwrap();
    let berth = joining(&world).start().await;
    eventually("a third join", async || joins(&world).len() >= 3).await;
    assert!(!berth.logs().contains("cannot renew"), "{}", berth.logs());
}

#[tokio::test]
async fn berth_does_not_join_over_and_over_while_its_own_role_is_missing() {
    let world = bootstrapped(crate::world()).await;
    world
        .teleport
        .configure(|settings| settings.roles.retain(|name, _| name != JOIN_TOKEN))
        .unwrap();
    let berth = joining(&world).start().await;
    berth
        .logged(&[&format!("the role {JOIN_TOKEN} does not exist")])
        .await;
    mintings_reach(&world, 5).await;
    // On a busy machine the second join, which is due after 15 seconds, may have come.
    assert!(joins(&world).len() <= 2, "{:?}", joins(&world));
}

#[tokio::test]
async fn a_missing_role_is_named_and_costs_no_more_joins_than_the_kubeconfigs_do() {
    let world = bootstrapped(crate::world()).await;
    let mut role = None;
    world
        .teleport
        .configure(|settings| role = settings.roles.remove(&default_level()))
        .unwrap();
    let _berth = joining(&world).start().await;
    let mut clusters = Vec::new();
    for name in ["a", "b", "c", "d", "e"] {
        clusters.push(with_agent(&world, name).await);
    }
    for cluster in &clusters {
        let access = cluster.reason("KubeconfigReady", "TeleportDenied").await;
        let told = message(&access, "KubeconfigReady");
        assert!(
            told.contains(&format!("the role {}", default_level())),
            "{told}"
        );
    }
    mintings_reach(&world, 5).await;
    world
        .grant("viewer")
        .ask("a", "viewer")
        .await
        .kubeconfig()
        .await;

    world
        .teleport
        .configure(|settings| settings.roles.extend([(default_level(), role.unwrap())]))
        .unwrap();
    for cluster in &clusters {
        cluster.kubeconfig().await;
    }
    let mut of_level = joins(&world);
    of_level.retain(|token| *token == default_level());
    assert_eq!(of_level.len(), clusters.len());
}

/// Auth looks a cluster up in another cache than the one whose changes it reports.
#[tokio::test]
async fn a_minting_that_lags_behind_the_watch_or_is_lost_is_tried_again_with_the_same_bot() {
    let (world, _berth) = start().await;
    world.ready_cluster("a").await;
    let unknown_cluster = Fault::Refuse(Code::InvalidArgument);
    for (name, fault) in [("b", unknown_cluster), ("c", Fault::LoseReply)] {
        world.teleport.inject(Method::GenerateUserCerts, fault, 3);
        world.ready_cluster(name).await;
    }
    assert_eq!(joins(&world).len(), 4);
}

#[tokio::test]
async fn a_new_role_of_a_level_reaches_every_kubeconfig_with_the_next_join() {
    let (world, _berth) = start().await;
    let cluster = world.ready_cluster("a").await;
    let old = cluster.kubeconfig().await;
    let roles = vec![default_level(), format!("{JOIN_TOKEN}-viewer")];
    world
        .teleport
        .configure(|settings| settings.bots.extend([(default_level(), roles.clone())]))
        .unwrap();
    world.ready_cluster("b").await;
    let mut renewed = claims(&replacement(&cluster.secret(), &old).await).roles;
    renewed.sort();
    assert_eq!(renewed, roles);
}

#[tokio::test]
async fn too_many_joins_leave_the_status_of_a_cluster_that_needs_none_alone() {
    let world = bootstrapped(crate::world()).await;
    world
        .teleport
        .configure(|settings| settings.join_service = JoinService::Absent)
        .unwrap();
    let berth = joining(&world).start().await;
    let bystander = world.ready_cluster("a").await;
    let statuses = bystander.access().record().await;
    let too_many = Fault::Refuse(Code::ResourceExhausted);

    berth.stop().await;
    world.teleport.inject(Method::Join, too_many, 1);
    let _berth = joining(&world).start().await;
    world.ready_cluster("after-a-start").await;
    world.teleport.inject(Method::Join, too_many, 1);
    world.ready_cluster("later").await;

    for access in statuses.all().await {
        let status = access.unwrap()["status"].to_string();
        assert!(!status.contains("JoinFailed"), "{status}");
    }
}

#[tokio::test]
async fn the_join_rate_holds_a_kubeconfig_back() {
    let world = bootstrapped(crate::world()).await;
    let berth = joining(&world).env("BERTH_JOIN_RATE", "1").start().await;
    world.ready_cluster("first").await;
    let second = with_agent(&world, "second").await;
    berth
        .metric("berth_waiting_joins", &[], |waiting| waiting == 1.0)
        .await;
    assert_eq!(second.secret().exists().await.kubeconfig(), None);
}

/// A client that opens one connection with its first request, and keeps it.
async fn connected(cluster: &Cluster<'_>) -> (kube::Client, String) {
    let text = cluster.kubeconfig().await;
    let kubeconfig = kube::config::Kubeconfig::from_yaml(&text).unwrap();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    let client = kube::Client::try_from(config.unwrap()).unwrap();
    client.apiserver_version().await.unwrap();
    (client, text)
}

#[tokio::test]
async fn a_revoked_kubeconfig_stays_refused_on_a_connection_that_outlives_its_certificate() {
    let world = bootstrapped(crate::world()).await;
    let _berth = joining(&world).start().await;
    mintings_reach(&world, 1).await;
    world
        .teleport
        .configure(|settings| settings.max_ttl = TimeDelta::seconds(15))
        .unwrap();
    let (never_revoked, _) = connected(&with_agent(&world, "other").await).await;
    let cluster = with_agent(&world, "prod").await;
    let (revoked, kubeconfig) = connected(&cluster).await;

    cluster.annotate(REVOKE, Some("1")).await;
    gets_locked(&world, &kubeconfig).await;
    let expiry = claims(&kubeconfig).expires + TimeDelta::seconds(1);
    eventually("the expiry", async || Utc::now() > expiry).await;

    never_revoked.apiserver_version().await.unwrap();
    let refusal = revoked.apiserver_version().await.unwrap_err().to_string();
    assert!(refusal.contains("access denied"), "{refusal}");
}

#[tokio::test]
async fn a_lifetime_that_teleport_cuts_short_is_logged_once_with_its_cause() {
    let world = bootstrapped(crate::world()).await;
    let berth = joining(&world).args(["--kubeconfig-ttl=48h"]).start().await;
    world.ready_cluster("a").await;
    world.ready_cluster("b").await;
    berth.logged(&["max_session_ttl", &default_level()]).await;
    assert_eq!(berth.logs().matches("max_session_ttl").count(), 1);
}

#[tokio::test]
async fn a_refused_join_is_told_in_teleports_words_and_the_token_is_read_anew() {
    let world = bootstrapped(crate::world()).await;
    let wrong = world.project_token(json!({"audiences": ["another"]})).await;
    let berth = joining(&world).args(["--log-level=trace"]).start().await;
    let cluster = world.create_cluster("a").await;
    cluster.state("pending").await;
    let told = message(&cluster.reason("BotReady", "JoinFailed").await, "BotReady");
    assert!(
        told.contains("invalid audience") && told.contains(JOIN_TOKEN),
        "{told}"
    );

    let right = world.project_token(json!({})).await;
    cluster.join().await;
    cluster.kubeconfig().await;
    for jwt in [wrong, right] {
        let signature = jwt.rsplit('.').next().unwrap();
        assert!(!berth.logs().contains(signature) && !told.contains(signature));
    }
}

#[tokio::test]
async fn a_level_whose_bot_cannot_join_stops_no_other() {
    let world = bootstrapped(crate::world()).await;
    let viewer = format!("{JOIN_TOKEN}-viewer");
    world
        .teleport
        .configure(|settings| settings.bot_tokens.retain(|name, _| *name != viewer))
        .unwrap();
    world
        .teleport
        .inject(Method::Join, Fault::Refuse(Code::Unavailable), 2);
    let _berth = joining(&world).start().await;
    world.ready_cluster("a").await;
    let grant = world.grant("viewer").ask("a", "viewer").await;
    assert!(message(&grant.reason("Ready", "JoinFailed").await, "Ready").contains(&viewer));
    granted(&world, "admin", "a").await;
}

#[tokio::test]
async fn switching_from_tbots_identity_and_back_leaves_no_gap() {
    let world = bootstrapped(crate::world()).await;
    let mut berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    let (grant, _) = granted(&world, "ci", "a").await;
    let tokens = published_tokens(&cluster).await;
    let secrets = [cluster.secret(), grant.secret.clone()];
    let records = [secrets[0].record().await, secrets[1].record().await];

    for (launch, user) in [
        (joining(&world), format!("bot-{JOIN_TOKEN}-default")),
        (world.berth(), testbed::teleport::BOT_USER.into()),
    ] {
        berth.stop().await;
        berth = launch.start().await;
        for secret in &secrets {
            let is_switched = |now: &Snapshot| {
                now.kubeconfig()
                    .is_some_and(|kubeconfig| claims(&kubeconfig).user == user)
            };
            secret.until("is switched", is_switched).await;
        }
    }
    for record in records {
        for revision in record.all().await {
            assert_opens(&world, &revision.unwrap().kubeconfig().unwrap()).await;
        }
    }
    assert_eq!(published_tokens(&cluster).await, tokens);
}

#[tokio::test]
async fn after_a_ca_rotation_berth_joins_again_and_replaces_every_kubeconfig() {
    let (world, _berth) = start().await;
    let cluster = world.ready_cluster("a").await;
    let own = cluster.kubeconfig().await;
    let (grant, granted) = granted(&world, "ci", "a").await;
    world.teleport.start_ca_rotation().unwrap();
    world.teleport.finish_ca_rotation().unwrap();
    for (secret, old) in [(&cluster.secret(), own), (&grant.secret, granted)] {
        assert_opens(&world, &replacement(secret, &old).await).await;
    }
}

#[tokio::test]
async fn the_locks_of_a_large_revocation_are_paced() {
    const GRANTS: usize = 90;
    let world = bootstrapped(crate::world()).await;
    let _berth = joining(&world)
        .args(["--max-grant-joins=100"])
        .start()
        .await;
    let cluster = world.ready_cluster("prod").await;
    let mut grants = Vec::new();
    for number in 0..GRANTS {
        grants.push(
            world
                .grant(&format!("g{number}"))
                .ask("prod", "default")
                .await,
        );
    }
    for grant in &grants {
        grant.kubeconfig().await;
    }

    cluster.annotate(REVOKE, Some("1")).await;
    let are_all_locked = |teleport: &Teleport| teleport.locks().len() > GRANTS;
    world
        .teleport
        .until("the locks", are_all_locked)
        .await
        .unwrap();
    // About 60 pass at once, and then ten in each second. A busy machine only widens the span.
    let locks = world.teleport.calls_of(Method::UpsertLock);
    let span = locks[GRANTS].at - locks[0].at;
    assert!(span.as_secs() >= 2, "{span:?}");
}
