//! A server that asks for a pause gets it.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ApiResource;
use serde_json::json;
use testbed::proxy::{Match, Verb};
use testbed::{World, eventually};

const SECONDS: u32 = 3;

#[track_caller]
fn assert_paused(world: &World, requests: Match) {
    let requests = world.api.requests(requests);
    let refused = requests
        .iter()
        .rposition(|request| request.status >= Some(429));
    let [refused, next, ..] = &requests[refused.unwrap()..] else {
        panic!("{requests:?}");
    };
    let pause = next.at - refused.at;
    assert!(
        pause >= Duration::from_secs(SECONDS.into()),
        "{pause:?} after {refused:?}"
    );
}

#[tokio::test]
async fn writes_reads_lists_and_watches_wait_for_their_time() {
    let world = crate::world().start().await;
    let cluster = world.cluster("alpha");
    let values = json!({"data": {"values": "{}"}});
    cluster.user_values().create(values).await;
    let kinds = || {
        [
            (429, Match::verb(Verb::List).resource("clusters")),
            (429, Match::verb(Verb::Watch).resource("helmreleases")),
            (429, Match::verb(Verb::Create).name(&cluster.secret().name)),
            (
                503,
                Match::verb(Verb::Create).name(&cluster.node_token().name),
            ),
            (
                429,
                Match::verb(Verb::Get).name(&cluster.user_values().name),
            ),
        ]
    };
    let _rules = kinds().map(|(code, kind)| world.api.inject(kind.put_off(code, SECONDS).times(1)));

    let _berth = world.start_berth().await;
    world.ready_cluster("alpha").await;

    for (_, kind) in kinds() {
        assert_paused(&world, kind);
    }
}

#[tokio::test]
async fn a_long_pause_is_named_in_the_status_and_holds_back_nothing_else() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.cluster("alpha");
    let writes = Match::writes().name(&cluster.agent_config().name);
    let rule = world.api.inject(writes.put_off(429, 3600));

    let cluster = cluster.create().await;
    let access = cluster.reason("AgentConfigured", "KubernetesError").await;
    cluster.force_join().await;
    cluster.state("ready").await;

    let message = access.condition("AgentConfigured")["message"].to_string();
    assert!(message.contains("429 Too Many Requests"), "{message}");
    assert_eq!(rule.hits(), 1);
}

#[tokio::test]
async fn a_pause_longer_than_the_lease_does_not_cost_it() {
    let world = crate::world().start().await;
    let lease = world.object(ApiResource::erase::<Lease>(&()), &world.operator, "berth");
    lease.create(json!({})).await;
    let flags = ["--leader-elect", "--lease-duration=18s"];
    let berth = world.berth().args(flags).start().await;
    berth.metric("berth_leader", &[], |is| is == 1.0).await;

    let renewals = || Match::writes().resource("leases");
    let mark = world.api.mark();
    let _rule = world.api.inject(renewals().put_off(429, 60).times(1));
    eventually("a renewal after the refusal", async || {
        let sent = world.api.requests_since(mark, renewals());
        let mut since = sent
            .iter()
            .skip_while(|request| request.status != Some(429));
        since.any(|request| request.status == Some(200))
    })
    .await;

    assert_paused(&world, renewals());
    assert!(!berth.logs().contains("no longer leading"));
}

#[tokio::test]
async fn a_command_waits_and_asks_again() {
    let world = crate::world().start().await;
    world.create_cluster("alpha").await;
    let lists = || Match::verb(Verb::List).resource("clusters");
    let _rule = world.api.inject(lists().put_off(429, SECONDS).times(1));

    let status = world.cli().output(&["status", "-n", &world.tenant]).await;

    assert!(status.success().contains("alpha"));
    assert_paused(&world, lists());
}
