//! Leader election on a Lease. Every write carries a resourceVersion, so only one claim can win.

mod decide;
mod restore;

use std::{convert::Infallible, env, fs, future::pending, sync::Arc, time::Duration};

use chrono::{DateTime, SubsecRound, Utc};
use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::core::ApiResource;
use serde_json::json;
use tokio::{
    sync::watch::{Receiver, Sender, channel},
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use self::decide::{Holder, Timing, wait_before_claim};
use super::{
    Client, Error, ErrorKind,
    leadership::{Leadership, LeadershipSender},
    watch::{self, Event, Sink, Source},
};
use crate::{
    api::{Key, retry},
    random,
    telemetry::Metrics,
};

/// If the release takes longer, shutdown goes on and the Lease expires by itself.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Elector {
    client: Client,
    key: Key,
    identity: String,
    timing: Timing,
    silence: Duration,
    metrics: Arc<Metrics>,
    leadership_sender: LeadershipSender,
    seen: Option<Seen>,
    /// When our last confirmed write was sent.
    renewed: Option<Instant>,
    /// When this or an earlier process noticed that etcd may have been restored.
    etcd_restored_at: Option<DateTime<Utc>>,
}

struct Seen {
    lease: Option<Lease>,
    holder: Holder,
    since: Instant,
}

impl Elector {
    /// `client` must not be fenced.
    pub fn new(
        mut client: Client,
        lease: Key,
        duration: Duration,
        silence: Duration,
        metrics: Arc<Metrics>,
    ) -> (Self, Leadership) {
        let timing = Timing(duration);
        let leadership_sender = LeadershipSender::new();
        let leadership = leadership_sender.leadership();
        client.timeout = client.timeout.min(timing.request_timeout());
        // A leader that obeyed a longer `Retry-After` would lose the Lease over one refusal.
        client.throttle.longest_pause = client.throttle.longest_pause.min(timing.renew_every());
        let elector = Self {
            client,
            key: lease,
            identity: identity(),
            timing,
            silence,
            metrics,
            leadership_sender,
            seen: None,
            renewed: None,
            etcd_restored_at: None,
        };
        (elector, leadership)
    }

    /// Campaigns, renews, and after a loss campaigns again. May be cancelled at any point.
    pub async fn run(&mut self) -> Infallible {
        info!(lease = %self.key, identity = self.identity, "standing for election");
        let (sender, revisions) = channel(None);
        let source = Source::object("leases", leases(), &self.key);
        let watch = watch::follow(
            self.client.clone(),
            source,
            self.silence,
            Arc::new(Revisions(sender)),
        );
        let watch = async {
            let error = watch.await;
            warn!(%error, "polling the Lease, which slows a handover");
            pending().await
        };
        let announce = announce(self.leadership_sender.leadership(), self.metrics.clone());
        tokio::select! {
            never = watch => never,
            never = announce => never,
            never = self.campaign(revisions) => never,
        }
    }

