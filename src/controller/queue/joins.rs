//! The queue for joins, whose pace depends on the route that works.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use super::{Need, PacedQueue};
use crate::{sweep::sweep_if_full, teleport::Route};

const MINUTE: Duration = Duration::from_mins(1);
/// How long all joins wait once Teleport has refused one as too many, which others may have caused.
const PAUSE: Duration = Duration::from_secs(10);
/// After this long the JoinService is tried again, in case it was only down or Teleport is newer.
const FALLBACK_TIME: Duration = Duration::from_mins(20);

pub struct JoinQueue {
    queue: PacedQueue,
    /// The value of `--join-rate`.
    rate: Option<u32>,
    /// The instances of berth share one address, and so Teleport's limit.
    instances: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When the JoinService was last tried in vain, unless it has worked since.
    fell_back_at: Option<Instant>,
    /// When each namespace's grants asked for a join, within the last minute.
    grant_joins: HashMap<Arc<str>, Vec<Instant>>,
}

impl JoinQueue {
    pub fn new(rate: Option<u32>, instances: u32) -> Self {
        Self {
            queue: PacedQueue::new(pace(rate, Route::Https, instances)),
            rate,
            instances,
            state: Mutex::default(),
        }
    }

    /// Returns once one join may be sent. See [`PacedQueue::turn`].
    pub async fn turn(&self, namespace: &Arc<str>, need: &mut watch::Receiver<Need>) {
        self.queue.turn(namespace, need).await;
    }

    /// The route that the next join should try first.
    pub fn preferred_route(&self) -> Route {
        match self.state().fell_back_at {
            Some(since) if since.elapsed() < FALLBACK_TIME => Route::Https,
            _ => Route::Service,
        }
    }

    /// Learns from a join that tried `preferred` first, and succeeded by `taken`.
    pub fn joined(&self, preferred: Route, taken: Route) {
        match (preferred, taken) {
            (_, Route::Service) => self.state().fell_back_at = None,
            (Route::Service, Route::Https) => self.state().fell_back_at = Some(Instant::now()),
            (Route::Https, Route::Https) => {}
        }
        self.queue.set_pace(pace(self.rate, taken, self.instances));
    }

    /// Counts a join for a grant, unless the namespace has had `limit` within a minute.
    pub fn admit_grant(&self, namespace: &Arc<str>, limit: usize) -> bool {
        let grant_joins = &mut self.state().grant_joins;
        let is_recent = |at: &Instant| at.elapsed() < MINUTE;
        sweep_if_full(grant_joins, |times| times.last().is_some_and(is_recent));
        let times = grant_joins.entry(namespace.clone()).or_default();
        times.retain(is_recent);
        let has_room = times.len() < limit;
        if has_room {
            times.push(Instant::now());
        }
        has_room
    }

    pub fn pause(&self) {
        self.queue.pause(PAUSE);
    }

    pub fn waiting(&self) -> usize {
        self.queue.waiting()
    }

