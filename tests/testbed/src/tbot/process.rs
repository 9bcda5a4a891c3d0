//! One tbot process: it reads its outputs once, and serves each on tbot's retry schedule.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use kube::Api;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::destination::{Destination, REQUEST_SPACING};
use super::{Outputs, Shared};

/// The pauses between the five attempts of a round, in seconds, before jitter.
const PAUSES: [f64; 4] = [1.0, 2.0, 4.0, 8.0];
const CRASH_LOOP_BACKOFF: Duration = Duration::from_secs(10);

/// Runs the pod, starting its process again whenever that ends.
pub(super) async fn run(shared: Arc<Shared>, outputs: Outputs) {
    loop {
        shared.activity.send_modify(|activity| {
            activity.starts += 1;
            activity.outputs = outputs.clone();
        });
        match start(&shared, &outputs).await {
            Ok(started) => {
                let serving = started
                    .into_iter()
                    .map(|(cluster, secret)| serve(&shared, cluster, secret));
                futures::future::join_all(serving).await;
                return;
            }
            Err(error) => shared
                .activity
                .send_modify(|activity| activity.crashes.push(format!("{error:#}"))),
        }
        sleep(shared.scaled(CRASH_LOOP_BACKOFF)).await;
    }
}

/// One bad destination ends the process, and so every output.
async fn start<'a>(shared: &Shared, outputs: &'a Outputs) -> Result<Vec<(&'a str, Destination)>> {
    let mut started = Vec::new();
    for (cluster, name) in outputs {
        let api = Api::namespaced(shared.client.clone(), &shared.namespace);
        let secret = format!("teleport-{name}-kubeconfig");
        let mut destination = Destination::new(api, secret, shared.scaled(REQUEST_SPACING));
        destination.init().await?;
        started.push((cluster.as_str(), destination));
    }
    ensure!(shared.teleport.is_up(), "cannot join Teleport");
    Ok(started)
}

async fn serve(shared: &Shared, cluster: &str, mut secret: Destination) {
    let period = shared.scaled(shared.options.renewal_interval);
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut signals = shared.flaw.subscribe();
    loop {
        let outcome = round(shared, cluster, &mut secret).await;
        shared.activity.send_modify(|activity| match outcome {
            Ok(()) => activity.written.push(cluster.into()),
            Err(error) => activity.given_up.push(format!("{error:#}")),
        });
        tokio::select! {
            _ = ticks.tick() => {}
            _ = signals.changed() => {}
        }
    }
}

async fn round(shared: &Shared, cluster: &str, secret: &mut Destination) -> Result<()> {
    for pause in PAUSES {
        if attempt(shared, cluster, secret).await.is_ok() {
            return Ok(());
        }
        let jitter = 0.5 + fastrand::f64() / 2.0;
        sleep(shared.scaled(Duration::from_secs_f64(pause * jitter))).await;
    }
    attempt(shared, cluster, secret).await
}

async fn attempt(shared: &Shared, cluster: &str, secret: &mut Destination) -> Result<()> {
    let teleport = &shared.teleport;
    secret.write(".write-test", "").await?;
    ensure!(teleport.is_up(), "Teleport is unreachable");
    ensure!(
        teleport.has_agent(cluster),
        "kubernetes cluster {cluster:?} not found"
    );

    let identity = teleport.pinned_identity(cluster, shared.options.credential_ttl)?;
    let flaw = *shared.flaw.borrow();
    let kubeconfig = match flaw {
        Some(flaw) => teleport.flawed_kubeconfig(cluster, flaw)?,
        None => teleport.render_kubeconfig(cluster, &identity)?,
    };
    for (key, value) in [
        ("identity", identity.file().as_str()),
        ("key-cert.pub", &*identity.ssh_certificate),
        ("tlscert", &identity.certificate),
        ("key", &identity.key),
        ("key.pub", &identity.public_key),
        (".write-test", ""),
        ("kubeconfig.yaml", &kubeconfig),
        ("teleport-host-ca.crt", &identity.host_cas),
        ("teleport-user-ca.crt", &identity.user_ca),
        // The stand-in has no database CA; the write is what matters.
        ("teleport-database-ca.crt", &identity.user_ca),
    ] {
        secret.write(key, value).await?;
    }
    Ok(())
}