    /// Hands the Lease over, if it is ours. Call it once all work has stopped.
    pub async fn release(mut self) {
        self.leadership_sender.end();
        self.metrics.set_leader(false);
        let vacate = async {
            loop {
                // A cancelled renewal may still land and cause a conflict, so retry.
                match self.vacate().await {
                    Err(error) if error.kind() == ErrorKind::Conflict => {}
                    result => return result,
                }
            }
        };
        match timeout(RELEASE_TIMEOUT, vacate).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!(%error, "cannot release the Lease"),
            Err(_) => warn!("cannot release the Lease in time"),
        }
    }

    async fn campaign(&mut self, mut revisions: Receiver<Option<String>>) -> Infallible {
        let mut failures = 0u32;
        let mut has_warned = false;
        loop {
            let Err(error) = self.step(&mut revisions, failures > 0).await else {
                failures = 0;
                has_warned = false;
                continue;
            };
            // A conflict only means that another replica won the race.
            if error.kind() != ErrorKind::Conflict && !has_warned {
                warn!(%error, "cannot take part in the election");
                has_warned = true;
            }
            failures = failures.saturating_add(1);
            let backoff = retry::backoff(failures, self.timing.renew_every(), random::fraction());
            sleep(backoff.max(error.pause())).await;
        }
    }

    async fn step(
        &mut self,
        revisions: &mut Receiver<Option<String>>,
        has_last_step_failed: bool,
    ) -> Result<(), Error> {
        // A write that seemed to fail may have landed, so the Lease is read again first.
        if has_last_step_failed || self.seen.is_none() {
            self.read().await?;
        }
        let wait = self.wait();
        if wait.is_zero() {
            return self.claim().await;
        }
        // The watch only prompts a read. If the watch fails, the timer still does.
        let is_changed = tokio::select! {
            Ok(()) = revisions.changed() => revisions.borrow().as_deref() != self.revision(),
            () = sleep(wait.min(self.timing.renew_every())) => self.holder() != Some(Holder::Us),
        };
        if is_changed {
            self.read().await
        } else {
            Ok(())
        }
    }

    fn wait(&self) -> Duration {
        let renewed = self
            .renewed
            .map(|at| at.elapsed())
            .filter(|ago| *ago < self.timing.term());
        self.seen.as_ref().map_or(Duration::MAX, |seen| {
            wait_before_claim(self.timing, seen.holder, seen.since.elapsed(), renewed)
        })
    }

    async fn read(&mut self) -> Result<(), Error> {
        let lease = self.client.get(&leases(), &self.key).await?;
        self.observe(lease);
        Ok(())
    }

    fn observe(&mut self, lease: Option<Lease>) {
        if self.seen.as_ref().is_some_and(|seen| seen.lease == lease) {
            return;
        }
        if let Some(lease) = &lease {
            self.look_for_restore(lease);
        }
        let holder = match &lease {
            Some(lease) => Holder::of(&lease.spec.clone().unwrap_or_default(), &self.identity),
            None if self.seen.is_some() => Holder::Deleted,
            None => Holder::NeverSeen,
        };
        if matches!(holder, Holder::Nobody | Holder::Other { .. }) {
            self.renewed = None;
            self.leadership_sender.end();
        }
        self.seen = Some(Seen {
            lease,
            holder,
            since: Instant::now(),
        });
    }

    fn look_for_restore(&mut self, lease: &Lease) {
        let now = Utc::now().trunc_subsecs(0);
        let may_be_restored = match self.lease() {
            Some(earlier) => restore::has_gone_back(earlier, lease),
            None => restore::is_abandoned(lease, self.timing, now),
        };
        self.etcd_restored_at = self.etcd_restored_at.max(restore::recorded(lease));
        if may_be_restored {
            warn!(
                "the Lease is old, as after a restore of etcd; no revocation is confirmed until \
                 the kubeconfigs that the ledgers may lack have expired"
            );
            self.etcd_restored_at = Some(now);
            // The next term plans every Cluster again, and so records the doubt in each ledger.
            self.leadership_sender.end();
        }
    }

    async fn claim(&mut self) -> Result<(), Error> {
        let mut lease = self.lease().cloned().unwrap_or_default();
        lease.metadata.name = Some(self.key.name.to_string());
        if let Some(noticed_at) = self.etcd_restored_at {
            restore::record(&mut lease, noticed_at);
        }
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if self.holder() != Some(Holder::Us) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.timing.0.as_secs_f64().ceil() as i32);

        // The term counts from before the write, so it ends before any other replica's timer.
        let sent = Instant::now();
        let written = match self.lease() {
            Some(_) => {
                self.client
                    .replace(&leases(), &self.key, &json!(lease))
                    .await?
            }
            None => {
                self.client
                    .create(&leases(), &self.key, &json!(lease))
                    .await?
            }
        };
        self.renewed = Some(sent);
        self.leadership_sender
            .extend(sent + self.timing.term(), self.etcd_restored_at);
        self.observe(Some(written));
        Ok(())
    }

    async fn vacate(&mut self) -> Result<(), Error> {
        self.read().await?;
        if self.holder() == Some(Holder::Us)
            && let Some(mut lease) = self.lease().cloned()
        {
            lease.spec.get_or_insert_default().holder_identity = None;
            let _: Lease = self
                .client
                .replace(&leases(), &self.key, &json!(lease))
                .await?;
            info!("released the Lease");
        }
        Ok(())
    }

    fn lease(&self) -> Option<&Lease> {
        self.seen.as_ref()?.lease.as_ref()
    }

    fn revision(&self) -> Option<&str> {
        self.lease()?.metadata.resource_version.as_deref()
    }

    fn holder(&self) -> Option<Holder> {
        Some(self.seen.as_ref()?.holder)
    }
}

/// Passes on the Lease's latest resourceVersion, or `None` when it is deleted.
struct Revisions(Sender<Option<String>>);

impl Sink for Revisions {
    type Object = Lease;

    fn on(&self, event: Event<Lease>) {
        self.0.send_if_modified(|revision| {
            let is_changed = !matches!(
                event,
                Event::ListStarted(_) | Event::Absent | Event::Failed(_)
            );
            match event {
                Event::Listed(lease) | Event::Applied(lease) => {
                    *revision = lease.metadata.resource_version;
                }
                // If the relist does not include the Lease, it was deleted meanwhile.
                Event::ListStarted(_) | Event::Deleted(_) => *revision = None,
                Event::ListDone | Event::Absent | Event::Failed(_) => {}
            }
            is_changed
        });
    }
}

async fn announce(leadership: Leadership, metrics: Arc<Metrics>) -> Infallible {
    loop {
        leadership.until(true).await;
        metrics.set_leader(true);
        info!("leading");
        leadership.until(false).await;
        metrics.set_leader(false);
        warn!("no longer leading; standing by");
    }
}

fn leases() -> ApiResource {
    ApiResource::erase::<Lease>(&())
}

/// The hostname is for people. The random suffix tells a restarted container from the previous one.
fn identity() -> String {
    let host = env::var("HOSTNAME").or_else(|_| fs::read_to_string("/etc/hostname"));
    let host = host.as_deref().unwrap_or("berth").trim();
    format!("{host}_{}", hex::encode(random::bytes::<8>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_finds_no_lease_tells_of_its_deletion() {
        let (sender, revisions) = channel(Some("7".to_owned()));
        let sink = Revisions(sender);
        sink.on(Event::ListStarted(Arc::new(leases())));
        assert!(!revisions.has_changed().unwrap());
        sink.on(Event::ListDone);
        assert!(revisions.has_changed().unwrap());
        assert_eq!(*revisions.borrow(), None);
    }
}
