//! Tells whether berth still runs, since it would undo each change as it is made.

use std::time::Duration;

use chrono::Utc;
use k8s_openapi::api::{
    apps::v1::Deployment,
    coordination::v1::{Lease, LeaseSpec},
};
use kube::core::ApiResource;
use tokio::time::{Instant, sleep};

use crate::{
    api::{Key, names},
    cli::{
        error::Error, fleet::key_of, installation::watch_filters, instance::Instance,
        objects::or_empty_if_denied, output::note,
    },
    kubernetes::{Client, Query},
};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const STOP: &str = "Stop every replica, with `helm uninstall` or by scaling the Deployment to 0, \
    and try again";

pub async fn refuse_while_running(client: &Client, instance: &Instance) -> Result<(), Error> {
    refuse_while_deployed(client, instance).await?;
    refuse_while_lease_is_held(client, instance).await
}

/// This finds a berth that runs without `--leader-elect`, and so holds no Lease.
async fn refuse_while_deployed(client: &Client, instance: &Instance) -> Result<(), Error> {
    let query = Query {
        namespace: Some(&instance.namespace),
        ..Query::default()
    };
    let listed = client
        .list(&ApiResource::erase::<Deployment>(&()), query)
        .await;
    let deployments: Vec<Deployment> = or_empty_if_denied(listed.map_err(Error::from))?;
    let running = deployments.iter().find(|deployment| {
        let replicas = deployment.spec.as_ref().and_then(|spec| spec.replicas);
        watch_filters(deployment).any(|filter| filter == instance.watch_filter)
            && replicas != Some(0)
            && deployment.metadata.deletion_timestamp.is_none()
    });
    match running {
        Some(deployment) => Err(Error::Failed(format!(
            "berth is still running, from Deployment {}. {STOP}",
            key_of(&deployment.metadata)
        ))),
        None => Ok(()),
    }
}

async fn refuse_while_lease_is_held(client: &Client, instance: &Instance) -> Result<(), Error> {
    let at = Key::new(
        &*instance.namespace,
        names::lease(instance.watch_filter.as_deref()),
    );
    let read = async || -> Result<LeaseSpec, Error> {
        let lease: Option<Lease> = client.get(&ApiResource::erase::<Lease>(&()), &at).await?;
        Ok(lease.and_then(|lease| lease.spec).unwrap_or_default())
    };
    let first = read().await?;
    let started = Instant::now();
    let seconds = first.lease_duration_seconds.unwrap_or_default();
    // Only a whole term without a renewal proves the holder gone. Its clock may differ from ours,
    // and `helm uninstall` takes away its right to give the Lease up before it stops.
    let term = Duration::from_secs(seconds.try_into().unwrap_or_default());
    let renewed_at = first
        .renew_time
        .as_ref()
        .map_or(0, |time| time.0.as_second());
    let mut latest = first.clone();
    let mut is_announced = false;
    while let Some(holder) = holder(&latest) {
        if latest != first {
            return Err(Error::Failed(format!(
                "berth is still running: {holder} holds Lease {at}. {STOP}"
            )));
        }
        if started.elapsed() > term {
            break;
        }
        // A running berth renews sooner than this, and is refused without the note.
        if !is_announced && Utc::now().timestamp() - renewed_at > i64::from(seconds / 2) {
            note(format_args!(
                "watching Lease {at} for {term:?}, to see that its holder is gone"
            ));
            is_announced = true;
        }
        sleep(LOOK_INTERVAL).await;
        latest = read().await?;
    }
    Ok(())
}

fn holder(lease: &LeaseSpec) -> Option<&str> {
    lease
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}
