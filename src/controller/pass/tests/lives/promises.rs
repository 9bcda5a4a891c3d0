//! What must hold after everything that befalls a Cluster.

use super::*;

impl Life {
    pub(super) fn check_deletions(&self, steps: &[Step]) {
        let is_berths_alone = |role: Role| {
            matches!(
                role,
                Role::Kubeconfig
                    | Role::Access
                    | Role::Ledger
                    | Role::TbotConfig
                    | Role::TbotOutput
            )
        };
        let was_seen_deleted = |uid: &str| self.seen_deleted.contains(uid);
        let has_ended = self.uids.last().is_some_and(|uid| was_seen_deleted(uid));
        for step in steps {
            let is_rightful = match step.request() {
                Some(Request::Delete(role, stored) | Request::DeleteOther(role, stored)) => {
                    let made_for = stored.fields.text(Field::ClusterUid);
                    // Kubernetes collects an object whose owner has gone, whatever berth does.
                    let owner = stored.fields.owner.as_ref();
                    let is_doomed =
                        owner.is_some_and(|owner| owner.uid != self.last_seen.revision.uid);
                    is_berths_alone(*role)
                        || has_ended
                        || is_doomed
                        || made_for.is_some_and(was_seen_deleted)
                }
                Some(Request::EditReferences(edit)) => edit.remove.is_empty() || has_ended,
                _ => true,
            };
            assert!(
                is_rightful,
                "{step} without a deletion that berth saw: {:#?}",
                self.story
            );
        }
    }

    pub(super) fn check_confirmations(&self) {
        let seen = &self.scene.seen;
        let of_grants = seen
            .grants
            .iter()
            .map(|grant| &grant.status.observed_revoke);
        for confirmed in of_grants
            .chain([&seen.recorded_status().observed_revoke])
            .flatten()
        {
            let (_, meant) = self
                .requests
                .iter()
                .find(|(request, _)| request == confirmed)
                .unwrap();
            let works = |kubeconfig: &Kubeconfig| {
                kubeconfig.not_after() > self.scene.now && !self.is_locked(kubeconfig)
            };
            assert!(
                !meant.iter().any(works),
                "{confirmed} is confirmed too early: {:#?}",
                self.story
            );
        }
    }

    pub(super) fn check_locks(&self) {
        for (role, stored) in &self.scene.seen.objects {
            let held = self.lockable_in(stored);
            assert!(
                !held.is_some_and(|kubeconfig| self.is_locked(kubeconfig)),
                "{role:?} is locked: {:#?}",
                self.story
            );
        }
    }

    /// The kubeconfig from a join that this object holds, in whichever form.
    pub(super) fn lockable_in(&self, stored: &Stored) -> Option<&Kubeconfig> {
        let fields = &stored.fields;
        let mut issued = self.scene.joined.iter().map(|(_, issued)| issued);
        if let Some(config) = fields.get(Field::ArgoConfig) {
            let config: Value = serde_json::from_slice(config).unwrap();
            let key = config["tlsClientConfig"]["keyData"].as_str()?;
            // Both formats have the key in base64.
            return issued.rfind(|issued| str::from_utf8(issued.bytes()).unwrap().contains(key));
        }
        let whole = fields
            .get(Field::Kubeconfig)
            .or(fields.get(Field::FluxKubeconfig))?;
        issued.rfind(|issued| **issued.bytes() == *whole)
    }

    pub(super) fn is_locked(&self, kubeconfig: &Kubeconfig) -> bool {
        let mut joined = self.scene.joined.iter();
        joined.any(|(instance, issued)| issued == kubeconfig && self.scene.locks.contains(instance))
    }
}
