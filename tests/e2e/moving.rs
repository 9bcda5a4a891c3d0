//! `clusterctl move`, step by step, between two management clusters that share one Teleport.

use std::collections::BTreeSet;
use std::iter::zip;

use serde_json::{Value, json};
use testbed::World;
use testbed::agent::{Agent, REPLICAS};
use testbed::proxy::{Match, Verb};
use testbed::teleport::IdentitySpec;
use testbed::world::{Berth, Cluster, MANAGEMENT_CLUSTER};

use crate::backup::{delete_for_move, save, token_holders};
use crate::deletion::its_kubeconfigs_and_status_go;
use crate::enrolment::{assert_opens, claims, published_tokens};

/// Starts the berth of `target` under the name `management_cluster`, on the Teleport of `source`.
async fn start_target(source: &World, target: &World, management_cluster: &str) -> Berth {
    let identity = source.teleport.identity(&IdentitySpec::default()).unwrap();
    let body = json!({"stringData": {"identity": identity.file()}});
    target.identity_secret().patch(body).await;
    let berth = target
        .berth()
        .env("BERTH_MANAGEMENT_CLUSTER", management_cluster)
        .env("BERTH_PROXY_ADDR", source.link.address().to_string())
        .env("SSL_CERT_FILE", source.teleport.web_ca_file());
    berth.start().await
}

/// A move keeps the names of namespaces. Two worlds on one API server cannot, so marks are
/// reworded, as are the labels of the agent.
fn transplanted(mut body: Value, source: &World, target: &World) -> Value {
    let metadata = body["metadata"].to_string();
    let metadata = metadata.replace(&format!("{}-", source.id), &format!("{}-", target.id));
    body["metadata"] = serde_json::from_str(&metadata).unwrap();
    body
}

/// Both operators get their chance after every step. Returns the tokens from before the move.
async fn replay_move(source: &World, target: &World) -> BTreeSet<String> {
    let _berth = source.start_berth().await;
    let (old, new) = (source.ready_cluster("alpha").await, target.cluster("alpha"));
    let tokens = published_tokens(&old).await;

    old.set_paused(true).await;
    source.sentinel().await;
    let mark = source.api.mark();

    let body = transplanted(save(&old).await, source, target);
    let new = new.create_with(body).await;
    new.state("pending").await;
    let created = new.exists().await;
    for (from, to) in token_holders(&old).iter().zip(token_holders(&new)) {
        let mut owners = from.exists().await["metadata"]["ownerReferences"].clone();
        assert_eq!(owners[0]["kind"], "Cluster", "only what it owns is moved");
        owners[0]["uid"] = created.uid().into();
        let mut body = transplanted(save(from).await, source, target);
        body["metadata"]["ownerReferences"] = owners;
        to.create(body).await;
    }

    for object in token_holders(&old) {
        delete_for_move(&object).await;
    }
    source.repaired_sentinel().await;
    delete_for_move(&old).await;
    old.gone().await;
    its_kubeconfigs_and_status_go(&old).await;
    let undoing = Match::writes().namespace(&source.tenant).when(|request| {
        let adds_finalizer = request.json()["metadata"]["finalizers"][0].is_string();
        let creates = request.verb == Verb::Create && request.resource != "events";
        request.name.starts_with("alpha") && (adds_finalizer || creates)
    });
    let undoing = source.api.requests_since(mark, undoing);
    assert!(undoing.is_empty(), "{undoing:#?}");
    assert_eq!(published_tokens(&new).await, tokens, "it is still paused");

    for (host, record) in zip(REPLICAS, source.teleport.records(&old.teleport_name())) {
        let record = record.labelled("berth.dev/cluster-namespace", &target.tenant);
        source.teleport.register(&old.teleport_name(), host, record);
    }
    new.install_agent().await;
    new.set_paused(false).await;
    new.condition("TokensReady").await;
    new.condition("AgentConfigured").await;
    tokens
}

async fn agent_of(target: &World, cluster: &Cluster<'_>) -> Agent {
    let release = cluster.agent_helm_release();
    let agent = Agent::install(&target.client, &release.namespace, &release.name).await;
    agent.unwrap()
}

#[tokio::test]
async fn a_move_to_another_management_cluster_revokes_nothing_and_enrols_the_new_name() {
    let (source, target) = (crate::world().start().await, crate::world().start().await);
    let _berth = start_target(&source, &target, "other").await;

    let before = replay_move(&source, &target).await;

    let cluster = target.cluster("alpha");
    assert!(published_tokens(&cluster).await.is_disjoint(&before));
    let agent = agent_of(&target, &cluster).await;
    assert_eq!(agent.kube_cluster_name, "other-alpha");
    agent.join(&source.teleport).unwrap();
    let kubeconfig = cluster.kubeconfig().await;
    assert_eq!(claims(&kubeconfig).pin.unwrap(), "other-alpha");
    assert_opens(&source, &kubeconfig).await;
    assert_eq!(source.teleport.deletions().len(), 0);
}

#[tokio::test]
async fn a_move_that_keeps_the_management_clusters_name_keeps_the_tokens() {
    let (source, target) = (crate::world().start().await, crate::world().start().await);
    let _berth = start_target(&source, &target, MANAGEMENT_CLUSTER).await;

    let before = replay_move(&source, &target).await;

    let cluster = target.cluster("alpha");
    assert_opens(&source, &cluster.kubeconfig().await).await;
    assert_eq!(published_tokens(&cluster).await, before);
    assert_eq!(source.teleport.tokens_of("mc-alpha").len(), 2);
    assert_eq!(source.teleport.deletions().len(), 0);
}
