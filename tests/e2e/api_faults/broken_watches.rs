//! Watches that go silent, break off or are refused.

use testbed::eventually;
use testbed::proxy::{Match, Verb};

use super::{watch_is_up, watch_restarted};

#[tokio::test]
async fn a_silent_watch_is_noticed_counted_and_resumed() {
    let world = crate::world().start().await;
    let berth = world.berth().args(["--watch-timeout", "3s"]).start().await;
    let watches = || Match::verb(Verb::Watch).resource("clusters");
    watch_is_up(&berth, "clusters", true).await;

    world.api.silence_watches(watches());
    let cluster = world.create_cluster("alpha").await;
    // A healthy watch ends every two seconds, so that may have fallen between two of them.
    eventually("the silence to be counted", async || {
        let labels = [("kind", "clusters"), ("cause", "silent")];
        let count = berth
            .metrics()
            .await
            .get("berth_watch_restarts_total", &labels);
        if count.is_none() {
            world.api.silence_watches(watches());
        }
        count
    })
    .await;

    cluster.condition("TokensReady").await;
    watch_is_up(&berth, "clusters", true).await;
}

#[tokio::test]
async fn a_watch_that_breaks_off_resumes_without_a_list_and_loses_nothing() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    world.sentinel().await;
    let mark = world.api.mark();

    let held = world
        .api
        .inject(Match::verb(Verb::Watch).resource("clusters").hold());
    let cluster = world.create_cluster("alpha").await;
    world.api.cut_watches(Match::any().resource("clusters"));
    drop(held);

    cluster.condition("TokensReady").await;
    watch_restarted(&berth, "clusters", "error").await;
    assert!(
        world
            .api
            .requests_since(mark, Match::verb(Verb::List))
            .is_empty()
    );
}

#[tokio::test]
async fn a_denied_watch_is_reported_once_and_catches_up_when_allowed() {
    let world = crate::world().start().await;
    let denied = world
        .api
        .inject(Match::verb(Verb::Watch).resource("clusters").fail(403));
    let berth = world.start_berth().await;
    let cluster = world.create_cluster("alpha").await;

    eventually("more tries", async || denied.hits() >= 3).await;
    watch_is_up(&berth, "clusters", false).await;
    assert_eq!(
        berth.logs().matches("cannot watch clusters: 403").count(),
        1
    );

    drop(denied);
    cluster.condition("TokensReady").await;
    watch_is_up(&berth, "clusters", true).await;
}
