//! Finds out whether the kubeconfigs still work while berth cannot reach Teleport.
//!
//! A few probes stand for the fleet, because every kubeconfig goes through the same proxy.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::{operator::Operator, state::OperatorState};
use crate::{
    api::{Reason, Role},
    credential::Kubeconfig,
    plan::Link,
    teleport,
};

const SAMPLE: usize = 3;
/// A loss of the connection that is shorter than this rewrites no status.
const PAUSE: Duration = Duration::from_secs(3);
const MAX_PROBE_TIME: Duration = Duration::from_secs(5);

pub async fn serve(operator: Arc<Operator>) -> Infallible {
    loop {
        operator.until(is_cut_off).await;
        sleep(PAUSE).await;
        let kubeconfigs = sample(&operator.state());
        if kubeconfigs.is_empty() {
            continue;
        }
        let settings = &operator.options.teleport;
        let limit = settings.timeout.min(MAX_PROBE_TIME);
        let probes = kubeconfigs.iter().map(|kubeconfig| {
            timeout(
                limit,
                teleport::probe(kubeconfig, &settings.environment, limit),
            )
        });
        let answers = join_all(probes).await;
        let all_failed = !answers.iter().any(|answer| matches!(answer, Ok(Ok(()))));

        let mut state = operator.state();
        if is_cut_off(&state) && state.teleport.is_proxy_down != all_failed {
            state.teleport.is_proxy_down = all_failed;
            operator.wake_everyone(&state);
        }
    }
}

pub fn is_cut_off(state: &OperatorState) -> bool {
    matches!(&state.teleport.link, Link::Down(cause) if cause.reason == Reason::TeleportUnreachable)
}

/// Kubeconfigs that worked when they were last probed.
fn sample(state: &OperatorState) -> Vec<Kubeconfig> {
    if !is_cut_off(state) {
        return Vec::new();
    }
    let remembered = state
        .records
        .values()
        .map(|record| &record.memory.remembered);
    remembered
        .filter(|remembered| {
            let last_probe = remembered.results.probes.get(&Role::Kubeconfig);
            last_probe.is_some_and(|probe| probe.worked_at.is_some())
        })
        .filter_map(|remembered| remembered.last_good.kubeconfigs.get(&Role::Kubeconfig))
        .map(|credential| credential.kubeconfig.clone())
        .take(SAMPLE)
        .collect()
}
