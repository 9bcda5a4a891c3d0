//! What belongs to no living Cluster. When in doubt, it is kept. No I/O.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use kube::core::ObjectMeta;

use crate::{
    api::{
        document::Document,
        field::Field,
        ledger::{Ledger, LedgerError},
        names::{self, Key, Layout, Role},
    },
    cli::fleet::{Marked, key_of, label},
    credential::token::{Registration, Token},
};

/// In the order in which it must be read: a token is in a ledger before it is in Teleport, and a
/// Cluster exists before its objects do.
pub struct Inventory {
    /// `None` if Teleport could not be asked.
    pub teleport: Option<Registry>,
    pub marked: Vec<Marked>,
    /// Secrets in the output namespace that tbot has written, and that lack our labels.
    pub tbot_outputs: Vec<ObjectMeta>,
    pub clusters: Vec<ObjectMeta>,
}

pub struct Registry {
    pub tokens: Vec<(Token, Registration)>,
    /// The Teleport names that have an agent.
    pub joined: HashSet<String>,
}

#[derive(Default)]
pub struct Orphans<'a> {
    pub tokens: Vec<(Token, Registration)>,
    pub objects: Vec<(Key, &'a Marked)>,
    /// With the name of the Cluster that each was for.
    pub tbot_outputs: Vec<(&'a str, &'a ObjectMeta)>,
}

pub fn find<'a>(
    inventory: &'a Inventory,
    layout: &Layout,
    instance: &str,
    now: DateTime<Utc>,
) -> Orphans<'a> {
    let living: HashSet<_> = inventory.clusters.iter().map(key_of).collect();
    let tenants: HashSet<_> = living.iter().map(|cluster| &cluster.namespace).collect();
    let mut orphans = Orphans::default();
    // Tokens in the ledgers that stay, whichever installation's, and the UIDs that those are for.
    let (mut held, mut recorded) = (HashSet::new(), HashSet::new());
    for object in &inventory.marked {
        let ledger = object
            .claims(Role::Ledger)
            .then(|| Ledger::parse(&object.data(Field::Ledger).unwrap_or_default()));
        let gone = owner(object, layout, instance).filter(|cluster| !living.contains(cluster));
        let orphaned = gone.filter(|cluster| {
            let name = names::teleport_name(layout, cluster);
            (ledger.iter()).all(|ledger| is_spent(ledger, &name, inventory.teleport.as_ref(), now))
        });
        let entries = ledger.and_then(Result::ok).map(|ledger| ledger.tokens);
        match (orphaned, entries) {
            (Some(cluster), entries) => {
                orphans.objects.push((cluster, object));
                // A token that was adopted lacks our label, so only its ledger shows that it is ours.
                orphans
                    .tokens
                    .extend(entries.into_iter().flatten().map(|entry| {
                        let registration = Registration {
                            roles: Some(entry.roles),
                            cluster: Some(entry.cluster),
                            management_cluster: None,
                            expires_at: Some(entry.expires_at),
                        };
                        (entry.token, registration)
                    }));
            }
            (None, Some(entries)) => {
                held.extend(entries.into_iter().map(|entry| entry.token));
                // A tenant's imitation must not pass for the ledger that another's Cluster lacks.
                let at = object.key();
                if at.namespace == layout.namespace || !tenants.contains(&at.namespace) {
                    recorded.extend(names::ledger_uid(&at).map(str::to_owned));
                }
            }
            (None, None) => {}
        }
    }

    // A Cluster without a ledger may be about to inherit its tokens, or belong to someone else.
    let unrecorded: HashSet<_> = (inventory.clusters.iter())
        .filter(|cluster| {
            cluster
                .uid
                .as_ref()
                .is_none_or(|uid| !recorded.contains(uid))
        })
        .filter_map(|cluster| cluster.name.as_deref())
        .collect();
    let listed = inventory
        .teleport
        .iter()
        .flat_map(|registry| &registry.tokens);
    let unclaimed = listed.filter(|(_, registration)| {
        let cluster = registration
            .cluster
            .as_deref()
            .and_then(|name| names::cluster_name(layout, name));
        registration.management_cluster.as_ref() == Some(&layout.management_cluster)
            && cluster.is_none_or(|name| !unrecorded.contains(name))
    });
    orphans.tokens.extend(unclaimed.cloned());
    orphans.tokens.retain(|(token, registration)| {
        registration.expires_at.is_none_or(|expiry| expiry > now) && held.insert(token.clone())
    });
    orphans
        .tokens
        .sort_by(|(_, a), (_, b)| (&a.cluster, a.expires_at).cmp(&(&b.cluster, b.expires_at)));

    let is_living = |name: &str| living.iter().any(|cluster| *cluster.name == *name);
    for secret in &inventory.tbot_outputs {
        let cluster = secret
            .name
            .as_deref()
            .and_then(names::cluster_name_of_staging_secret);
        // The Secret could also be the old operator's, for a Cluster whose name ends in `.tbot`.
        let gone =
            cluster.filter(|name| !is_living(name) && !is_living(&names::staging_output(name)));
        orphans.tbot_outputs.extend(gone.map(|name| (name, secret)));
    }
    orphans
}

/// The Cluster that this installation made the object for.
fn owner(object: &Marked, layout: &Layout, instance: &str) -> Option<Key> {
    let labels = [Field::Role, Field::ClusterName, Field::ClusterNamespace];
    let document = labels
        .into_iter()
        .fold(Document::default(), |document, field| {
            document.with_optional(field, label(&object.object.metadata, field))
        });
    let (_, cluster) = names::recognise(layout, object.kind, &object.key(), &document)?;
    (object.instance() == Some(instance)).then_some(cluster)
}

/// Whether the ledger of a Cluster that is gone may go too.
fn is_spent(
    ledger: &Result<Ledger, LedgerError>,
    teleport_name: &str,
    teleport: Option<&Registry>,
    now: DateTime<Utc>,
) -> bool {
    match (ledger, teleport) {
        (Err(LedgerError::Newer(_)), _) | (_, None) => false,
        (Err(LedgerError::Damaged), _) => true,
        // It reserves the name while a kubeconfig that was exported could open a successor.
        (Ok(ledger), Some(teleport)) => (ledger.exported_until)
            .is_none_or(|until| until <= now && !teleport.joined.contains(teleport_name)),
    }
}
