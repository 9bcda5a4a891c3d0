//! What the memory keeps after a plan, and what it drops because an object now records it.

use std::sync::Arc;

use super::Memory;
use crate::{
    api::{CertificateState, Ledger, Role},
    controller::pass::Step,
    credential::Token,
    model::{Stored, Time},
    plan::{self, Credential, Objects, Observed, Ownership, Task},
};

pub struct Planned<'a> {
    pub seen: &'a Observed,
    pub objects: &'a Objects,
    pub published: &'a [(Role, Credential)],
    pub revoked: &'a [Role],
    /// Every step that the plan leads to, now or later.
    pub wanted: &'a [Step],
}

impl Memory {
    pub fn planned(&mut self, planned: &Planned, now: Time) {
        let seen = planned.seen;
        self.keep_last_good(planned, now);
        self.keep_published(planned, now);
        self.forget_reads(planned);
        self.forget_grants(seen);
        self.forget_answers(seen);

        let gathered = &self.remembered.gathered;
        let is_remembered = |task: Task| match task {
            Task::Read(role) => gathered.uncached.has(&role),
            _ => gathered.other_shards.namesakes.is_some(),
        };
        self.retries.planned(planned.wanted, is_remembered, now);
    }

    /// Records which objects are ours, so that a later plan recognises them without their labels.
    fn keep_last_good(&mut self, planned: &Planned, now: Time) {
        if planned.seen.subject.served().is_none() {
            return;
        }
        let last_good = &mut self.remembered.last_good.objects;
        for (role, ownership) in planned.objects {
            let Ownership::Ours(stored) = ownership else {
                continue;
            };
            // A ledger that has lost certificates, as in a restore of etcd, is damaged too.
            let last_ledger = last_good.get(role).and_then(|last| last.ledger());
            let is_whole =
                |ledger: &Ledger| last_ledger.is_none_or(|last| ledger.covers(last, now));
            if stored.is_labelled()
                && (*role != Role::Ledger || stored.ledger().is_some_and(is_whole))
            {
                last_good.insert(*role, stored.clone());
            }
        }
    }

    fn keep_published(&mut self, planned: &Planned, now: Time) {
        for role in planned.revoked {
            self.remembered.last_good.kubeconfigs.remove(role);
        }
        for (role, credential) in planned.published {
            let kubeconfig = &credential.kubeconfig;
            let remembered = &mut self.remembered;
            remembered
                .results
                .issued
                .retain(|held, issued| (held, &issued.credential.kubeconfig) != (role, kubeconfig));
            remembered
                .last_good
                .kubeconfigs
                .insert(*role, credential.clone());

            // The status vouches for this kubeconfig only, so the next one must be probed.
            let is_unprobed = !remembered.results.probes.has(role)
                && !self.retries.is_running(Task::Probe(*role));
            if *role == Role::Kubeconfig
                && is_unprobed
                && plan::is_vouched_for(planned.seen.recorded_status(), kubeconfig)
            {
                self.record_probe(*role, kubeconfig, Some(now));
            }
            let last_probe = self.remembered.results.probes.get(role);
            if last_probe.is_some_and(|last| last.checksum != kubeconfig.checksum()) {
                self.retries.forget_failure(Task::Probe(*role));
            }
        }
    }

    fn forget_reads(&mut self, planned: &Planned) {
        let seen = planned.seen;
        let gathered = &mut self.remembered.gathered;
        gathered.uncached.retain(|role, object| {
            if let (Some(stored), Some(Ownership::Foreign(_))) = (object, planned.objects.get(role))
            {
                Arc::make_mut(stored).forget_content();
            }
            !seen.objects.contains_key(role)
        });

        gathered.other_shards.forget_what_is_watched(seen);
        // If the Cluster comes back, its objects may have changed in the other shard's hands.
        if gathered.other_shards.has_subject(seen) {
            gathered.uncached = Default::default();
            self.remembered.last_good = Default::default();
        }
    }

    fn forget_grants(&mut self, seen: &Observed) {
        let exists =
            |role: &Role| !matches!(role, Role::Grant(_)) || seen.grants.of_role(*role).is_some();
        let remembered = &mut self.remembered;
        remembered.gathered.uncached.retain(|role, _| exists(role));
        remembered.results.issued.retain(|role, _| exists(role));
        remembered.last_good.objects.retain(|role, _| exists(role));
        remembered
            .last_good
            .kubeconfigs
            .retain(|role, _| exists(role));
    }

    /// Drops Teleport's answers once the ledgers show them.
    fn forget_answers(&mut self, seen: &Observed) {
        let remembered = &mut self.remembered;
        let last_good = remembered.last_good.objects.get(&Role::Ledger);
        let own = seen.objects.get(&Role::Ledger).into_iter().chain(last_good);
        let ledgers: Vec<&Ledger> = own
            .chain(&seen.other_ledgers)
            .filter_map(|stored| Stored::ledger(stored))
            .collect();

        let certificates = ledgers.iter().flat_map(|ledger| &ledger.certificates);
        let unlocked: Vec<_> = certificates
            .filter(|certificate| certificate.state != CertificateState::Locked)
            .collect();
        let results = &mut remembered.results;
        results.locks.retain(|instance, _| {
            unlocked
                .iter()
                .any(|certificate| certificate.instance.as_ref() == Some(instance))
        });
        remembered.gathered.missing_grants.retain(|uid, _| {
            let mut holders = unlocked
                .iter()
                .filter_map(|certificate| certificate.grant.as_ref());
            holders.any(|holder| holder.uid.as_ref() == Some(uid))
        });
        results.evicted.retain(|host, _| {
            let mut evictions = ledgers.iter().flat_map(|ledger| &ledger.evictions);
            evictions.any(|eviction| eviction.host == *host && eviction.is_due())
        });

        let entry = |token: &Token| {
            let mut entries = ledgers
                .iter()
                .flat_map(|ledger| ledger.all_tokens().chain(&ledger.revoked_tokens));
            entries.find(|entry| entry.token == *token)
        };
        results
            .unrecorded_tokens
            .retain(|(token, _)| entry(token).is_none());
        // Until the Cluster has a ledger, the answers are what its tokens are recovered from.
        if last_good.is_none() && !seen.objects.contains_key(&Role::Ledger) {
            return;
        }
        results.registrations.retain(|token, registration| {
            entry(token).is_some_and(|entry| registration.is_none() || !entry.is_registered())
        });
        results
            .unlisted_tokens
            .retain(|token| entry(token).is_some());
    }
}
