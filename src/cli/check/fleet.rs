//! The checks for Clusters that berth no longer serves, or cannot serve yet.

use std::collections::BTreeMap;

use super::{Site, commands, finding::Finding, kubernetes::AS_ADMINISTRATOR};
use crate::{
    api::kind,
    cli::{
        error::Error,
        objects,
        output::count,
        scope::{Exclusion, Scope, Unserved},
    },
    kubernetes::Query,
    model::Cluster,
    plan::adoption,
};

/// How many Clusters a finding names.
const NAMED: usize = 3;

pub async fn check(site: &Site<'_>) -> Vec<Finding> {
    // This is only a warning, because earlier checks already fail on a missing right or CRD.
    findings(site)
        .await
        .unwrap_or_else(|error| vec![Finding::warning("scope", error, AS_ADMINISTRATOR)])
}

async fn findings(site: &Site<'_>) -> Result<Vec<Finding>, Error> {
    let client = site.client;
    let options = &site.installation.options;
    let Some(resource) = kind::CLUSTER.resolve(client).await? else {
        return Ok(Vec::new());
    };
    let clusters = objects::clusters(client, &resource, Query::metadata()).await?;
    let managed = objects::managed(client, Query::metadata()).await?;
    let scope = Scope::observe(client, options).await?;
    let served: Vec<_> = clusters
        .iter()
        .filter(|cluster| scope.serves(cluster))
        .collect();
    let mut findings = left_behind(site, &scope.unserved(&clusters, &managed));
    if findings.is_empty() {
        let detail = format!("berth serves {}", count(served.len(), "Cluster"));
        findings.push(Finding::ok("scope", detail));
    }
    if !options.settings.adopt {
        findings.extend(unadopted(served));
    }
    Ok(findings)
}

fn left_behind(site: &Site, unserved: &[Unserved]) -> Vec<Finding> {
    const REMOVE: &str =
        "or list what they have with `berth gc --out-of-scope`, and remove it with --yes";
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for left in unserved.iter().filter(|left| left.is_enrolled()) {
        groups
            .entry(&left.exclusion)
            .or_default()
            .push(left.cluster);
    }
    let warnings = groups.into_iter().filter_map(|(exclusion, clusters)| {
        let (cause, fix) = match exclusion {
            Exclusion::Ignored => return None,
            Exclusion::OutOfScope => (
                "enrolled, but outside --watch-filter or --namespace-selector".into(),
                format!("correct that setting or their labels, {REMOVE}"),
            ),
            Exclusion::NoInstance(filter) => (
                format!(
                    "enrolled under the shard or watch filter {filter}, with which no instance runs"
                ),
                format!("run one, or give them this instance's label, {REMOVE}"),
            ),
        };
        let detail = format!("nothing is renewed for {}: {cause}", some_of(&clusters));
        Some(Finding::warning("scope", detail, fix).with_command(commands::list_out_of_scope(site)))
    });
    warnings.collect()
}

fn unadopted(mut served: Vec<&Cluster>) -> Option<Finding> {
    served.retain(|cluster| cluster.has_finalizer(adoption::FINALIZER));
    if served.is_empty() {
        return None;
    }
    let detail = format!(
        "teleport-operator's finalizer is on {}, and berth runs without --adopt: a new Cluster \
         may get a kubeconfig from neither",
        some_of(&served)
    );
    let fix = "stop teleport-operator and run berth with --adopt; or keep it, and uninstall berth \
        or narrow it with --watch-filter or --namespace-selector";
    Some(Finding::failed("adoption", detail, fix))
}

/// Names the first few, as in `5 Clusters (a/b, a/c, a/d, …)`.
pub fn some_of(clusters: &[&Cluster]) -> String {
    let mut names: Vec<_> = clusters
        .iter()
        .take(NAMED)
        .map(|cluster| cluster.key.to_string())
        .collect();
    if clusters.len() > NAMED {
        names.push("…".into());
    }
    format!(
        "{} ({})",
        count(clusters.len(), "Cluster"),
        names.join(", ")
    )
}
