//! A small fleet, as release 0.2.0 stored it. The fixture's first lines say what it holds.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::{SubsecRound, TimeDelta, Utc};
use testbed::agent::REPLICAS;
use testbed::teleport::{Method, Record, Token};
use testbed::world::{Berth, JOIN_TOKEN, Object, Snapshot};
use testbed::{World, eventually};

use super::{SERVER_NAME, Variables, come_to_rest, digest, stamp, store};
use crate::enrolment::{assert_opens, claims, join_as_itself, opens, published_tokens};
use crate::teams::{REVOKE, echoes, gets_locked, is_locked, open_to_grants, replacement};

const STORED: &str = include_str!("../../fixtures/stored-by-fc2e074.yaml");

struct Fleet {
    world: World,
    argocd: String,
    objects: Vec<Object>,
    /// Every kubeconfig that 0.2.0 had issued, by the name of its variables.
    kubeconfigs: BTreeMap<&'static str, String>,
}

impl Fleet {
    async fn store() -> Self {
        let world = open_to_grants(crate::world()).await;
        let argocd = world.create_namespace("argocd").await;
        let beta = beta_in_teleport(&world);
        let now = Utc::now().trunc_subsecs(0);
        let mut variables = Variables::of(&world, &argocd);
        variables.set("ENROLLED", stamp(now - TimeDelta::days(10)));
        variables.set("TOKENS_EXPIRE", stamp(now + TimeDelta::days(20)));
        variables.set("KUBECONFIGS_ISSUED", stamp(now - TimeDelta::hours(2)));
        variables.set("DELETED", stamp(now - TimeDelta::minutes(1)));
        variables.set("RECORDS_EXPIRE", stamp(now + TimeDelta::minutes(14)));
        variables.set("BETA_NAME_IN_URL", BASE64_URL_SAFE_NO_PAD.encode(&beta));

        let mut kubeconfigs = BTreeMap::new();
        for (holder, name) in [
            ("alpha", "mc-alpha"),
            ("ci", "mc-alpha"),
            ("beta", &beta),
            ("gamma", "mc-gamma"),
            ("leaked", "mc-gamma"),
            ("delta", "mc-delta"),
        ] {
            kubeconfigs.insert(holder, issue(&world, holder, name, &mut variables));
        }
        let objects = store(&world, STORED, &mut variables).await;
        for object in &objects {
            let stored = object.exists().await;
            if stored.label("berth.dev/role") == Some("ledger") {
                enrol_in_teleport(&world, &stored);
            }
        }
        Self {
            world,
            argocd,
            objects,
            kubeconfigs,
        }
    }

    /// Starts today's berth on its defaults, but for the node tokens that the machines rely on.
    async fn upgrade(&self) -> Berth {
        let flags = ["--node-token", "--export=argocd", "--resync=1s"];
        let launch = self.world.berth().args(flags);
        let launch = launch.args(["--argocd-namespace", &self.argocd]);
        launch.start().await
    }

    fn tokens_of(&self, name: &str) -> BTreeSet<String> {
        let tokens = self.world.teleport.tokens_of(name);
        tokens.into_iter().map(|token| token.name).collect()
    }
}

fn beta_in_teleport(world: &World) -> String {
    format!("mc.{}.beta", world.tenant)
}

/// Issues a certificate as berth's own join did, sets its variables, and returns its kubeconfig.
fn issue(world: &World, holder: &str, name: &str, variables: &mut Variables) -> String {
    let teleport = &world.teleport;
    let bot = format!("{JOIN_TOKEN}-default");
    let identity = teleport.joined_identity(&bot, name, TimeDelta::hours(22));
    let identity = identity.unwrap();
    let kubeconfig = teleport.render_kubeconfig(name, &identity).unwrap();

    for (part, value) in [
        ("CERTIFICATE", BASE64_STANDARD.encode(&identity.certificate)),
        ("KEY", BASE64_STANDARD.encode(&identity.key)),
        ("EXPIRES", stamp(identity.expires)),
        ("INSTANCE", claims(&kubeconfig).instance),
    ] {
        variables.set(&format!("{holder}_{part}"), value);
    }
    let server = format!("https://{}", world.link.address());
    let terms = [&*identity.host_cas, &server, SERVER_NAME, &bot, "lockable"];
    variables.set("ISSUED_FOR", digest(&terms));
    variables.set("CA", BASE64_STANDARD.encode(&identity.host_cas));
    kubeconfig
}

