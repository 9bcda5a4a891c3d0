//! Turns a Cluster's objects into those that giantswarm/teleport-operator would have made. No I/O.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::{
    api::{Field, Key, Kind, Role, Section, names},
    input::{helm, yaml},
    model::{Action, Change, Cluster, Edits, Listed, ListedReleases, values},
    plan::adoption::FINALIZER,
};

const OUR_PREFIX: &str = "berth.dev/";
const TBOT_MANAGER: &str = "tbot";
const REPAIR: &str = "Run berth to repair that, then stop it and try again";

pub struct Handover<'a> {
    /// These are written first, so that tbot can update the Secrets once it is pointed at them.
    kubeconfigs: Vec<Change>,
    values: Vec<Change>,
    references: Edits<'a>,
    /// Objects that are no longer referenced, or that only berth uses.
    leftovers: Vec<Change>,
    /// The ledger and the ClusterAccess. They are deleted last, since a retry plans from them.
    records: Vec<Change>,
    missing_tbots: BTreeSet<Key>,
}

impl<'a> Handover<'a> {
    pub fn new(releases: &'a ListedReleases) -> Self {
        Self {
            kubeconfigs: Vec::new(),
            values: Vec::new(),
            references: Edits::new(releases),
            leftovers: Vec::new(),
            records: Vec::new(),
            missing_tbots: BTreeSet::new(),
        }
    }

    /// Adds nothing if it fails.
    pub fn add(
        &mut self,
        cluster: &Cluster,
        ours: &[&Listed],
        operator_namespace: &str,
        now: DateTime<Utc>,
    ) -> Result<(), String> {
        let key = &cluster.key;
        // Tenants can copy our labels, so an object counts only in its role's namespace.
        let find = |role, namespace: &str| {
            let has_role =
                |object: &&Listed| object.claims(role) && *object.at.namespace == *namespace;
            ours.iter().copied().find(has_role)
        };
        let beside = |role| find(role, &key.namespace);
        let access = beside(Role::Access);
        let ledger = ours.iter().copied().find(|object| {
            let at = &object.at;
            *at.namespace == *operator_namespace
                && names::ledger_uid(at) == Some(&cluster.revision.uid)
        });
        let recorded = ledger.and_then(|secret| secret.ledger());
        if recorded.is_some_and(|ledger| !ledger.names.scheme.is_global()) {
            return Err(
                "teleport-operator does not know the namespaced names that it was enrolled with"
                    .into(),
            );
        }
        let config = beside(Role::AgentConfig).and_then(|config| config.fields.text(Field::Values));
        if config.and_then(values::token_name_in).is_some() {
            return Err(
                "its agent joins with no secret, which teleport-operator cannot keep up. \
                Run berth with --agent-join=token, then stop it and try again"
                    .into(),
            );
        }
        let kubeconfigs: Vec<_> = ours
            .iter()
            .filter(|object| object.claims(Role::Kubeconfig))
            .collect();
        // Tenants can write the status, so its namespace counts only if the kubeconfig is there.
        let output_namespace = access
            .and_then(|access| access.status_for(cluster)?.kubeconfig_secret_ref.clone())
            .map(|secret| secret.namespace)
            .filter(|namespace| {
                kubeconfigs.is_empty() || find(Role::Kubeconfig, namespace).is_some()
            });
        let agent_config = beside(Role::AgentConfig)
            .map(|config| with_token_inline(config, beside(Role::AgentToken)))
            .transpose()?;

        match ledger.and_then(teleport_name).zip(output_namespace) {
            Some((teleport_name, namespace)) => {
                let output = |role| find(role, &namespace);
                self.kubeconfigs
                    .extend(output(Role::Kubeconfig).map(give_to_tbot));
                let at = Key::new(&*namespace, names::tbot_config(&key.name));
                let values = values::tbot_config(&teleport_name, &key.name);
                self.configure_tbot(at, output(Role::TbotConfig), values);
                self.leftovers
                    .extend(output(Role::TbotOutput).map(Listed::deletion));
            }
            None if kubeconfigs
                .iter()
                .any(|secret| secret.fields.has(Field::Kubeconfig)) =>
            {
                return Err(format!(
                    "its ledger or its status does not account for its kubeconfig. {REPAIR}"
                ));
            }
            // It was never enrolled, and the old operator will start afresh.
            None => self
                .kubeconfigs
                .extend(kubeconfigs.iter().map(|secret| secret.deletion())),
        }
        self.values.extend(agent_config);
        // The objects of --install-agent stay as they are, since deleting one uninstalls the agent.
        if let Some(secret) = beside(Role::AgentToken) {
            self.references.remove(secret);
            self.leftovers.push(secret.deletion());
        }
        self.values
            .extend(beside(Role::NodeToken).map(|secret| strip_our_metadata(secret, json!({}))));
        // Exports are deleted, since the old operator would not renew them.
        let exports = ours.iter().filter(|object| object.claims(Role::FluxExport));
        self.leftovers
            .extend(exports.map(|export| export.deletion()));
        self.records.extend(access.map(Listed::deletion));
        // Only the ledger knows what to lock in order to stop a kubeconfig that berth issued.
        if !recorded.is_some_and(|ledger| ledger.can_still_revoke(now)) {
            self.records.extend(ledger.map(Listed::deletion));
        }
        Ok(())
    }

