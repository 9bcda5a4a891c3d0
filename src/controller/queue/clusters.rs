//! The work queue. A Cluster is queued at most once, and has one pass at a time. Within a lane the
//! namespaces take turns, and none can hold all workers.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::api::Key;

/// In order of precedence. Each has workers of its own, so none waits behind another's backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Placeholder,
    /// Someone waits for the result, or a deadline has come.
    Urgent,
    /// Everything else, and every retry.
    Routine,
}

#[derive(Debug)]
pub struct WorkItem {
    pub key: Key,
    pub lane: Lane,
    pub queued_at: Instant,
}

/// When a Cluster is to have its next pass, unless something wakes it first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requeue {
    pub after: Duration,
    pub lane: Lane,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// While it is closed, only placeholders are queued.
    is_open: bool,
    entries: HashMap<Key, Entry>,
    lanes: [LaneState; Lane::ALL.len()],
    timers: BTreeMap<(Instant, Key), Lane>,
}

#[derive(Default, PartialEq)]
struct Entry {
    queued: Option<(Lane, Instant)>,
    is_running: bool,
    timer: Option<Instant>,
}

#[derive(Default)]
struct LaneState {
    /// The namespaces that wait, in the order of their next turn.
    turns: VecDeque<Arc<str>>,
    /// These may include Clusters that have since moved to an earlier lane.
    waiting: HashMap<Arc<str>, VecDeque<Key>>,
    running: HashMap<Arc<str>, usize>,
}

impl Lane {
    const ALL: [Self; 3] = [Self::Placeholder, Self::Urgent, Self::Routine];

    pub fn label(self) -> &'static str {
        match self {
            Self::Placeholder => "placeholder",
            Self::Urgent => "urgent",
            Self::Routine => "routine",
        }
    }

    fn workers(self) -> usize {
        match self {
            Self::Placeholder => 64,
            Self::Urgent | Self::Routine => 24,
        }
    }
}

impl Queue {
    pub fn is_open(&self) -> bool {
        self.state().is_open
    }

    pub fn set_open(&self, is_open: bool) {
        self.state().is_open = is_open;
    }

    pub fn push(&self, key: Key, lane: Lane) {
        self.state().push(key, lane, Instant::now());
        self.changed.notify_one();
    }

    /// Ends a pass, and replaces the Cluster's timer.
    pub fn done(&self, item: &WorkItem, requeue: Option<Requeue>) {
        self.state().done(item, requeue, Instant::now());
        self.changed.notify_one();
    }

