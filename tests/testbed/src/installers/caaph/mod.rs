//! Cluster API's add-on provider for Helm, as of version 0.6.

mod chart_proxy;
mod release_proxy;

use anyhow::Result;
use serde_json::Value;

use super::Shared;
use crate::Crd;

/// Says whether a release is failing.
pub(super) async fn reconcile(shared: &Shared, clusters: &[Value]) -> Result<bool> {
    let mut releases = shared.management.list(Crd::HelmReleaseProxy).await?;
    let mut failing = false;
    for release in &mut releases {
        failing |= release_proxy::reconcile(shared, release, clusters).await?;
    }
    for mut chart in shared.management.list(Crd::HelmChartProxy).await? {
        failing |= chart_proxy::reconcile(shared, &mut chart, clusters, &releases).await?;
    }
    Ok(failing)
}
