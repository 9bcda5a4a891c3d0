//! A ready Cluster, as commit b1f114b stored it.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{SubsecRound, TimeDelta, Utc};
use testbed::World;
use testbed::agent::REPLICAS;
use testbed::teleport::{IdentitySpec, Method, Token};
use testbed::world::{Object, Snapshot};

use super::{SERVER_NAME, Variables, come_to_rest, digest, stamp, store};
use crate::enrolment::{assert_opens, live_tokens, published_tokens};

const STORED: &str = include_str!("../../fixtures/stored-by-b1f114b.yaml");
const NODE_TOKEN: &str = "00112233445566778899aabbccddeeff";
const AGENT_TOKEN: &str = "ffeeddccbbaa99887766554433221100";

/// Also gives Teleport what it held: both tokens, and an agent with no labels.
fn of_ten_day_old_cluster(world: &World, argocd: &str) -> Variables {
    let now = Utc::now().trunc_subsecs(0);
    let tokens_expire = now + TimeDelta::days(20);
    for (name, role) in [(NODE_TOKEN, "Node"), (AGENT_TOKEN, "Kube")] {
        let token = Token::new(name, &[role])
            .labelled("berth.dev/management-cluster", "mc")
            .labelled("cluster", "mc-alpha")
            .labelled("roles", &role.to_lowercase());
        world.teleport.insert_token(token.expiring(tokens_expire));
    }
    for host in REPLICAS {
        world.teleport.force_join("mc-alpha", host);
    }

    let left = TimeDelta::hours(22);
    let pinned = world.teleport.pinned_identity("mc-alpha", left).unwrap();
    let server = format!("https://{}", world.link.address());
    let roles = IdentitySpec::default().roles;
    let terms = [
        &*pinned.host_cas,
        &server,
        SERVER_NAME,
        &roles[0],
        &roles[1],
    ];
    let mut variables = Variables::of(world, argocd);
    for (name, value) in [
        ("ENROLLED", stamp(now - TimeDelta::days(10))),
        ("NODE_TOKEN", NODE_TOKEN.into()),
        ("AGENT_TOKEN", AGENT_TOKEN.into()),
        ("TOKENS_EXPIRE", stamp(tokens_expire)),
        ("CA", BASE64_STANDARD.encode(&pinned.host_cas)),
        ("CERTIFICATE", BASE64_STANDARD.encode(&pinned.certificate)),
        ("KEY", BASE64_STANDARD.encode(&pinned.key)),
        ("ISSUED_FOR", digest(&terms)),
        (
            "KUBECONFIG_ISSUED",
            stamp(now - TimeDelta::milliseconds(7_200_265)),
        ),
        ("KUBECONFIG_EXPIRES", stamp(pinned.expires)),
    ] {
        variables.set(name, value);
    }
    variables
}

/// Stores the objects, and returns them with the flags that berth ran with.
async fn installation(world: &World) -> (Vec<Object>, [String; 3]) {
    let argocd = world.create_namespace("argocd").await;
    let tenant = world.namespace(&world.tenant);
    tenant.label("berth.dev/export", Some("true")).await;
    let objects = store(world, STORED, &mut of_ten_day_old_cluster(world, &argocd)).await;
    let argocd = format!("--argocd-namespace={argocd}");
    (
        objects,
        ["--export=flux,argocd".into(), argocd, "--resync=1s".into()],
    )
}

#[tokio::test]
async fn a_cluster_stays_ready_with_the_same_credentials() {
    let world = crate::world().start().await;
    let (objects, flags) = installation(&world).await;
    let cluster = world.cluster("alpha");
    let mut records = Vec::new();
    for object in &objects {
        records.push(object.record().await);
    }

    let berth = world.berth().args(&flags).start().await;
    come_to_rest(&world, &berth).await;
    // The agent restarts once, with the values as they are now.
    assert_eq!(cluster.join().await.auth_token, AGENT_TOKEN);
    come_to_rest(&world, &berth).await;

    for (object, record) in objects.iter().zip(records) {
        let revisions = record.all().await.into_iter();
        let revisions: Vec<Snapshot> = revisions
            .map(|revision| revision.expect("it is never deleted"))
            .collect();
        let first = &revisions[0];
        for revision in &revisions {
            assert_eq!(revision["spec"], first["spec"], "{object}");
            for condition in first["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten()
            {
                let now = revision.condition(condition["type"].as_str().unwrap());
                assert_eq!(now["status"], "True", "{now}");
            }
            if let Some("kubeconfig" | "export" | "node-token") = first.label("berth.dev/role") {
                assert!(revision["data"] == first["data"], "{object} has changed");
                assert_eq!(revision.state(), first.state());
            }
        }
    }
    let tokens = [NODE_TOKEN, AGENT_TOKEN].map(String::from).into();
    assert_eq!(published_tokens(&cluster).await, tokens);
    assert_eq!(live_tokens(&world, &cluster), tokens);
    assert_eq!(world.teleport.calls_of(Method::GenerateUserCerts).len(), 0);
    assert_opens(&world, &cluster.kubeconfig().await).await;

    // The old ledger is understood, and not merely left alone.
    cluster.delete().await;
    for object in objects
        .iter()
        .filter(|object| object.kind().kind == "Secret" && object.namespace != world.operator)
    {
        object.gone().await;
    }
    cluster.gone().await;
    assert_eq!(live_tokens(&world, &cluster).len(), 0);
}
