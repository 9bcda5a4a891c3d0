//! The running operator. Watches fill the cache and queue Clusters; a pass observes, plans and
//! executes. Nothing here decides what a Cluster needs: that is `plan`.

mod cache;
mod dry_run;
mod execute;
mod gauges;
mod memory;
mod observe;
mod operator;
mod options;
mod outage;
mod pass;
mod queue;
mod reconcile;
mod rollout;
mod shard;
mod state;
mod watch;

use std::{convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::{
    operator::{Operator, Tasks, forever},
    state::OperatorState,
};
use crate::{
    api::{Key, Stage, names},
    kubernetes::{Client, Leadership, lease::Elector},
    telemetry::{Metrics, Readiness},
};

pub use self::{
    dry_run::dry_run,
    operator::Error,
    options::{IdentitySource, Options},
    watch::identity,
};

/// How long a stop waits for requests under way. One that lands after the Lease has changed
/// hands fails its precondition, or restarts tbot once more.
const DRAIN: Duration = Duration::from_millis(300);

pub async fn run(
    options: Options,
    config: kube::Config,
    metrics: Arc<Metrics>,
    readiness: Readiness,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let mut stages = Stage::ALL.map(Stage::label).to_vec();
    stages.extend([Stage::GRANT_PLACEHOLDER, Stage::GRANT_KUBECONFIG]);
    metrics.start_timings(&stages, options.settings.source.label());
    let (mut elector, leadership) = match options.lease_duration {
        Some(duration) => {
            let settings = &options.settings;
            let lease = Key::new(
                settings.layout.namespace.clone(),
                names::lease(settings.share()),
            );
            let client = Client::new(&config, options.request_timeout, metrics.clone())?;
            let (elector, leadership) = Elector::new(
                client,
                lease,
                duration,
                options.watch_timeout,
                metrics.clone(),
            );
            (Some(elector), leadership)
        }
        None => {
            metrics.set_leader(true);
            (None, Leadership::always())
        }
    };
    let operator = Operator::new(options, &config, metrics, leadership)?;
    let mut tasks = Tasks::new();
    watch::start(&operator, &mut tasks, watch::ListOrder::ClustersFirst);
    operator.start_working(&mut tasks, readiness);
    let campaign = async {
        match &mut elector {
            Some(elector) => elector.run().await,
            None => std::future::pending().await,
        }
    };
    let result = tokio::select! {
        () = shutdown.cancelled() => Ok(()),
        Some(ended) = tasks.join_next() => Err(ended.unwrap_or(Error::TaskDied)),
        never = campaign => match never {},
    };
    tracing::info!("stopping");
    operator.work.close();
    let _ = timeout(DRAIN, operator.work.wait()).await;
    tasks.abort_all();
    if let Some(elector) = elector {
        elector.release().await;
    }
    result
}

impl Operator {
    fn start_working(self: &Arc<Self>, tasks: &mut Tasks, readiness: Readiness) {
        forever(tasks, self.placeholder_client.clone().keep_warm());
        forever(tasks, self.client.clone().keep_warm());
        forever(tasks, reconcile::serve(self.clone()));
        forever(tasks, execute::events::serve(self.clone()));
        forever(tasks, gauges::report_scope(self.clone()));
        forever(tasks, rollout::serve(self.clone()));
        forever(tasks, outage::serve(self.clone()));
        forever(tasks, execute::tbot::serve_references(self.clone()));
        forever(tasks, execute::tbot::serve_restarts(self.clone()));
        forever(tasks, self.clone().serve_terms(readiness));
        let operator = self.clone();
        self.metrics.set_fleet_source(Box::new(move || {
            operator
                .queue
                .is_open()
                .then(|| gauges::fleet(&operator, Utc::now()))
        }));
    }

    /// Each term as leader starts with empty records, and reconciles every Cluster.
    async fn serve_terms(self: Arc<Self>, readiness: Readiness) -> Infallible {
        self.until(OperatorState::is_warm).await;
        readiness.set_ready();
        tracing::info!("the caches are warm");
        loop {
            self.leadership.until(true).await;
            self.state().etcd_restored_at = self.leadership.etcd_restored_at();
            self.queue.set_open(true);
            self.term_began.notify_waiters();
            loop {
                self.wake_everyone(&self.state());
                if timeout(self.options.resync, self.leadership.until(false))
                    .await
                    .is_ok()
                {
                    break;
                }
            }
            self.queue.set_open(false);
            self.state().records.clear();
        }
    }
}
