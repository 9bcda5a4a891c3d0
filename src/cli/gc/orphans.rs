//! What belongs to no living Cluster. When in doubt, it is kept. No I/O.
//!
//! A Cluster that is not here may yet be restored, or may live on under another management cluster.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::{DateTime, Utc};

use super::{
    garbage::{Cause, Garbage},
    inventory::{Inventory, Registry},
};
use crate::{
    api::{Entry, Key, Layout, Ledger, LedgerError, Names, Naming, names},
    cli::output::count,
    credential::{Registration, Token},
    model::{Listed, Recognised, Stored},
    plan::{Phase, Policy, Settings, ledger, policy},
};

/// `registry` is `None` if Teleport could not be asked.
pub fn find<'a>(
    inventory: &'a Inventory,
    registry: Option<&Registry>,
    settings: &Settings,
    now: DateTime<Utc>,
) -> Garbage<'a> {
    let (layout, instance) = (&settings.layout, settings.instance());
    let living: HashSet<_> = inventory.clusters.iter().map(|it| it.key.clone()).collect();
    let mut gone = BTreeMap::<Key, Vec<Recognised>>::new();
    // The ledgers of living Clusters and of other installations. Their tokens are kept.
    let mut others_ledgers = Vec::new();
    for object in &inventory.managed {
        let ours = object
            .locate(layout)
            .filter(|_| object.instance() == Some(&instance));
        match ours.filter(|it| !living.contains(&it.cluster)) {
            Some(it) => gone.entry(it.cluster.clone()).or_default().push(it),
            None => {
                others_ledgers.extend(readable(object).map(|ledger| (object.at.clone(), ledger)))
            }
        }
    }
    let mut garbage = Garbage::default();
    let ledgers: Vec<_> = (gone.values().flatten())
        .filter_map(|it| readable(it.object))
        .collect();
    let uses = registry.map(|registry| Uses::new(inventory, registry, &ledgers, now));

    let mut tokens = Vec::new();
    for (cluster, objects) in gone {
        let mut namings =
            (objects.iter()).filter_map(|it| it.object.naming(layout, it.role, &cluster));
        let recorded = objects
            .iter()
            .find_map(|it| Some(readable(it.object)?.names));
        let names = recorded.unwrap_or(Names::without_suffix(
            namings.next().unwrap_or(settings.naming),
        ));
        let name = names.teleport(layout, &cluster);
        let doubt = match &uses {
            Some(uses) => uses.of_cluster(&name, &objects),
            None => Some("Teleport could not be asked whether it lives on".into()),
        };
        let mut kept = 0;
        for it in objects {
            let goes = match (it.object.claimed_ledger(), &uses) {
                (Some(ledger), Some(uses)) => {
                    let is_spent = doubt.is_none() && uses.is_spent(&ledger);
                    // An adopted token lacks our label, so only its ledger shows that it is ours.
                    let entries = ledger.iter().flat_map(recorded_tokens).cloned();
                    let entries =
                        entries.filter(|entry| is_spent || uses.listed.contains(&entry.token));
                    tokens.extend(entries.map(registered));
                    is_spent
                }
                _ => doubt.is_none() || policy(&Phase::Vanished, it.role) == Policy::Delete,
            };
            match goes {
                true => garbage.objects.push((it, Cause::ClusterGone)),
                false => kept += 1,
            }
        }
        if let Some(doubt) = doubt.filter(|_| kept > 0) {
            let objects = count(kept, "object");
            garbage.kept.push(format!(
                "{objects} of the absent Cluster {cluster}: {doubt}"
            ));
        }
    }

    if let Some(uses) = &uses {
        tokens.extend(unclaimed(inventory, uses.registry, layout, &others_ledgers));
        let entries = others_ledgers
            .iter()
            .flat_map(|(_, ledger)| ledger.all_tokens());
        let mut seen: HashSet<_> = entries.map(|entry| entry.token.clone()).collect();
        tokens.retain(|(token, it)| is_alive(it, now) && seen.insert(token.clone()));
        tokens
            .sort_by(|(_, a), (_, b)| (&a.cluster, a.expires_at).cmp(&(&b.cluster, b.expires_at)));
        for (token, registration) in tokens {
            let name = registration.cluster.as_deref().unwrap_or_default();
            let roles = registration.roles.map_or("unknown".into(), String::from);
            match uses.of_token(&token, name) {
                Some(why) => garbage
                    .kept
                    .push(format!("a token of {name}, roles {roles}: {why}")),
                None => garbage.tokens.push((token, registration)),
            }
        }
    }

    let is_living = |stem: &str| {
        (living.iter()).any(|cluster| Naming::ALL.iter().any(|it| it.stem(cluster) == stem))
    };
    for secret in &inventory.tbot_outputs {
        let cluster = names::cluster_name_of_staging_secret(&secret.at.name);
        // The Secret could also be the old operator's, for a Cluster whose name ends in `.tbot`.
        let gone =
            cluster.filter(|name| !is_living(name) && !is_living(&names::staging_output(name)));
        garbage.tbot_outputs.extend(gone.map(|name| (name, secret)));
    }
    garbage
}

