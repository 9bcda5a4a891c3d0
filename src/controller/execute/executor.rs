//! Puts the API server's answers in the cache, so that the next plan need not wait for the watch.

use std::sync::Arc;

use kube::core::ApiResource;

use crate::{
    api::{Key, Kind, Reason, Role, names},
    controller::{
        cache::{Update, Via},
        memory::{Failure, Feedback},
        operator::Operator,
        watch::{
            self,
            kinds::{Own, Watched},
        },
    },
    kubernetes::Client,
    model::Stored,
};

pub struct Executor<'a> {
    pub operator: &'a Operator,
    pub client: &'a Client,
    /// The Cluster being reconciled. Its own writes do not requeue it.
    pub cluster: Option<&'a Key>,
}

impl Executor<'_> {
    pub async fn refresh<F: Watched>(
        &self,
        watched: &F,
        resource: &ApiResource,
        at: &Key,
    ) -> Result<(), Failure> {
        let known = watched.store(&mut self.operator.state().cache).version(at);
        match self.client.get(resource, at).await? {
            Some(object) => self.store(watched, object),
            None => self.evict(watched, at, known),
        }
        Ok(())
    }

    /// An object that the watches leave out, such as one without our labels, goes in `Memory`.
    pub fn store_own(&self, key: &Key, role: Role, stored: Stored) {
        let at = stored.at.clone();
        let version = stored.revision.version;
        let settings = self.operator.settings();
        if stored.recognise(&settings.layout).is_some() && settings.watches_object(&stored) {
            let value = Some(stored);
            self.apply(&Own(role.kind()), Update { at, version, value });
            self.operator.learn(key, Feedback::Cached(role));
        } else {
            self.evict(&Own(role.kind()), &at, version);
            self.learn_uncached(key, role, &at, Some(Arc::new(stored)));
        }
    }

    /// The memory holds only what is under the Cluster's present names, so an earlier Cluster's
    /// ledger is not kept there.
    pub(super) fn learn_uncached(
        &self,
        key: &Key,
        role: Role,
        at: &Key,
        found: Option<Arc<Stored>>,
    ) {
        let mut state = self.operator.state();
        let own_ledger = state.record(key).memory.uid().map(|uid| names::ledger(uid));
        if role != Role::Ledger || own_ledger.as_deref() == Some(&at.name) {
            state.learn(key, Feedback::ReadUncached(role, found));
        }
    }

    pub(super) fn store<F: Watched>(&self, watched: &F, object: F::Object) {
        self.apply(
            watched,
            watch::update(watched, self.operator.settings(), object),
        );
    }

    /// Drops an object that is gone, unless the cache has learnt of a version after `version`.
    pub fn evict<F: Watched>(&self, watched: &F, at: &Key, version: u64) {
        self.apply(watched, Update::gone(at.clone(), version));
    }

    pub fn apply<F: Watched>(&self, watched: &F, update: Update<F::Summary>) {
        let mut state = self.operator.state();
        let settings = self.operator.settings();
        let mut wakes = watch::apply(watched, settings, &mut state, update, Via::Answer);
        wakes.retain(|(key, _)| Some(key) != self.cluster);
        self.operator.wake(&state, wakes);
    }

    pub(super) fn resource(&self, kind: Kind) -> Result<Arc<ApiResource>, Failure> {
        if kind.is_installer_kind() {
            self.served(kind.name())
        } else {
            Ok(Arc::new(kind.resource()))
        }
    }

    pub fn served(&self, kind: &str) -> Result<Arc<ApiResource>, Failure> {
        let missing = || {
            Failure::Other(Reason::KubernetesError.because(format_args!(
                "the API server does not serve the kind {kind}"
            )))
        };
        let served = self.operator.state().cache.served.get(kind).cloned();
        served.ok_or_else(missing)
    }
}
