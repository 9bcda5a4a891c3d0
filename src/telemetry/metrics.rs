//! Every metric that berth exports. Only a bounded number of unhealthy Clusters are named.

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use chrono::{DateTime, Utc};
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder,
    core::Collector,
};

const BUCKETS: [f64; 22] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0,
];
const NO_LABELS: &[&str] = &[];

/// The fleet at the moment of a scrape.
#[derive(Default)]
pub struct Fleet {
    /// How many Clusters have each state and reason.
    pub clusters: HashMap<(&'static str, String), u64>,
    pub grants: HashMap<(&'static str, String), u64>,
    pub agents: Agents,
    pub pending_locks: usize,
    pub waiting_joins: usize,
    /// How many Clusters have each reason in the condition `Healthy`.
    pub health: HashMap<String, u64>,
    pub unhealthy: Vec<UnhealthyCluster>,
    /// How many Clusters are unhealthy beyond those in `unhealthy`.
    pub unnamed: usize,
    pub out_of_scope: u64,
    pub oldest_pending: Duration,
    /// The earliest expiry of each kind of credential.
    pub next_expiry: Vec<(&'static str, DateTime<Utc>)>,
}

#[derive(Default)]
pub struct Agents {
    /// How many agents report each version.
    pub versions: Vec<(String, u64)>,
    /// How many are a major version behind Teleport.
    pub outdated: u64,
    pub waiting: u64,
    pub updating: u64,
    /// The namespace and name of each Cluster whose agent has not come back from a change.
    pub stuck: Vec<(Arc<str>, Arc<str>)>,
    pub is_halted: bool,
}

pub struct UnhealthyCluster {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub state: &'static str,
    pub reason: String,
    pub since: DateTime<Utc>,
}

#[derive(Clone, Copy)]
pub enum DroppedEvent {
    /// Too many were waiting to be written.
    Backlog,
    Refused,
}

impl DroppedEvent {
    fn label(self) -> &'static str {
        match self {
            Self::Backlog => "backlog",
            Self::Refused => "refused",
        }
    }
}

type FleetSource = Box<dyn Fn() -> Option<Fleet> + Send + Sync>;

pub struct Metrics {
    registry: Registry,
    reconcile: HistogramVec,
    stage: HistogramVec,
    fill: HistogramVec,
    queue_wait: HistogramVec,
    kube_request: HistogramVec,
    teleport_request: HistogramVec,
    leader: GaugeVec,
    watch_up: GaugeVec,
    watch_contact: GaugeVec,
    watch_restarts: IntCounterVec,
    dropped_events: IntCounterVec,
    fleet: RwLock<FleetSource>,
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(
                prometheus::process_collector::ProcessCollector::for_self(),
            ))
            .expect("the registry is empty");
        gauge(&registry, "berth_build_info", "Always 1.", &["version"])
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1.0);
        let histogram = |name: &str, help: &str, labels: &[&str]| {
            let options = HistogramOpts::new(name, help).buckets(BUCKETS.into());
            register(&registry, HistogramVec::new(options, labels))
        };
        let restarts = Opts::new("berth_watch_restarts_total", "Watches that broke off.");
        let dropped = Opts::new(
            "berth_events_dropped_total",
            "Events that were not written.",
        );
        let metrics = Self {
            reconcile: histogram(
                "berth_reconcile_duration_seconds",
                "One pass over one Cluster.",
                &["result"],
            ),
            stage: histogram(
                "berth_stage_duration_seconds",
                "From a Cluster's creation to each stage.",
                &["stage"],
            ),
            fill: histogram(
                "berth_fill_duration_seconds",
                "From credentials being obtainable to the Secret being filled.",
                &["source"],
            ),
            queue_wait: histogram(
                "berth_queue_wait_seconds",
                "From a Cluster being due to its pass starting.",
                &["lane"],
            ),
            kube_request: histogram(
                "berth_kube_request_duration_seconds",
                "Requests to the API server.",
                &["method", "code"],
            ),
            teleport_request: histogram(
                "berth_teleport_request_duration_seconds",
                "Calls to Teleport.",
                &["method", "code"],
            ),
            leader: gauge(
                &registry,
                "berth_leader",
                "1 if this process does the work, 0 on a standby.",
                NO_LABELS,
            ),
            watch_up: gauge(
                &registry,
                "berth_watch_up",
                "1 while the watch works.",
                &["kind"],
            ),
            watch_contact: gauge(
                &registry,
                "berth_watch_last_contact_timestamp_seconds",
                "When the watch last heard from the API server.",
                &["kind"],
            ),
            watch_restarts: register(&registry, IntCounterVec::new(restarts, &["kind", "cause"])),
            dropped_events: register(&registry, IntCounterVec::new(dropped, &["cause"])),
            fleet: RwLock::new(Box::new(|| None)),
            registry,
        };
        metrics.set_leader(false);
        for cause in [DroppedEvent::Backlog, DroppedEvent::Refused] {
            metrics.dropped_events.with_label_values(&[cause.label()]);
        }
        metrics
    }

    /// Creates rare series at zero, since `rate` misses the observation that creates a series.
    pub fn start_timings(&self, stages: &[&str], source: &str) {
        for stage in stages {
            self.stage.with_label_values(&[stage]);
        }
        self.fill.with_label_values(&[source]);
    }

    pub fn reconcile(&self, result: &str, took: Duration) {
        observe(&self.reconcile, &[result], took);
    }

    pub fn stage(&self, stage: &str, took: Duration) {
        observe(&self.stage, &[stage], took);
    }

    pub fn fill(&self, source: &str, took: Duration) {
        observe(&self.fill, &[source], took);
    }

    pub fn queue_wait(&self, lane: &str, took: Duration) {
        observe(&self.queue_wait, &[lane], took);
    }

    pub fn kube_request(&self, method: &str, code: &str, took: Duration) {
        observe(&self.kube_request, &[method, code], took);
    }

    pub fn teleport_observer(self: &Arc<Self>) -> crate::teleport::Observer {
        let histogram = self.teleport_request.clone();
        Arc::new(move |method, code, took| observe(&histogram, &[method, code], took))
    }

    pub fn set_leader(&self, leading: bool) {
        self.leader.with_label_values(NO_LABELS).set(leading.into());
    }

    /// `None` is for a kind that is not installed, which has no series.
    pub fn watch_up(&self, kind: &str, up: Option<bool>) {
        if let Some(up) = up {
            self.watch_up.with_label_values(&[kind]).set(up.into());
        } else {
            // Fails only if there was no such series.
            let _ = self.watch_up.remove_label_values(&[kind]);
            let _ = self.watch_contact.remove_label_values(&[kind]);
        }
    }

    pub fn watch_contact(&self, kind: &str) {
        self.watch_contact
            .with_label_values(&[kind])
            .set(seconds(Utc::now()));
    }

    pub fn watch_restarted(&self, kind: &str, cause: &str) {
        self.watch_restarts.with_label_values(&[kind, cause]).inc();
    }

    pub fn event_dropped(&self, cause: DroppedEvent) {
        self.dropped_events
            .with_label_values(&[cause.label()])
            .inc();
    }

    /// `source` is asked at each scrape, so that no series outlives what it counts.
    pub fn set_fleet_source(&self, source: FleetSource) {
        *self.fleet.write().unwrap_or_else(PoisonError::into_inner) = source;
    }

    pub fn render(&self) -> prometheus::Result<String> {
        let mut families = self.registry.gather();
        let fleet = self.fleet.read().unwrap_or_else(PoisonError::into_inner)();
        families.extend(fleet.iter().flat_map(|fleet| fleet.gauges().gather()));
        TextEncoder::new().encode_to_string(&families)
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl Fleet {
    fn gauges(&self) -> Registry {
        let registry = Registry::new();
        self.register_counts(&registry);
        self.register_times(&registry);
        self.register_agents(&registry);
        self.register_totals(&registry);
        registry
    }

    fn register_counts(&self, registry: &Registry) {
        let help = "Clusters, by the state of their kubeconfig.";
        let clusters = gauge(registry, "berth_clusters", help, &["state", "reason"]);
        for ((state, reason), count) in &self.clusters {
            clusters
                .with_label_values(&[*state, reason])
                .set(*count as f64);
        }

        let help = "Grants, by the state of their kubeconfig.";
        let grants = gauge(registry, "berth_grants", help, &["state", "reason"]);
        for ((state, reason), count) in &self.grants {
            grants
                .with_label_values(&[*state, reason])
                .set(*count as f64);
        }

        let help = "Clusters, by the reason of their health.";
        let health = gauge(registry, "berth_cluster_health", help, &["reason"]);
        for (reason, count) in &self.health {
            health.with_label_values(&[reason]).set(*count as f64);
        }
    }

    fn register_agents(&self, registry: &Registry) {
        let agents = &self.agents;
        let help = "Agents, by the version that they report.";
        let versions = gauge(registry, "berth_agents", help, &["version"]);
        for (version, count) in &agents.versions {
            versions.with_label_values(&[version]).set(*count as f64);
        }

        let help = "Agents that wait for a fleet-wide change, or are in the middle of one.";
        let rollout = gauge(registry, "berth_agent_rollout", help, &["state"]);
        rollout
            .with_label_values(&["waiting"])
            .set(agents.waiting as f64);
        rollout
            .with_label_values(&["updating"])
            .set(agents.updating as f64);

        let help = "1 for each Cluster whose agent has not come back from a fleet-wide change.";
        let stuck = gauge(
            registry,
            "berth_agent_stuck",
            help,
            &["cluster_namespace", "cluster_name"],
        );
        for (namespace, name) in &agents.stuck {
            stuck.with_label_values(&[&**namespace, &**name]).set(1.0);
        }
    }

    fn register_times(&self, registry: &Registry) {
        let unhealthy_since = gauge(
            registry,
            "berth_cluster_unhealthy_since_timestamp_seconds",
            "Since when this Cluster has not been healthy.",
            &["cluster_namespace", "cluster_name", "state", "reason"],
        );
        for cluster in &self.unhealthy {
            let labels = [
                &*cluster.namespace,
                &*cluster.name,
                cluster.state,
                &*cluster.reason,
            ];
            unhealthy_since
                .with_label_values(&labels)
                .set(seconds(cluster.since));
        }

        let next_expiry = gauge(
            registry,
            "berth_next_expiry_timestamp_seconds",
            "When the first credential of each kind expires.",
            &["kind"],
        );
        for (kind, time) in &self.next_expiry {
            next_expiry.with_label_values(&[kind]).set(seconds(*time));
        }
    }

    /// Registers the gauges that have no labels.
    fn register_totals(&self, registry: &Registry) {
        let set = |name, help, value| {
            gauge(registry, name, help, NO_LABELS)
                .with_label_values(NO_LABELS)
                .set(value);
        };
        set(
            "berth_pending_locks",
            "Certificates that are revoked, and that Teleport has not locked yet.",
            self.pending_locks as f64,
        );
        set(
            "berth_outdated_agents",
            "Agents that are a major version behind Teleport.",
            self.agents.outdated as f64,
        );
        set(
            "berth_agent_rollout_halted",
            "1 while agents wait only because others have not come back.",
            self.agents.is_halted.into(),
        );
        set(
            "berth_waiting_joins",
            "Joins that wait for their turn.",
            self.waiting_joins as f64,
        );
        set(
            "berth_unhealthy_clusters_unnamed",
            "Unhealthy Clusters beyond those that have a series of their own.",
            self.unnamed as f64,
        );
        set(
            "berth_out_of_scope_clusters",
            "Enrolled Clusters that the filter or the selector now leaves out.",
            self.out_of_scope as f64,
        );
        set(
            "berth_oldest_pending_seconds",
            "The longest that a Cluster has been waiting for its kubeconfig.",
            self.oldest_pending.as_secs_f64(),
        );
    }
}

fn gauge(registry: &Registry, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
    register(registry, GaugeVec::new(Opts::new(name, help), labels))
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> C {
    made.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        .expect("metric names are valid and distinct")
}

fn observe(histogram: &HistogramVec, labels: &[&str], took: Duration) {
    histogram
        .with_label_values(labels)
        .observe(took.as_secs_f64());
}

fn seconds(time: DateTime<Utc>) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fleet_series_last_only_while_the_source_reports_them() {
        let metrics = Metrics::new();
        metrics.set_fleet_source(Box::new(|| {
            let clusters = [(("failed", "NameConflict".to_owned()), 2)].into();
            Some(Fleet {
                clusters,
                ..Fleet::default()
            })
        }));
        let series = r#"berth_clusters{reason="NameConflict",state="failed"} 2"#;
        assert!(metrics.render().unwrap().contains(series));

        metrics.set_fleet_source(Box::new(|| None));
        let text = metrics.render().unwrap();
        assert!(!text.contains("berth_clusters") && !text.contains("berth_oldest_pending"));
    }

    #[test]
    fn a_kind_that_is_not_installed_has_no_series() {
        let metrics = Metrics::new();
        metrics.watch_up("apps", Some(true));
        metrics.watch_contact("apps");
        assert!(
            metrics
                .render()
                .unwrap()
                .contains(r#"berth_watch_up{kind="apps"} 1"#)
        );
        metrics.watch_up("apps", None);
        assert!(!metrics.render().unwrap().contains("apps"));
    }
}
