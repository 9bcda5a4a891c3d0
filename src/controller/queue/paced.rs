//! A queue for calls of which Teleport takes only so many in a minute.
//!
//! Calls are taken in order of need, and among equal needs the namespaces take turns.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Notify, oneshot, watch},
    time::{Instant, timeout_at},
};

const MINUTE: Duration = Duration::from_mins(1);
/// After a quiet time, the calls of this much time may pass at once.
const HEAD_ROOM: Duration = Duration::from_secs(6);

/// How badly a call is needed. The first variant is taken first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Someone is waiting. For a join, there is no kubeconfig that works: it is the first, or the
    /// last one was revoked or has expired.
    Urgent,
    /// What the call replaces still works.
    Renewal,
}

impl Need {
    /// For a call that is never promoted.
    pub fn fixed(self) -> watch::Receiver<Self> {
        watch::channel(self).1
    }
}

pub struct PacedQueue {
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    lines: BTreeMap<Need, Line>,
    pace: Pace,
}

/// A caller that no longer wants its turn has dropped the receiver.
type Waiter = oneshot::Sender<()>;

/// The calls of one need.
#[derive(Default)]
struct Line {
    /// The namespaces that wait, in the order of their next turn.
    order: VecDeque<Arc<str>>,
    waiters: HashMap<Arc<str>, VecDeque<Waiter>>,
}

struct Pace {
    per_minute: u32,
    /// When the calls so far would have ended, had they been sent at even intervals.
    even_until: Instant,
    /// When each call of the last minute was sent.
    recent: VecDeque<Instant>,
    paused_until: Instant,
}

impl PacedQueue {
    pub fn new(per_minute: u32) -> Self {
        let now = Instant::now();
        let state = State {
            lines: BTreeMap::new(),
            pace: Pace {
                per_minute: per_minute.max(1),
                even_until: now,
                recent: VecDeque::new(),
                paused_until: now,
            },
        };
        Self {
            state: Mutex::new(state),
            changed: Notify::new(),
        }
    }

    /// Returns once one call may be sent. When `need` changes, the call moves to the end of its
    /// namespace's calls of the new need. Dropping the future gives the place up, at no cost.
    pub async fn turn(&self, namespace: &Arc<str>, need: &mut watch::Receiver<Need>) {
        loop {
            let current = *need.borrow_and_update();
            let (waiter, turn) = oneshot::channel();
            self.join_line(current, namespace, waiter);
            let has_changed = async { need.wait_for(|need| *need != current).await.is_ok() };
            tokio::select! {
                biased;
                _ = turn => return,
                true = has_changed => {}
            }
        }
    }

    /// A call that need not wait gets its turn here, without a detour through [`Self::serve`].
    fn join_line(&self, need: Need, namespace: &Arc<str>, waiter: Waiter) {
        let mut state = self.state();
        state.lines.entry(need).or_default().push(namespace, waiter);
        if state.release(Instant::now()).is_some() {
            self.changed.notify_one();
        }
    }

    pub fn set_pace(&self, per_minute: u32) {
        self.state().pace.per_minute = per_minute.max(1);
        self.changed.notify_one();
    }

    pub fn pause(&self, duration: Duration) {
        self.state().pace.paused_until = Instant::now() + duration;
    }

    /// How many calls wait for their turn.
    pub fn waiting(&self) -> usize {
        let state = self.state();
        let lines = state.lines.values();
        let waiters = lines.flat_map(|line| line.waiters.values().flatten());
        waiters.filter(|waiter| !waiter.is_closed()).count()
    }

