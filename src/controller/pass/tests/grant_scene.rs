//! Grants and berth's own join, for a [`Scene`].

use serde_json::{Value, from_value, json};

use super::*;
use crate::model::{Grant, GrantObject, OpenLevels};

impl Scene {
    /// Ready, with berth's own join, the level `default` open, and an agent that has the Cluster's UID.
    pub fn joining() -> Self {
        let mut scene = Self::new(Source::Direct);
        scene.settings.levels = [(Level::default(), "token".into())].into();

        scene.seen.grants.is_in_scope = true;
        scene.open(&[Level::default()]);
        scene.set_own_agent();
        scene.settle();
        scene
    }

    pub fn set_own_agent(&mut self) {
        let uid = self
            .seen
            .subject
            .cluster()
            .map(|cluster| (*cluster.revision.uid).into());
        self.seen.teleport.agents = Some(vec![AgentRecord {
            host: "host".into(),
            labels: Arc::new(AgentLabels {
                uid,
                ..AgentLabels::default()
            }),
            expires_at: None,
        }]);
    }

    pub fn open(&mut self, levels: &[Level]) {
        self.seen.grants.open_levels = Some(Arc::new(OpenLevels {
            levels: levels.into(),
            ..OpenLevels::default()
        }));
    }

    /// Creates a grant with a new UID, and returns the role of its Secret.
    pub fn ask(&mut self, name: &str, mut spec: Value) -> Role {
        self.minted += 1;
        spec["clusterName"] = json!(self.seen.key.name);
        let metadata = json!({
            "namespace": self.seen.key.namespace, "name": name, "uid": format!("grant-{}", self.minted),
            "resourceVersion": "1", "creationTimestamp": self.now,
        });
        let object: GrantObject = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let grant = Arc::new(object.summary(self.now));
        let rank = self.seen.grants.all.len();
        self.seen.grants.all.push(ObservedGrant {
            grant: grant.clone(),
            rank,
            name_needed_by: None,
        });
        grant.role()
    }

    pub fn granted(&mut self, name: &str) -> Role {
        let role = self.ask(name, json!({}));
        self.settle();
        assert_eq!(self.text(role, Field::State), Some("ready"));
        role
    }

    pub fn grant(&mut self, role: Role) -> &mut Grant {
        let mut all = self.seen.grants.all.iter_mut();
        Arc::make_mut(&mut all.find(|seen| seen.grant.role() == role).unwrap().grant)
    }

    /// Kubernetes deletes its Secret with it.
    pub fn delete_grant(&mut self, role: Role) {
        self.seen
            .grants
            .all
            .retain(|seen| seen.grant.role() != role);
        self.seen.objects.remove(&role);
    }

    pub fn grants_problem(&mut self, role: Role, kind: ConditionType) -> Option<Reason> {
        self.grant(role).status.condition(kind).unwrap().problem()
    }

    pub fn kubeconfig(&self, role: Role) -> Option<Kubeconfig> {
        self.seen.objects.get(&role)?.kubeconfig().cloned()
    }

    pub fn is_locked(&self, kubeconfig: &Kubeconfig) -> bool {
        let (instance, _) = self
            .joined
            .iter()
            .find(|(_, issued)| issued == kubeconfig)
            .unwrap();
        self.locks.contains(instance)
    }
}
