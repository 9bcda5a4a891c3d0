//! Estimates how many identities Teleport Enterprise and Cloud bill this installation for.
//!
//! They count each bot and each bot instance that is seen in an hour, and every join makes an
//! instance.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use super::{Site, finding::Finding, kubernetes::AS_ADMINISTRATOR};
use crate::{
    api::{Key, Level, Role},
    cli::{error::Error, instance::Instance, objects, output::count},
    input::duration,
    kubernetes::Query,
};

const CHECK: &str = "billing";
/// On average, a kubeconfig is renewed after this share of its lifetime.
const RENEWED_AFTER: f64 = 0.45;
/// A tbot is one bot with one instance, whatever the size of the fleet.
const FOR_TBOT: usize = 2;

/// A kubeconfig that takes a join each time that it is renewed.
struct Renewed {
    level: Level,
    lifetime: Duration,
}

pub async fn check(site: &Site<'_>) -> Finding {
    let (identities, cause) = if site.installation.joins() {
        let kubeconfigs = match kubeconfigs(site).await {
            Ok(kubeconfigs) => kubeconfigs,
            Err(error) => return Finding::warning(CHECK, error, AS_ADMINISTRATOR),
        };
        let replicas = site.neighbours.replicas;
        let cause = format!(
            "{} and {}",
            count(replicas, "replica"),
            count(kubeconfigs.len(), "kubeconfig")
        );
        (estimate(replicas, &kubeconfigs), cause)
    } else {
        (FOR_TBOT, "the tbot that writes berth's identity".into())
    };
    let detail = format!("Teleport bills about {identities} bots and bot instances for {cause}");
    Finding::ok(CHECK, detail)
}

fn estimate(replicas: usize, kubeconfigs: &[Renewed]) -> usize {
    let levels: BTreeSet<&Level> = kubeconfigs.iter().map(|renewed| &renewed.level).collect();
    let bots = 1 + levels.len();
    let joins_per_hour: f64 = kubeconfigs
        .iter()
        .map(|renewed| Duration::from_hours(1).div_duration_f64(renewed.lifetime) / RENEWED_AFTER)
        .sum();
    bots + replicas + joins_per_hour.ceil() as usize
}

/// The kubeconfigs of every shard's Clusters, and of their grants.
async fn kubeconfigs(site: &Site<'_>) -> Result<Vec<Renewed>, Error> {
    let settings = &site.installation.options.settings;
    let managed = objects::managed(site.client, Query::metadata()).await?;
    let clusters: HashSet<Key> = managed
        .iter()
        .filter(|object| object.claims(Role::Kubeconfig))
        .filter(|secret| {
            Instance::of(secret).is_some_and(|home| home.namespace == *settings.layout.namespace)
        })
        .filter_map(|secret| secret.labelled_cluster())
        .collect();

    let longest = settings.kubeconfig_ttl;
    let mut kubeconfigs: Vec<Renewed> = clusters
        .iter()
        .map(|_| Renewed {
            level: Level::default(),
            lifetime: longest,
        })
        .collect();
    for grant in objects::grants(site.client, Query::default()).await? {
        if clusters.contains(&grant.cluster) && grant.status.kubeconfig_expires_at.is_some() {
            let asked = grant.spec.ttl.and_then(|ttl| duration::parse(&ttl).ok());
            kubeconfigs.push(Renewed {
                level: grant.spec.level,
                lifetime: asked.unwrap_or(longest).min(longest),
            });
        }
    }
    // With --credentials=tbot, the level `default` has no bot of berth's.
    kubeconfigs.retain(|renewed| settings.levels.contains_key(&renewed.level));
    Ok(kubeconfigs)
}
