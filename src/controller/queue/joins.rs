//! The queue for joins. Teleport allows one address 120 a minute, which all namespaces share.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep_until},
};

use crate::{api::retry::JOINS_PER_MINUTE, plan::core::Urgency};

const MINUTE: Duration = Duration::from_mins(1);
const INTERVAL: Duration = Duration::from_millis(60_000 / JOINS_PER_MINUTE);
/// After a quiet time this many pass at once. The rest of Teleport's limit is left for a standby.
const BURST: u32 = 10;
/// How long all joins wait once Teleport has refused one as too many, which others may have caused.
const PAUSE: Duration = Duration::from_secs(10);

type Turn = oneshot::Sender<()>;

#[derive(Default)]
pub struct JoinQueue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// The namespaces that wait, in the order of their next turn.
    order: VecDeque<Arc<str>>,
    /// Indexed by `Urgency`.
    waiting: HashMap<Arc<str>, [VecDeque<Turn>; 2]>,
    paused_until: Option<Instant>,
    /// When each namespace's grants asked for a join, within the last minute.
    of_grants: HashMap<Arc<str>, Vec<Instant>>,
}

impl JoinQueue {
    /// Returns once one join may be sent. Namespaces take turns, so that none can use all joins up.
    pub async fn turn(&self, namespace: &Arc<str>, urgency: Urgency) {
        let (sender, receiver) = oneshot::channel();
        {
            let state = &mut *self.state();
            let queues = state.waiting.entry(namespace.clone()).or_insert_with(|| {
                state.order.push_back(namespace.clone());
                Default::default()
            });
            queues[urgency as usize].push_back(sender);
        }
        self.changed.notify_one();
        // The sender is dropped only when the process ends.
        let _ = receiver.await;
    }

    /// Counts a join for a grant, unless the namespace has had `limit` within a minute.
    pub fn admit_grant(&self, namespace: &Arc<str>, limit: usize) -> bool {
        let of_grants = &mut self.state().of_grants;
        of_grants.retain(|_, times| {
            times.retain(|at| at.elapsed() < MINUTE);
            !times.is_empty()
        });
        let times = of_grants.entry(namespace.clone()).or_default();
        let has_room = times.len() < limit;
        times.extend(has_room.then(Instant::now));
        has_room
    }

    pub fn pause(&self) {
        self.state().paused_until = Some(Instant::now() + PAUSE);
    }

    pub fn waiting(&self) -> usize {
        self.state()
            .waiting
            .values()
            .flatten()
            .map(VecDeque::len)
            .sum()
    }

    /// Hands out the turns. The shards of a fleet share one address, and so the limit.
    pub async fn serve(&self, shards: u32) -> Infallible {
        let (interval, burst) = (INTERVAL * shards, BURST.div_ceil(shards));
        // When the joins so far would have been sent at an even pace.
        let mut even = Instant::now();
        loop {
            let earliest = even.checked_sub(interval * (burst - 1));
            let due = earliest.max(self.state().paused_until);
            if let Some(due) = due.filter(|due| *due > Instant::now()) {
                sleep_until(due).await;
            } else if let Some(turn) = self.next() {
                let _ = turn.send(());
                even = even.max(Instant::now()) + interval;
            } else {
                self.changed.notified().await;
            }
        }
    }

    fn next(&self) -> Option<Turn> {
        let state = &mut *self.state();
        let namespace = state.order.pop_front()?;
        let queues = state.waiting.get_mut(&namespace)?;
        let turn = queues.iter_mut().find_map(VecDeque::pop_front);
        match queues.iter().all(VecDeque::is_empty) {
            true => drop(state.waiting.remove(&namespace)),
            false => state.order.push_back(namespace),
        }
        turn
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use chrono::{TimeDelta, Utc};
    use tokio::{task::JoinSet, time::sleep};

    use super::*;
    use crate::plan::core::{half_life, schedule};

    fn served() -> Arc<JoinQueue> {
        let queue = Arc::new(JoinQueue::default());
        let server = queue.clone();
        tokio::spawn(async move { server.serve(1).await });
        queue
    }

    /// A fleet is enrolled, or revoked, all at once, and then renews for three days.
    #[tokio::test(start_paused = true)]
    async fn ten_thousand_clusters_stay_inside_teleports_limit_and_none_expires() {
        const TTL: Duration = Duration::from_hours(24);
        let (queue, start, mut clusters) = (served(), Instant::now(), JoinSet::new());
        for number in 0..10_000 {
            let (queue, namespace) = (queue.clone(), format!("team-{}", number % 12).into());
            let (now, spread) = (Utc::now(), schedule::spread(&number.to_string()));
            let due = half_life(now, now + TimeDelta::hours(24), spread);
            let renew_after = (due - now).to_std().unwrap();
            clusters.spawn(async move {
                queue.turn(&namespace, Urgency::Awaited).await;
                let mut joins = vec![start.elapsed()];
                while start.elapsed() < 3 * TTL {
                    sleep(renew_after).await;
                    queue.turn(&namespace, Urgency::Renewal).await;
                    joins.push(start.elapsed());
                }
                joins
            });
        }
        let clusters = clusters.join_all().await;
        let all_filled = clusters.iter().map(|joins| joins[0]).max().unwrap();
        let gaps = clusters.iter().flat_map(|it| it.windows(2));
        let oldest = gaps.map(|pair| pair[1] - pair[0]).max().unwrap();
        let mut joins = clusters.concat();
        joins.sort();
        let in_a_minute = |(index, at): (usize, &Duration)| {
            joins.partition_point(|it| *it < *at + MINUTE) - index
        };
        let busiest = joins.iter().enumerate().map(in_a_minute).max().unwrap();
        println!(
            "all filled in {all_filled:?}; busiest minute {busiest}; oldest kubeconfig {oldest:?}"
        );
        assert!((100..=110).contains(&busiest), "{busiest}");
        assert_eq!(all_filled.as_secs() / 60, 99);
        assert!(oldest < TTL.mul_f64(0.55), "{oldest:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_backlog_delays_neither_another_namespace_nor_an_awaited_kubeconfig() {
        let (queue, greedy) = (served(), Arc::<str>::from("greedy"));
        for _ in 0..1000 {
            let (queue, greedy) = (queue.clone(), greedy.clone());
            tokio::spawn(async move { queue.turn(&greedy, Urgency::Renewal).await });
        }
        sleep(MINUTE).await;
        for (namespace, urgency) in [
            ("other".into(), Urgency::Renewal),
            (greedy, Urgency::Awaited),
        ] {
            let asked = Instant::now();
            queue.turn(&namespace, urgency).await;
            assert!(asked.elapsed() <= 2 * INTERVAL, "{namespace}");
        }
        assert!(queue.waiting() > 800);
    }

    #[tokio::test(start_paused = true)]
    async fn each_namespace_has_its_own_limit_for_a_minute() {
        let (queue, [one, other]) = (JoinQueue::default(), ["one", "other"].map(Arc::from));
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
        let (queue, start) = (served(), Instant::now());
        queue.pause();
        queue.turn(&"any".into(), Urgency::Awaited).await;
        assert_eq!(start.elapsed(), PAUSE);
    }
}