/// Gives Teleport the ledger's tokens and its Cluster's agent, with the labels of 0.2.0.
fn enrol_in_teleport(world: &World, secret: &Snapshot) {
    let ledger = secret.yaml("ledger.json");
    let name = ledger["tokens"][0]["cluster"].as_str().unwrap();
    for list in ["tokens", "revokedTokens"] {
        for entry in ledger[list].as_array().into_iter().flatten() {
            let text = |key: &str| entry[key].as_str().unwrap();
            let role = if text("roles") == "node" {
                "Node"
            } else {
                "Kube"
            };
            let token = Token::new(text("token"), &[role])
                .labelled("berth.dev/management-cluster", "mc")
                .labelled("cluster", name)
                .labelled("roles", text("roles"))
                .expiring(text("expiresAt").parse().unwrap());
            world.teleport.insert_token(token);
        }
    }
    let uid = secret.label("berth.dev/cluster-uid").unwrap();
    let record = Record::default()
        .labelled("berth.dev/management-cluster", "mc")
        .labelled("berth.dev/cluster-namespace", &world.tenant)
        .labelled("berth.dev/cluster-uid", uid);
    for host in REPLICAS {
        world.teleport.register(name, host, record.clone());
    }
}

/// Whatever was ready stays so, and every Secret that others read keeps its data.
fn assert_undisturbed(object: &Object, revisions: Vec<Option<Snapshot>>) {
    let revisions: Option<Vec<Snapshot>> = revisions.into_iter().collect();
    let revisions = revisions.unwrap_or_else(|| panic!("{object} was deleted"));
    let first = &revisions[0];
    let is_read_by_others =
        object.kind().kind == "Secret" && first.label("berth.dev/role") != Some("ledger");
    for revision in &revisions {
        assert_eq!(revision["spec"], first["spec"], "{object}");
        assert_eq!(revision.state(), first.state(), "{object}");
        for field in ["teleportName", "kubeconfigSecretRef", "secretName"] {
            assert_eq!(
                revision["status"][field], first["status"][field],
                "{object}"
            );
        }
        let conditions = first["status"]["conditions"].as_array();
        for condition in conditions.into_iter().flatten() {
            let now = revision.condition(condition["type"].as_str().unwrap());
            assert_eq!(now["status"], "True", "{object} has {now}");
        }
        if is_read_by_others {
            assert!(revision["data"] == first["data"], "{object} has changed");
        }
    }
}

#[tokio::test]
async fn everything_stays_ready_with_the_same_names_tokens_and_kubeconfigs() {
    let fleet = Fleet::store().await;
    let world = &fleet.world;
    let mut records = Vec::new();
    for object in &fleet.objects {
        let stored = object.exists().await;
        if stored.label("berth.dev/cluster-name") != Some("delta") {
            records.push((object, object.record().await));
        }
    }
    let names = [
        ("alpha", "mc-alpha".to_owned()),
        ("beta", beta_in_teleport(world)),
        ("gamma", "mc-gamma".to_owned()),
    ];

    let berth = fleet.upgrade().await;
    come_to_rest(world, &berth).await;
    for (cluster, name) in &names {
        let cluster = world.cluster(cluster);
        cluster.condition("Healthy").await;
        let has_label =
            |now: &Snapshot| now.yaml("values")["labels"]["berth.dev/cluster-name"] == cluster.name;
        cluster
            .agent_config()
            .until("has the new label", has_label)
            .await;
        assert_eq!(
            join_as_itself(world, &cluster).await.kube_cluster_name,
            *name
        );
    }
    echoes(&world.cluster("gamma").access(), "leak").await;
    come_to_rest(world, &berth).await;

    for (object, record) in records {
        assert_undisturbed(object, record.all().await);
    }
    for (cluster, name) in &names {
        let published = published_tokens(&world.cluster(cluster)).await;
        assert_eq!(fleet.tokens_of(name), published);
    }
    assert_eq!(world.teleport.calls_of(Method::CreateToken).len(), 0);
    // berth's own identity is the only certificate that names no cluster.
    let minted = world.teleport.calls_of(Method::GenerateUserCerts);
    assert!(minted.iter().all(|call| call.name.is_empty()), "{minted:?}");
    for holder in ["alpha", "ci", "beta", "gamma"] {
        assert_opens(world, &fleet.kubeconfigs[holder]).await;
    }
}