    /// The phases, of which the last deletes the records, and the warnings.
    pub fn finish(self) -> (Vec<Vec<Change>>, Vec<String>) {
        let warnings = self.missing_tbots.iter().map(|tbot| {
            format!(
                "there is no HelmRelease or App {tbot}, so nothing renews the kubeconfigs. Install \
                 it, then delete those Secrets, so that teleport-operator configures it"
            )
        });
        let references = self.references.changes();
        let phases = vec![
            self.kubeconfigs,
            self.values,
            references,
            self.leftovers,
            self.records,
        ];
        (phases, warnings.collect())
    }

    fn configure_tbot(&mut self, at: Key, current: Option<&Listed>, values: String) {
        let tbot = Key::new(at.namespace.clone(), names::TBOT);
        if !self.references.add_config_map(&tbot, &at.name) {
            self.missing_tbots.insert(tbot);
        }
        let mut body = json!({"data": {Field::Values.key(): values}});
        self.values.push(match current {
            Some(config) => strip_our_metadata(config, body),
            None => {
                helm::merge(
                    &mut body,
                    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": at.name}}),
                );
                Change::new(
                    &Kind::ConfigMap.resource().into(),
                    &at,
                    "create",
                    Action::CreateIfAbsent(body.into()),
                )
            }
        });
    }
}

/// The Cluster's finalizers, with the old operator's in place of ours.
pub fn finalizers(cluster: &Cluster) -> Vec<String> {
    let mut finalizers = cluster.finalizers_without(names::FINALIZER);
    if !cluster.has_finalizer(FINALIZER) {
        finalizers.push(FINALIZER.into());
    }
    finalizers
}

fn teleport_name(ledger: &Listed) -> Option<String> {
    let mut ledger = ledger.claimed_ledger()?.ok()?;
    Some(ledger.tokens.pop()?.cluster)
}

fn with_token_inline(config: &Listed, secret: Option<&Listed>) -> Result<Change, String> {
    let read = |object: &Listed| {
        helm::parse(object.fields.get(Field::Values).unwrap_or_default()).map_err(|error| {
            format!(
                "the values in {} cannot be read: {error}. {REPAIR}",
                object.at
            )
        })
    };
    let mut values = read(config)?;
    if let Some(secret) = secret {
        helm::merge(&mut values, read(secret)?);
    }
    let body = json!({"data": {Field::Values.key(): yaml::render(&values)}});
    Ok(strip_our_metadata(config, body))
}

fn strip_our_metadata(object: &Listed, mut patch: Value) -> Change {
    for (field, _) in object.fields.iter() {
        let section = match field.section() {
            Section::Labels => "labels",
            Section::Annotations => "annotations",
            Section::Data | Section::Spec => continue,
        };
        if field.key().starts_with(OUR_PREFIX) {
            patch["metadata"][section][field.key()] = Value::Null;
        }
    }
    object.patch("hand over", patch)
}

/// tbot's server-side apply never forces, so tbot must be the only field manager of the data.
fn give_to_tbot(secret: &Listed) -> Change {
    if !secret.fields.has(Field::Kubeconfig) {
        // A placeholder would stop the old operator from ever configuring tbot.
        return secret.deletion();
    }
    let data: Value = secret
        .fields
        .iter()
        .filter(|(field, _)| field.section() == Section::Data)
        .map(|(field, _)| (format!("f:{}", field.key()), json!({})))
        .collect();
    let mut managers = vec![json!({
        "manager": TBOT_MANAGER,
        "operation": "Apply",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:data": data},
    })];
    for mut entry in secret.other_managers().iter().cloned() {
        if entry["manager"] != TBOT_MANAGER {
            if let Some(fields) = entry["fieldsV1"].as_object_mut() {
                fields.remove("f:data");
            }
            managers.push(entry);
        }
    }
    let labels = json!({Field::ManagedBy.key(): names::TBOT});
    strip_our_metadata(
        secret,
        json!({"metadata": {"managedFields": managers, "labels": labels}}),
    )
}
