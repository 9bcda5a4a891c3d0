//! Tells from the Lease that etcd may have been restored.
//!
//! A restore keeps every UID and leaves no mark on berth's other objects. But the Lease changes
//! every few seconds, so it is the one object that is sure to look old afterwards.

use chrono::{DateTime, SecondsFormat, Utc};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use super::decide::Timing;

/// When a restore was last noticed. It is on the Lease so that every later leader knows.
const ANNOTATION: &str = "berth.dev/restore-noticed-at";

/// `earlier` is the revision that this process read before `lease`.
pub fn has_gone_back(earlier: &Lease, lease: &Lease) -> bool {
    let version = |lease: &Lease| lease.resource_version()?.parse::<u64>().ok();
    version(lease)
        .zip(version(earlier))
        .is_some_and(|(now, before)| now < before)
}

/// Whether a Lease that nobody released is old. A process that has just started cannot tell if its
/// holder crashed long ago, or went on issuing kubeconfigs after a snapshot was taken.
pub fn is_abandoned(lease: &Lease, timing: Timing, now: DateTime<Utc>) -> bool {
    let Some(spec) = &lease.spec else {
        return false;
    };
    let is_held = spec
        .holder_identity
        .as_ref()
        .is_some_and(|holder| !holder.is_empty());
    let idle_seconds = spec
        .renew_time
        .as_ref()
        .map_or(0, |renewed| now.timestamp() - renewed.0.as_second());
    is_held && idle_seconds > timing.shortest_restore().as_secs() as i64
}

pub fn recorded(lease: &Lease) -> Option<DateTime<Utc>> {
    lease.annotations().get(ANNOTATION)?.parse().ok()
}

pub fn record(lease: &mut Lease, noticed_at: DateTime<Utc>) {
    let text = noticed_at.to_rfc3339_opts(SecondsFormat::Secs, true);
    lease.annotations_mut().insert(ANNOTATION.into(), text);
}