#[tokio::test]
async fn the_revocation_and_the_eviction_that_were_under_way_are_finished() {
    let fleet = Fleet::store().await;
    let world = &fleet.world;
    let gamma = world.cluster("gamma");
    let successors = published_tokens(&gamma).await;
    assert_eq!(fleet.tokens_of("mc-gamma").len(), 4);
    for holder in ["leaked", "delta"] {
        assert_opens(world, &fleet.kubeconfigs[holder]).await;
    }

    let _berth = fleet.upgrade().await;

    let access = gamma.condition("Revoked").await;
    assert_eq!(access["status"]["observedRevoke"], "leak");
    assert!(!opens(world, &fleet.kubeconfigs["leaked"]).await);
    assert_eq!(fleet.tokens_of("mc-gamma"), successors);

    gets_locked(world, &fleet.kubeconfigs["delta"]).await;
    eventually("delta to leave Teleport", async || {
        fleet.tokens_of("mc-delta").is_empty() && !world.teleport.has_agent("mc-delta")
    })
    .await;
    assert_eq!(world.teleport.locks().len(), 2);
}

#[tokio::test]
async fn the_old_certificates_can_still_be_locked() {
    let fleet = Fleet::store().await;
    let world = &fleet.world;
    let _berth = fleet.upgrade().await;
    let grant = world.grant("ci");
    let alpha = world.cluster("alpha");
    let beta = world.cluster("beta");
    let before = grant.kubeconfig().await;

    grant.annotate(REVOKE, Some("1")).await;
    echoes(&grant, "1").await;
    assert!(is_locked(world, &fleet.kubeconfigs["ci"]));
    assert!(!is_locked(world, &fleet.kubeconfigs["alpha"]));
    let after = replacement(&grant.secret, &before).await;
    assert_eq!(claims(&after).pin.unwrap(), "mc-alpha");

    alpha.annotate(REVOKE, Some("1")).await;
    echoes(&alpha.access(), "1").await;
    assert!(is_locked(world, &fleet.kubeconfigs["alpha"]));

    beta.delete().await;
    gets_locked(world, &fleet.kubeconfigs["beta"]).await;
    let name = beta_in_teleport(world);
    eventually("beta to leave Teleport", async || {
        fleet.tokens_of(&name).is_empty() && !world.teleport.has_agent(&name)
    })
    .await;
}

/// 0.2.0 leaves a later format alone. It would rewrite its own, and drop what it does not know.
#[tokio::test]
async fn each_ledger_is_rewritten_whole_as_version_2() {
    let fleet = Fleet::store().await;
    let mut ledgers = Vec::new();
    for name in ["alpha", "beta"] {
        let secret = fleet.world.cluster(name).ledger().await;
        let before = secret.exists().await.yaml("ledger.json");
        assert_eq!(before["version"], 1);
        ledgers.push((secret, before));
    }

    let _berth = fleet.upgrade().await;

    for (secret, before) in ledgers {
        let is_rewritten = |now: &Snapshot| now.yaml("ledger.json")["version"] == 2;
        let after = secret.until("has version 2", is_rewritten).await;
        let after = after.data("ledger.json").unwrap();
        for (list, key) in [("tokens", "token"), ("certificates", "instance")] {
            for entry in before[list].as_array().unwrap() {
                assert!(after.contains(entry[key].as_str().unwrap()), "{list}");
            }
        }
    }
}