    pub async fn serve(&self) -> Infallible {
        self.queue.serve().await
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The most joins that one instance makes in a minute.
fn pace(rate: Option<u32>, route: Route, instances: u32) -> u32 {
    rate.unwrap_or(route.joins_per_minute()) / instances
}

#[cfg(test)]
mod tests {
    use chrono::{TimeDelta, Utc};
    use tokio::{task::JoinSet, time::sleep};

    use super::*;
    use crate::plan::{half_life, schedule};

    const TTL: Duration = Duration::from_hours(24);

    fn served(rate: Option<u32>, instances: u32, route: Route) -> Arc<JoinQueue> {
        let queue = Arc::new(JoinQueue::new(rate, instances));
        queue.joined(Route::Service, route);
        let server = queue.clone();
        tokio::spawn(async move { server.serve().await });
        queue
    }

    struct Fleet {
        all_filled: Duration,
        busiest_minute: usize,
        oldest_kubeconfig: Duration,
    }

    /// A fleet is enrolled, or revoked, all at once, and then renews for three days.
    async fn simulate(queue: Arc<JoinQueue>, size: usize) -> Fleet {
        let start = Instant::now();
        let mut clusters = JoinSet::new();
        for number in 0..size {
            let queue = queue.clone();
            let namespace = format!("team-{}", number % 12).into();
            let now = Utc::now();
            let spread = schedule::spread(&number.to_string());
            let due = half_life(now, now + TimeDelta::hours(24), spread);
            let renew_after = (due - now).to_std().unwrap();
            clusters.spawn(async move {
                queue.turn(&namespace, &mut Need::Urgent.fixed()).await;
                let mut joins = vec![start.elapsed()];
                while start.elapsed() < 3 * TTL {
                    sleep(renew_after).await;
                    queue.turn(&namespace, &mut Need::Renewal.fixed()).await;
                    joins.push(start.elapsed());
                }
                joins
            });
        }
        let clusters = clusters.join_all().await;
        let renewals = clusters.iter().flat_map(|joins| joins.windows(2));
        let mut joins = clusters.concat();
        joins.sort();
        let in_the_minute_from = |(index, at): (usize, &Duration)| {
            joins.partition_point(|later| *later < *at + MINUTE) - index
        };
        Fleet {
            all_filled: clusters.iter().map(|joins| joins[0]).max().unwrap(),
            busiest_minute: joins
                .iter()
                .enumerate()
                .map(in_the_minute_from)
                .max()
                .unwrap(),
            oldest_kubeconfig: renewals.map(|pair| pair[1] - pair[0]).max().unwrap(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn ten_thousand_clusters_are_filled_within_eleven_minutes_by_the_join_service() {
        let fleet = simulate(served(None, 1, Route::Service), 10_000).await;
        assert!(fleet.all_filled < 11 * MINUTE, "{:?}", fleet.all_filled);
        assert_eq!(fleet.busiest_minute, 1000);
        assert!(fleet.oldest_kubeconfig < TTL.mul_f64(0.55));
    }

    #[tokio::test(start_paused = true)]
    async fn over_https_ten_thousand_clusters_stay_inside_teleports_limit_and_none_expires() {
        let fleet = simulate(served(None, 1, Route::Https), 10_000).await;
        assert_eq!(fleet.all_filled.as_secs() / 60, 99);
        assert_eq!(fleet.busiest_minute, 100);
        assert!(fleet.oldest_kubeconfig < TTL.mul_f64(0.55));
    }

    #[tokio::test(start_paused = true)]
    async fn the_join_rate_holds_for_either_route_and_is_divided_among_the_instances() {
        for route in [Route::Service, Route::Https] {
            let fleet = simulate(served(Some(600), 3, route), 500).await;
            assert_eq!(fleet.busiest_minute, 200);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_join_service_is_tried_again_however_well_https_works() {
        let queue = JoinQueue::new(None, 1);
        assert_eq!(queue.preferred_route(), Route::Service);
        queue.joined(Route::Service, Route::Https);
        sleep(FALLBACK_TIME - MINUTE).await;
        assert_eq!(queue.preferred_route(), Route::Https);
        queue.joined(Route::Https, Route::Https);
        sleep(MINUTE).await;
        assert_eq!(queue.preferred_route(), Route::Service);
    }

    #[tokio::test(start_paused = true)]
    async fn each_namespace_has_its_own_limit_for_a_minute() {
        let queue = JoinQueue::new(None, 1);
        let [one, other] = ["one", "other"].map(Arc::from);
        assert_eq!(
            [(); 3].map(|()| queue.admit_grant(&one, 2)),
            [true, true, false]
        );
        assert!(queue.admit_grant(&other, 2));
        sleep(MINUTE).await;
        assert!(queue.admit_grant(&one, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn all_joins_pause_when_teleport_says_too_many() {
        let queue = served(None, 1, Route::Https);
        let start = Instant::now();
        queue.pause();
        queue.turn(&"any".into(), &mut Need::Urgent.fixed()).await;
        assert_eq!(start.elapsed(), PAUSE);
    }
}