/// The tokens with this management cluster's label. Those of a Cluster without a ledger are left
/// out, since it may be about to recover them, or belong to another installation.
fn unclaimed(
    inventory: &Inventory,
    registry: &Registry,
    layout: &Layout,
    ledgers: &[(Key, Ledger)],
) -> Vec<(Token, Registration)> {
    let tenants: HashSet<_> = (inventory.clusters.iter())
        .map(|it| &*it.key.namespace)
        .collect();
    // Ledgers in tenants' namespaces are ignored, since a tenant could forge another Cluster's.
    let recorded: HashSet<_> = (ledgers.iter())
        .filter(|(at, _)| at.namespace == layout.namespace || !tenants.contains(&*at.namespace))
        .filter_map(|(at, _)| names::ledger_uid(at))
        .collect();
    let unrecorded: HashSet<_> = (inventory.clusters.iter())
        .filter(|cluster| !recorded.contains(&*cluster.revision.uid))
        .map(|cluster| &*cluster.key.name)
        .collect();
    let unclaimed = registry.tokens.iter().filter(|(_, it)| {
        let cluster = (it.cluster.as_deref()).and_then(|name| names::cluster_of(layout, name));
        it.installation.as_ref() == Some(&inventory.installation)
            && cluster.is_none_or(|(_, name)| {
                names::with_and_without_suffix(name).all(|name| !unrecorded.contains(name))
            })
    });
    unclaimed.cloned().collect()
}

/// The signs that a token, or an absent Cluster, is still in use.
struct Uses<'a> {
    registry: &'a Registry,
    now: DateTime<Utc>,
    listed: HashSet<&'a Token>,
    /// Tokens whose Cluster berth saw being deleted, and whose revocation failed.
    revoking: HashSet<&'a Token>,
    /// The object that holds each live token, apart from those in `revoking`.
    holders: HashMap<Token, &'a Stored>,
}

impl<'a> Uses<'a> {
    /// `ledgers` are those of absent Clusters.
    fn new(
        inventory: &'a Inventory,
        registry: &'a Registry,
        ledgers: &'a [Ledger],
        now: DateTime<Utc>,
    ) -> Self {
        let revoking: HashSet<_> = ledgers
            .iter()
            .flat_map(|ledger| {
                let of_deleted = ledger.is_deleted().then(|| ledger.all_tokens());
                of_deleted
                    .into_iter()
                    .flatten()
                    .chain(&ledger.revoked_tokens)
            })
            .map(|entry| &entry.token)
            .collect();
        let listed = registry.tokens.iter().filter(|(_, it)| is_alive(it, now));
        let listed: HashSet<_> = listed.map(|(token, _)| token).collect();
        // Teleport's list may lack a token that was just created, so the ledgers count too.
        let recorded = ledgers
            .iter()
            .flat_map(Ledger::all_tokens)
            .filter(|it| it.expires_at > now);
        let live: HashSet<_> = recorded
            .map(|it| &it.token)
            .chain(listed.iter().copied())
            .collect();
        let holders = (inventory
            .managed
            .iter()
            .map(|it| &**it)
            .chain(&inventory.unmanaged))
        .flat_map(|object| possible_tokens(object).map(move |token| (token, object)))
        .filter(|(token, _)| live.contains(token) && !revoking.contains(token))
        .collect();
        Self {
            registry,
            now,
            listed,
            revoking,
            holders,
        }
    }

    fn of_token(&self, token: &Token, teleport_name: &str) -> Option<String> {
        match self.holders.get(token) {
            Some(holder) => Some(format!("{holder} holds it")),
            None if self.revoking.contains(token) => None,
            None => self.agent(teleport_name),
        }
    }

    fn of_cluster(&self, teleport_name: &str, objects: &[Recognised]) -> Option<String> {
        let holds =
            |it: &&Recognised| possible_tokens(it.object).any(|it| self.holders.contains_key(&it));
        let deletions: Vec<_> = (objects.iter())
            .filter_map(|it| Some(readable(it.object)?.is_deleted()))
            .collect();
        let was_deleted = !deletions.is_empty() && !deletions.contains(&false);
        match objects.iter().find(holds) {
            Some(holder) => Some(format!(
                "{} holds a live token, as in a restore. Delete it if the Cluster is not coming back",
                holder.object
            )),
            None if was_deleted => None,
            None => self.agent(teleport_name),
        }
    }

    fn agent(&self, teleport_name: &str) -> Option<String> {
        (self.registry.joined.contains(teleport_name)).then(|| "its agent is in Teleport".into())
    }

    /// Whether the ledger of a Cluster that is gone may go too.
    fn is_spent(&self, stored: &Result<Ledger, LedgerError>) -> bool {
        let recorded = match stored {
            Err(error) => return *error == LedgerError::Damaged,
            Ok(recorded) => recorded,
        };
        let is_held = |entry: &Entry| self.holders.contains_key(&entry.token);
        // `gc` revokes the tokens itself, before it deletes their ledger.
        let without_tokens = Ledger {
            tokens: Vec::new(),
            kubernetes_token: None,
            revoked_tokens: Vec::new(),
            ..recorded.clone()
        };
        ledger::need(&without_tokens, self.now).is_none() && !recorded.all_tokens().any(is_held)
    }
}

fn recorded_tokens(ledger: &Ledger) -> impl Iterator<Item = &Entry> {
    ledger.all_tokens().chain(&ledger.revoked_tokens)
}

/// Every word of the object's token fields, so that a token is found in any YAML layout.
fn possible_tokens(object: &Stored) -> impl Iterator<Item = Token> {
    object.token_texts().flat_map(|text| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        Vec::from_iter(words.filter_map(|word| word.to_owned().try_into().ok()))
    })
}

fn readable(object: &Listed) -> Option<Ledger> {
    object.claimed_ledger()?.ok()
}

fn is_alive(registration: &Registration, now: DateTime<Utc>) -> bool {
    registration.expires_at.is_none_or(|expiry| expiry > now)
}

fn registered(entry: Entry) -> (Token, Registration) {
    let registration = Registration {
        installation: None,
        roles: Some(entry.roles),
        cluster: Some(entry.cluster),
        management_cluster: None,
        expires_at: Some(entry.expires_at),
        trust: None,
    };
    (entry.token, registration)
}