    /// Only one task may call this at a time.
    pub async fn next(&self) -> WorkItem {
        loop {
            let next_timer = {
                let mut state = self.state();
                if let Some(item) = state.pop(Instant::now()) {
                    return item;
                }
                state.next_timer()
            };
            match next_timer {
                Some(due) => timeout_at(due, self.changed.notified())
                    .await
                    .unwrap_or_default(),
                None => self.changed.notified().await,
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn push(&mut self, key: Key, lane: Lane, now: Instant) {
        if !self.is_open && lane != Lane::Placeholder {
            return;
        }
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.queued.is_none_or(|(queued, _)| lane < queued) {
            entry.queued = Some((lane, now));
            if !entry.is_running {
                self.lanes[lane as usize].add(key);
            }
        }
    }

    fn done(&mut self, item: &WorkItem, requeue: Option<Requeue>, now: Instant) {
        let key = &item.key;
        self.lanes[item.lane as usize].release(&key.namespace);
        let entry = self.entries.entry(key.clone()).or_default();
        entry.is_running = false;
        if let Some(due) = entry.timer.take() {
            self.timers.remove(&(due, key.clone()));
        }
        if let Some(requeue) = requeue
            && let Some(due) = now.checked_add(requeue.after)
        {
            entry.timer = Some(due);
            self.timers.insert((due, key.clone()), requeue.lane);
        }
        if let Some((lane, _)) = entry.queued {
            self.lanes[lane as usize].add(key.clone());
        }
        self.tidy(key);
    }

    fn pop(&mut self, now: Instant) -> Option<WorkItem> {
        while self.next_timer().is_some_and(|due| due <= now)
            && let Some(((_, key), lane)) = self.timers.pop_first()
        {
            self.entries.entry(key.clone()).or_default().timer = None;
            self.push(key.clone(), lane, now);
            self.tidy(&key);
        }
        Lane::ALL.into_iter().find_map(|lane| self.start(lane))
    }

    fn start(&mut self, lane: Lane) -> Option<WorkItem> {
        loop {
            let key = self.lanes[lane as usize].take_next(lane.workers())?;
            if let Some(entry) = self.entries.get_mut(&key)
                && let Some((queued, queued_at)) = entry.queued
                && queued == lane
                && !entry.is_running
            {
                entry.queued = None;
                entry.is_running = true;
                self.lanes[lane as usize].hold(&key.namespace);
                return Some(WorkItem {
                    key,
                    lane,
                    queued_at,
                });
            }
        }
    }

    fn next_timer(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|((due, _), _)| *due)
    }

    fn tidy(&mut self, key: &Key) {
        if self.entries.get(key) == Some(&Entry::default()) {
            self.entries.remove(key);
        }
    }
}

impl LaneState {
    fn add(&mut self, key: Key) {
        let waiting = self.waiting.entry(key.namespace.clone()).or_default();
        if waiting.is_empty() {
            self.turns.push_back(key.namespace.clone());
        }
        waiting.push_back(key);
    }

    /// A namespace gets another worker only while more are free than it holds. So one whose passes
    /// hang takes half of them at most, and the next such namespace half of the rest.
    fn take_next(&mut self, workers: usize) -> Option<Key> {
        let free = workers
            .checked_sub(self.running.values().sum())
            .filter(|free| *free > 0)?;
        let may_start =
            |namespace: &Arc<str>| self.running.get(namespace).is_none_or(|held| *held < free);
        let position = self.turns.iter().position(may_start)?;
        let namespace = self.turns.remove(position)?;
        let waiting = self.waiting.get_mut(&namespace)?;
        let key = waiting.pop_front();
        if waiting.is_empty() {
            self.waiting.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        key
    }

    fn hold(&mut self, namespace: &Arc<str>) {
        *self.running.entry(namespace.clone()).or_default() += 1;
    }

    fn release(&mut self, namespace: &Arc<str>) {
        match self.running.get_mut(namespace) {
            Some(held) if *held > 1 => *held -= 1,
            _ => {
                self.running.remove(namespace);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open() -> (State, Instant) {
        (
            State {
                is_open: true,
                ..State::default()
            },
            Instant::now(),
        )
    }

    fn key(name: &str) -> Key {
        Key::new("ns", name)
    }

    fn flood(queue: &mut State, namespace: &str, lane: Lane, now: Instant) {
        for number in 0..100 {
            queue.push(Key::new(namespace, number.to_string()), lane, now);
        }
    }

    fn start_all(queue: &mut State, now: Instant) -> Vec<WorkItem> {
        std::iter::from_fn(|| queue.pop(now)).collect()
    }

    #[test]
    fn wakes_during_a_pass_give_one_more_pass_after_it() {
        let (mut queue, now) = open();
        queue.push(key("a"), Lane::Routine, now);
        let first = queue.pop(now).unwrap();
        queue.push(key("a"), Lane::Routine, now);
        queue.push(key("a"), Lane::Urgent, now);
        assert!(queue.pop(now).is_none());

        queue.done(&first, None, now);
        let second = queue.pop(now).unwrap();
        assert_eq!(second.lane, Lane::Urgent);
        queue.done(&second, None, now);
        assert!(queue.pop(now).is_none() && queue.entries.is_empty());
    }

    #[test]
    fn a_placeholder_passes_a_backlog_of_its_own_namespace() {
        let (mut queue, now) = open();
        flood(&mut queue, "ns", Lane::Routine, now);
        start_all(&mut queue, now);
        queue.push(key("99"), Lane::Placeholder, now);
        assert_eq!(queue.pop(now).unwrap().key, key("99"));
    }

    #[test]
    fn namespaces_whose_passes_hang_leave_a_worker_for_the_next() {
        for lane in Lane::ALL {
            let (mut queue, now) = open();
            for namespace in ["one", "two", "three", "four"] {
                flood(&mut queue, namespace, lane, now);
                assert!(start_all(&mut queue, now).len() <= lane.workers() / 2);
            }
            queue.push(key("repair"), lane, now);
            assert_eq!(queue.pop(now).unwrap().key, key("repair"));
        }
    }

    #[test]
    fn namespaces_take_turns() {
        let (mut queue, now) = open();
        flood(&mut queue, "greedy", Lane::Routine, now);
        queue.push(key("late"), Lane::Routine, now);
        assert_eq!(start_all(&mut queue, now)[1].key, key("late"));
    }

    #[test]
    fn each_pass_replaces_the_timer_and_names_its_lane() {
        let (mut queue, now) = open();
        for (seconds, lane) in [(5, Lane::Urgent), (9, Lane::Routine)] {
            queue.push(key("a"), Lane::Urgent, now);
            let item = queue.pop(now).unwrap();
            queue.done(
                &item,
                Some(Requeue {
                    after: Duration::from_secs(seconds),
                    lane,
                }),
                now,
            );
        }
        let due = now + Duration::from_secs(9);
        assert_eq!(queue.next_timer(), Some(due));
        assert_eq!(queue.pop(due).unwrap().lane, Lane::Routine);
    }
}
