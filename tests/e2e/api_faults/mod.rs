//! Whatever the API server does, `berth` recovers by itself.

mod admission;
mod broken_watches;
mod etcd_restore;
mod failed_requests;
mod long_lists;
mod odd_objects;
mod restarts;
mod retry_after;
mod silent_clients;
mod unreadable_answers;
pub mod webhook;

use testbed::world::Berth;

async fn watch_is_up(berth: &Berth, kind: &str, up: bool) {
    let holds = |value| value == f64::from(up);
    berth
        .metric("berth_watch_up", &[("kind", kind)], holds)
        .await;
}

async fn watch_restarted(berth: &Berth, kind: &str, cause: &str) {
    let labels = [("kind", kind), ("cause", cause)];
    berth
        .metric("berth_watch_restarts_total", &labels, |count| count >= 1.0)
        .await;
}