    /// Hands out the turns that the pace has held back.
    pub async fn serve(&self) -> Infallible {
        loop {
            let held_until = self.state().release(Instant::now());
            let changed = self.changed.notified();
            match held_until {
                Some(due) => timeout_at(due, changed).await.unwrap_or_default(),
                None => changed.await,
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Gives every turn that the pace allows now. Returns when it next allows one, if it is the
    /// pace that has run out and not the waiters.
    fn release(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let due = self.pace.next_call();
            if due > now {
                return Some(due);
            }
            let waiter = self.lines.values_mut().find_map(Line::pop)?;
            if waiter.send(()).is_ok() {
                self.pace.count_call(now);
            }
        }
    }
}

impl Line {
    fn push(&mut self, namespace: &Arc<str>, waiter: Waiter) {
        if !self.waiters.contains_key(namespace) {
            self.order.push_back(namespace.clone());
        }
        let waiters = self.waiters.entry(namespace.clone()).or_default();
        waiters.push_back(waiter);
    }

    /// Callers that have left do not use up their namespace's turn.
    fn pop(&mut self) -> Option<Waiter> {
        while let Some(namespace) = self.order.pop_front() {
            let mut waiters = self.waiters.remove(&namespace).unwrap_or_default();
            while waiters.front().is_some_and(Waiter::is_closed) {
                waiters.pop_front();
            }
            let Some(first) = waiters.pop_front() else {
                continue;
            };
            if !waiters.is_empty() {
                self.order.push_back(namespace.clone());
                self.waiters.insert(namespace, waiters);
            }
            return Some(first);
        }
        None
    }
}

impl Pace {
    /// The earliest time for the next call. Calls are spread out, and no minute has too many.
    fn next_call(&self) -> Instant {
        let spread_out = self.even_until.checked_sub(HEAD_ROOM);
        let a_full_count_ago = self.recent.iter().nth_back(self.per_minute as usize - 1);
        let within_limit = a_full_count_ago.map(|sent| *sent + MINUTE);
        [spread_out, within_limit]
            .into_iter()
            .flatten()
            .fold(self.paused_until, Instant::max)
    }

    fn count_call(&mut self, now: Instant) {
        self.even_until = self.even_until.max(now) + MINUTE / self.per_minute;
        self.recent.push_back(now);
        while self
            .recent
            .front()
            .is_some_and(|sent| *sent + MINUTE <= now)
        {
            self.recent.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        sync::mpsc,
        task::{JoinHandle, yield_now},
    };

    use super::*;

    /// A queue that gives one turn a minute, and has just given one.
    struct Scene {
        queue: Arc<PacedQueue>,
        report: mpsc::UnboundedSender<&'static str>,
        served: mpsc::UnboundedReceiver<&'static str>,
    }

    impl Scene {
        async fn new() -> Self {
            let queue = Arc::new(PacedQueue::new(1));
            let server = queue.clone();
            tokio::spawn(async move { server.serve().await });
            queue.turn(&"any".into(), &mut Need::Urgent.fixed()).await;
            let (report, served) = mpsc::unbounded_channel();
            Self {
                queue,
                report,
                served,
            }
        }

        /// `name` is a namespace and a Cluster, such as `acme/prod`.
        async fn ask(&self, name: &'static str, mut need: watch::Receiver<Need>) -> JoinHandle<()> {
            let queue = self.queue.clone();
            let report = self.report.clone();
            let namespace = name.split_once('/').unwrap().0.into();
            let call = tokio::spawn(async move {
                queue.turn(&namespace, &mut need).await;
                report.send(name).unwrap();
            });
            yield_now().await;
            call
        }

        async fn assert_served(&mut self, expected: &[&str]) {
            for name in expected {
                assert_eq!(self.served.recv().await, Some(*name));
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn urgent_calls_come_before_every_renewal_and_namespaces_take_turns() {
        let mut scene = Scene::new().await;
        for name in ["a/old-1", "a/old-2", "b/old"] {
            scene.ask(name, Need::Renewal.fixed()).await;
        }
        for name in ["c/new-1", "c/new-2", "a/new"] {
            scene.ask(name, Need::Urgent.fixed()).await;
        }
        let urgent = ["c/new-1", "a/new", "c/new-2"];
        scene.assert_served(&urgent).await;
        scene.assert_served(&["a/old-1", "b/old", "a/old-2"]).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_promoted_call_passes_the_renewals_and_has_one_turn() {
        let mut scene = Scene::new().await;
        let start = Instant::now();
        let (promote, need) = watch::channel(Need::Renewal);
        scene.ask("a/first", Need::Renewal.fixed()).await;
        scene.ask("a/revoked", need).await;
        scene.ask("a/last", Need::Renewal.fixed()).await;
        promote.send_replace(Need::Urgent);
        yield_now().await;
        assert_eq!(scene.queue.waiting(), 3);
        scene
            .assert_served(&["a/revoked", "a/first", "a/last"])
            .await;
        assert_eq!(start.elapsed(), 3 * MINUTE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_is_dropped_costs_no_turn() {
        let mut scene = Scene::new().await;
        let start = Instant::now();
        for _ in 0..50 {
            let call = scene.ask("a/deleted", Need::Urgent.fixed()).await;
            call.abort();
        }
        scene.ask("a/new", Need::Urgent.fixed()).await;
        assert_eq!(scene.queue.waiting(), 1);
        scene.assert_served(&["a/new"]).await;
        assert_eq!(start.elapsed(), MINUTE);
    }
}
