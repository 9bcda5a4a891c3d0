//! `berth run`: the servers and signals around the controller.

mod access;
mod agent;
mod flags;

use std::{io, sync::Arc, time::Duration};

use clap::error::ErrorKind;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::ApiResource;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{error::Failure, output::print};
use crate::{
    controller::{self, Options},
    kubernetes,
    telemetry::{Metrics, Readiness, http::Server, logging},
};

pub use self::flags::Args;

const SELECTOR_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn run(args: Args) -> Result<(), Failure> {
    let options = args.options()?;
    logging::start(args.log_format, args.log_level);
    for warning in args.without_effect() {
        warn!("{warning}");
    }
    let config = kubernetes::config::load(None, None).await?;
    let metrics = Arc::new(Metrics::new());
    check_selector(&options, &config, &metrics).await?;
    if args.dry_run {
        return Ok(print(
            &controller::dry_run(options, config, metrics).await?,
        )?);
    }

    let readiness = Readiness::default();
    let shutdown = CancellationToken::new();
    let signals = signals(shutdown.clone())?;
    let metrics_server = Server::metrics(&args.metrics_bind_address, metrics.clone()).await?;
    let probe_server = Server::probes(&args.health_probe_bind_address, readiness.clone()).await?;
    info!(version = env!("CARGO_PKG_VERSION"), "starting");
    tokio::select! {
        result = controller::run(options, config, metrics, readiness, shutdown) => Ok(result?),
        _ = metrics_server.serve() => Err("the metrics server stopped".into()),
        _ = probe_server.serve() => Err("the probe server stopped".into()),
        () = signals => Err("stopped at once by a second signal".into()),
    }
}

/// Only the API server can validate a selector. If it does not answer now, the watch checks later.
async fn check_selector(
    options: &Options,
    config: &kube::Config,
    metrics: &Arc<Metrics>,
) -> Result<(), Failure> {
    let Some(selector) = &options.namespace_selector else {
        return Ok(());
    };
    let client = kubernetes::Client::new(config, SELECTOR_CHECK_TIMEOUT, metrics.clone())?;
    let namespaces = ApiResource::erase::<Namespace>(&());
    let own = &options.settings.layout.namespace;
    match client.exists_with_labels(&namespaces, own, selector).await {
        Err(error) if error.kind() == kubernetes::ErrorKind::BadRequest => {
            let message = format!("invalid value for '--namespace-selector': {error}");
            Err(clap::Error::raw(ErrorKind::InvalidValue, message).into())
        }
        _ => Ok(()),
    }
}

/// Cancels `shutdown` at the first signal, and ends at the second.
fn signals(shutdown: CancellationToken) -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if shutdown.is_cancelled() {
                return;
            }
            info!("shutting down");
            shutdown.cancel();
        }
    })
}
