//! `berth wait`.

use testbed::World;
use testbed::proxy::{Match, Verb};
use testbed::teleport::{BOT_ROLE, Right};
use testbed::world::Berth;

use super::{assert_mentions, failure};

fn wait(world: &World, args: &[&str]) -> Berth {
    world.cli().args(args).spawn(&["wait", "-n", &world.tenant])
}

#[tokio::test]
async fn it_starts_before_the_cluster_and_prints_only_the_kubeconfig() {
    let world = crate::world().start().await;
    let _berth = world.berth().endpoint(world.plane.admin()).start().await;
    let waiting = wait(&world, &["a", "--print"]);
    waiting.logged(&["the Cluster to be created"]).await;

    let cluster = world.create_cluster("a").await;
    cluster.install_agent().await;
    waiting.logged(&["waiting for AgentJoined"]).await;
    assert_eq!(waiting.process.stdout(), "");
    cluster.join().await;

    let output = waiting.output().await;
    let stages = ["placeholder", "tokens", "agent_joined", "bot", "kubeconfig"];
    for stage in stages {
        let line = format!("passed {stage}\n");
        assert_eq!(output.stderr.matches(&line).count(), 1, "{}", output.stderr);
    }
    assert_eq!(output.success(), cluster.kubeconfig().await);
    // One list starts each of three watches, and one confirms the Cluster at the end.
    let reads = |verb| {
        world
            .api
            .requests(Match::verb(verb).when(|request| !request.namespace.is_empty()))
    };
    assert_eq!((reads(Verb::List).len(), reads(Verb::Get).len()), (4, 0));
}

#[tokio::test]
async fn it_outlasts_broken_watches() {
    let world = crate::world().start().await;
    let _berth = world.berth().endpoint(world.plane.admin()).start().await;
    let cluster = world.create_cluster("a").await;
    let waiting = wait(&world, &["a"]);
    waiting.logged(&["passed tokens"]).await;

    let refusal = world
        .api
        .inject(Match::verb(Verb::Watch).fail(503).times(2));
    world.api.cut_watches(Match::any());
    testbed::eventually("watches to be refused", async || refusal.hits() == 2).await;
    cluster.join().await;

    assert_mentions(
        &waiting.output().await.success(),
        &["is ready", &cluster.secret().name],
    );
}

#[tokio::test]
async fn a_time_out_names_the_stuck_stage() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    cluster.install_agent().await;
    cluster.reason("Ready", "AgentNotJoined").await;

    let output = testbed::eventually(
        "a wait that lasts until it has seen the status",
        async || {
            let output = wait(&world, &["a", "--print", "--timeout=1s"])
                .output()
                .await;
            failure(&output, 3).contains("passed").then_some(output)
        },
    )
    .await;
    let last = output.stderr.lines().last().unwrap();
    assert_mentions(last, &["timed out", "AgentJoined: AgentNotJoined"]);
    assert_eq!(output.stdout, "");
}

#[tokio::test]
async fn a_permanent_failure_ends_it_before_the_time_out() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let other = world.create_namespace("other").await;
    let first = world.cluster_in(&other, "a").create().await;
    first.join().await;
    first.condition("Ready").await;

    let waiting = wait(&world, &["a", "--print"]);
    world.create_cluster("a").await;

    let output = waiting.output().await;
    assert_mentions(failure(&output, 4), &["NameConflict", &other]);
    assert_eq!(output.stdout, "");
}

#[tokio::test]
async fn an_earlier_clusters_kubeconfig_is_never_accepted() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    let earlier = cluster.kubeconfig().await;
    berth.stop().await;
    cluster.force_delete().await;
    cluster.gone().await;
    let cluster = cluster.create().await;

    // The status still says Ready, and the Secret is still filled.
    let waiting = wait(&world, &["a", "--print"]);
    waiting.logged(&["waiting for a status"]).await;
    let _berth = world.start_berth().await;
    cluster.reason("Ready", "AgentNotJoined").await;
    cluster.join().await;

    let printed = waiting.output().await.success();
    assert_ne!(printed, earlier);
    assert_eq!(printed, cluster.kubeconfig().await);
}

#[tokio::test]
async fn reachable_waits_for_a_request_through_teleport() {
    let world = crate::world().start().await;
    let allow = |may_enter: bool| {
        let rights = Right::ALL
            .into_iter()
            .filter(|&right| may_enter || right != Right::EnterClusters);
        let roles = [(BOT_ROLE.into(), rights.collect())].into();
        world
            .teleport
            .configure(|settings| settings.roles = roles)
            .unwrap();
    };
    allow(false);
    let _berth = world.start_berth().await;
    world.create_cluster("a").await.join().await;

    wait(&world, &["a"]).output().await.success();
    let waiting = wait(&world, &["a", "--reachable"]);
    waiting
        .logged(&["waiting for Reachable: ProbeFailed"])
        .await;
    allow(true);
    waiting.output().await.success();
}

#[tokio::test]
async fn a_missing_right_is_not_waited_out() {
    let world = crate::world().start().await;
    let _denied = world
        .api
        .inject(Match::any().resource("clusteraccesses").fail(403));
    let output = wait(&world, &["a"]).output().await;
    assert_mentions(failure(&output, 1), &["clusteraccesses", "RBAC"]);
}

#[tokio::test]
async fn it_outlasts_a_fault_at_the_last_moment() {
    let world = crate::world().start().await;
    let _berth = world.berth().endpoint(world.plane.admin()).start().await;
    let cluster = world.create_cluster("a").await;
    let waiting = wait(&world, &["a"]);
    waiting.logged(&["passed tokens"]).await;

    let _fault = world.api.inject(
        Match::verb(Verb::List)
            .resource("clusters")
            .fail(429)
            .times(1),
    );
    cluster.join().await;

    assert_mentions(
        failure(&waiting.output().await, 0),
        &["the API server", "429"],
    );
}

#[tokio::test]
async fn a_time_out_of_zero_looks_once() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let look = async || {
        wait(&world, &["a", "--timeout=0", "--print"])
            .output()
            .await
    };
    assert_mentions(failure(&look().await, 3), &["the Cluster to be created"]);

    let cluster = world.ready_cluster("a").await;
    assert_eq!(look().await.success(), cluster.kubeconfig().await);
}
