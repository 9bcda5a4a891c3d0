//! What the memory keeps after a plan, and what it drops because an object now records it.

use std::sync::Arc;

use super::{Memory, TbotWait};
use crate::{
    api::{CertificateState, Role},
    credential::Token,
    model::{Content, Time},
    plan::core::{feedback::Retained, observed::Observed},
};

impl Memory {
    pub(super) fn retain(&mut self, seen: &Observed, retained: &Retained, now: Time) {
        self.backoffs
            .retain(|task, _| retained.wanted.contains(task));
        self.throttle.observe(&retained.writes, now);
        let wait = self.tbot_wait.unwrap_or(TbotWait {
            since: now,
            restarts: 0,
        });
        self.tbot_wait = retained.awaits_tbot.then_some(wait);
        self.tbot_may_write_until.take_if(|until| *until <= now);
        for (role, stored) in &retained.intact {
            self.last_intact.insert(*role, stored.clone());
        }
        self.uncached.retain(|role, read| {
            // Of someone else's object we keep which keys it has, never what they hold.
            if let Some(stored) = read
                .object
                .as_mut()
                .filter(|_| retained.foreign.contains(role))
            {
                let stored = Arc::make_mut(stored);
                stored.fields = std::mem::take(&mut stored.fields).blanked();
                (stored.content, stored.is_all_ours) = (Content::Plain, false);
            }
            !seen.objects.contains_key(role)
        });
        self.namesakes
            .take_if(|_| seen.objects.contains_key(&Role::Ledger));
        if let Some(last) = &mut self.namesakes {
            (last.found.predecessors).retain(|it| !seen.has_other_ledger(&it.at));
        }
        // If the Cluster comes back, its objects may have changed in the other shard's hands.
        let both = self.peers_cluster().zip(seen.subject.cluster());
        if both.is_some_and(|(peers, seen)| Arc::ptr_eq(peers, seen)) {
            (self.uncached, self.last_intact, self.published) = Default::default();
        }
        self.forget_tokens(seen);
        self.forget_grants(seen);
        let evictions = || {
            seen.other_ledgers
                .iter()
                .filter_map(|it| it.ledger())
                .flat_map(|it| &it.evictions)
        };
        self.evicted
            .retain(|host, _| evictions().any(|it| it.host == *host && it.is_due()));
        for (role, credential, reachable) in &retained.published {
            let kubeconfig = &credential.kubeconfig;
            self.issued
                .retain(|held, it| (held, &it.credential.kubeconfig) != (role, kubeconfig));
            self.published.insert(*role, credential.clone());
            // After a restart, trust the stored `Reachable`, but for this kubeconfig only.
            if !self.probes.has(role) && reachable.is_done() {
                self.record_probe(*role, kubeconfig, Some(now));
            }
        }
        if let Some(stages) = &retained.stages {
            self.stages.clone_from(stages);
        }
    }

    /// Drops what was kept for grants that have gone, and for locks that a ledger now shows.
    fn forget_grants(&mut self, seen: &Observed) {
        let exists =
            |role: &Role| !matches!(role, Role::Grant(_)) || seen.grants.of_role(*role).is_some();
        self.uncached.retain(|role, _| exists(role));
        self.last_intact.retain(|role, _| exists(role));
        self.issued.retain(|role, _| exists(role));
        self.published.retain(|role, _| exists(role));
        let unlocked = || {
            let ledgers = (seen.objects.get(&Role::Ledger).into_iter()).chain(&seen.other_ledgers);
            (ledgers.flat_map(|it| it.certificates()))
                .filter(|it| it.state != CertificateState::Locked)
        };
        self.locked
            .retain(|instance| unlocked().any(|it| it.instance.as_ref() == Some(instance)));
        self.confirmed_grants.retain(|uid, _| {
            unlocked()
                .any(|it| it.grant.as_ref().and_then(|holder| holder.uid.as_ref()) == Some(uid))
        });
    }

    /// Drops Teleport's answers once the ledgers show them.
    fn forget_tokens(&mut self, seen: &Observed) {
        let Some(own) = self.last_intact.get(&Role::Ledger) else {
            return;
        };
        let entry = |token: &Token| {
            let ledgers = (seen.other_ledgers.iter().chain([own])).filter_map(|it| it.ledger());
            let mut entries = ledgers.flat_map(|it| it.all_tokens().chain(&it.revoked_tokens));
            entries.find(|entry| entry.token == *token)
        };
        self.registrations.retain(|token, registration| {
            entry(token).is_some_and(|entry| registration.is_none() || !entry.is_registered())
        });
        self.unlisted_tokens.retain(|token| entry(token).is_some());
    }
}
