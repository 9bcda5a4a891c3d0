//! Runs one watch for each kind, and writes its events to the cache.

use std::{convert::Infallible, future::pending, sync::Arc};

use chrono::Utc;

use super::kinds::{
    CaaphReleases, Clusters, GrantObjects, Levels, Namespaces, Own, SigningKeys, UserValueMaps,
    UsersReleases, Watched, apply, source, update,
};
use crate::{
    api::{Kind, Problem, Reason, ReleaseKind, Role},
    controller::{
        cache::{Availability, Update, Via, Wakes, routine},
        operator::{Error, Operator, Tasks, forever},
    },
    kubernetes::watch::{self, Event, Sink},
};

struct StoreWriter<F> {
    operator: Arc<Operator>,
    watched: F,
}

struct Watches<'a> {
    operator: &'a Arc<Operator>,
    tasks: &'a mut Tasks,
    /// Applies to the watches that are started from now on.
    order: ListOrder,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ListOrder {
    /// A placeholder needs only the list of Clusters, so no other list competes with that one.
    ClustersFirst,
    AllAtOnce,
}

pub fn start(operator: &Arc<Operator>, tasks: &mut Tasks, order: ListOrder) {
    forever(tasks, queue_new_clusters(operator.clone()));
    let mut watches = Watches {
        operator,
        tasks,
        order: ListOrder::AllAtOnce,
    };
    match operator.options.namespace_selector.clone() {
        Some(selector) => watches.follow(Namespaces::Scope(selector)),
        None => operator.state().cache.scope.availability = Availability::NoSuchKind,
    }
    watches.follow(Clusters);
    watches.order = order;
    let settings = operator.settings();
    for kind in Kind::ALL {
        watches.follow_if(settings.kinds().any(|used| used == kind), Own(kind));
    }
    watches.follow_if(settings.uses(Role::HelmChartProxy), CaaphReleases);
    watches.follow(UsersReleases(ReleaseKind::HelmRelease));
    watches.follow(UsersReleases(ReleaseKind::App));
    watches.follow(UserValueMaps);
    watches.follow(SigningKeys);
    watches.follow_if(settings.uses(Role::FluxExport), Namespaces::Exporting);
    watches.follow(GrantObjects);
    watches.follow(Levels);
}

/// Queues the Clusters that were created while berth was starting. A placeholder needs only its
/// Cluster and the scope, so it does not wait for the lists of the other kinds.
async fn queue_new_clusters(operator: Arc<Operator>) -> Infallible {
    operator.until(|state| state.cache.knows_clusters()).await;
    operator.leadership.until(true).await;
    {
        let state = operator.state();
        operator.wake(&state, routine(state.cache.newcomers(Utc::now())));
    }
    pending().await
}

async fn follow<F: Watched>(operator: Arc<Operator>, watched: F, order: ListOrder) -> Error {
    if order == ListOrder::ClustersFirst {
        operator
            .until(|state| state.cache.clusters.availability != Availability::Untried)
            .await;
    }
    let client = operator.client.clone();
    let silence = operator.options.watch_timeout;
    let source = source(&watched, operator.settings());
    let sink = Arc::new(StoreWriter { operator, watched });
    Error::Watch(watch::follow(client, source, silence, sink).await)
}

impl Watches<'_> {
    fn follow_if<F: Watched>(&mut self, is_needed: bool, watched: F) {
        if is_needed {
            return self.follow(watched);
        }
        watched.store(&mut self.operator.state().cache).availability = Availability::NoSuchKind;
    }

    fn follow<F: Watched>(&mut self, watched: F) {
        self.tasks
            .spawn(follow(self.operator.clone(), watched, self.order));
    }
}

impl<F: Watched> StoreWriter<F> {
    fn apply(&self, update: Update<F::Summary>, via: Via) {
        let settings = self.operator.settings();
        let mut state = self.operator.state();
        let wakes = apply(&self.watched, settings, &mut state, update, via);
        // Until the initial sync is done, only newly created Clusters are queued.
        if self.operator.queue.is_open() || (via == Via::Watch && state.is_all_new(&wakes)) {
            self.operator.wake(&state, wakes);
        }
    }

    fn skip_echo(&self, object: &F::Object) -> bool {
        let metadata = F::metadata(object);
        let cache = &mut self.operator.state().cache;
        self.watched.store(cache).skip_echo(
            &F::key(self.operator.settings(), metadata),
            metadata.resource_version,
        )
    }

    /// An optional kind that is absent has no series. A required one counts as a watch that is
    /// down, so that the alert on watches fires.
    fn report_missing_crd(&self, problem: &Problem) {
        let kind = self.watched.source().label;
        tracing::error!(kind, "{}", problem.message);
        self.operator.metrics.watch_up(kind, Some(false));
    }

    /// Ends a list: drops the objects that it did not include, and queues their Clusters.
    fn finish_list(&self, availability: Availability) {
        let mut state = self.operator.state();
        let store = self.watched.store(&mut state.cache);
        let has_changed = store.availability != availability;
        let dropped = store.finish_list(availability);
        let settings = self.operator.settings();
        let concerned = |change| self.watched.changed(&mut state.cache, settings, change);
        let wakes: Wakes = dropped.into_iter().flat_map(concerned).collect();
        self.operator.wake(&state, wakes);
        if has_changed {
            self.operator.availability_changed(&state);
        }
    }
}

impl<F: Watched> Sink for StoreWriter<F> {
    type Object = F::Object;

    fn on(&self, event: Event<F::Object>) {
        let watched = &self.watched;
        let settings = self.operator.settings();
        match event {
            Event::ListStarted(resource) => {
                let cache = &mut self.operator.state().cache;
                watched.store(cache).start_list();
                cache.served.insert(resource.kind.clone(), resource);
            }
            Event::Listed(object) => self.apply(update(watched, settings, object), Via::List),
            Event::Applied(object) if self.skip_echo(&object) => {}
            Event::Applied(object) => self.apply(update(watched, settings, object), Via::Watch),
            Event::Deleted(object) => {
                let metadata = F::metadata(&object);
                let gone = Update::gone(F::key(settings, metadata), metadata.resource_version);
                self.apply(gone, Via::Watch);
            }
            Event::ListDone => self.finish_list(Availability::Listed),
            Event::Absent => {
                if let Some(problem) = watched.absence() {
                    self.report_missing_crd(&problem);
                }
                watched.store(&mut self.operator.state().cache).start_list();
                self.finish_list(Availability::NoSuchKind);
            }
            // A stale cache stays usable after a failure, because writes carry preconditions.
            Event::Failed(error) => {
                let mut state = self.operator.state();
                let store = watched.store(&mut state.cache);
                if store.availability == Availability::Untried {
                    store.availability =
                        Availability::Failing(Reason::KubernetesError.because(error));
                    self.operator.availability_changed(&state);
                }
            }
        }
    }
}
