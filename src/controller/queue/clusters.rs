//! The work queue. A Cluster is queued at most once, and has one pass at a time.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::api::Key;

/// Routine work competes with placeholders for the API server, so after a burst it waits for this
/// long without any. A short pause may be a gap in the burst, so each further worker waits as long again.
const LULL: Duration = Duration::from_millis(20);
/// After waiting this long for a lull, routine work goes on, one Cluster at a time.
const MAX_ROUTINE_WAIT: Duration = Duration::from_secs(10);
/// If no placeholder completes for this long, routine work stops waiting for them.
const STALL: Duration = Duration::from_secs(2);

/// In order of precedence. Each has workers of its own, so none waits behind another's backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Placeholder,
    /// A kubeconfig can be published, or a deadline has come.
    Urgent,
    Routine,
}

#[derive(Debug)]
pub struct WorkItem {
    pub key: Key,
    pub lane: Lane,
    pub queued_at: Instant,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// While closed, only placeholders are queued.
    open: bool,
    entries: HashMap<Key, Entry>,
    /// May hold keys that have since moved to an earlier lane.
    lanes: [VecDeque<Key>; 3],
    running: [usize; 3],
    timers: BTreeSet<(Instant, Key)>,
    last_placeholder: Option<Instant>,
    /// Whether the last two placeholders came within a lull of each other.
    is_burst: bool,
}

#[derive(Default, PartialEq)]
struct Entry {
    queued: Option<(Lane, Instant)>,
    running: bool,
    timer: Option<Instant>,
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
            Self::Placeholder => 32,
            Self::Urgent | Self::Routine => 12,
        }
    }
}

impl Queue {
    pub fn is_open(&self) -> bool {
        self.state().open
    }

    pub fn set_open(&self, open: bool) {
        self.state().open = open;
    }

    pub fn push(&self, key: Key, lane: Lane) {
        self.state().push(key, lane, Instant::now());
        self.changed.notify_one();
    }

    /// Ends a pass, and replaces the Cluster's timer.
    pub fn done(&self, item: &WorkItem, wake_in: Option<Duration>) {
        self.state().done(item, wake_in, Instant::now());
        self.changed.notify_one();
    }

    /// Only one task may call this at a time.
    pub async fn next(&self) -> WorkItem {
        loop {
            let next = self.state().pop(Instant::now());
            match next {
                Ok(item) => return item,
                Err(Some(deadline)) => drop(timeout_at(deadline, self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn push(&mut self, key: Key, lane: Lane, now: Instant) {
        if !self.open && lane != Lane::Placeholder {
            return;
        }
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.queued.is_none_or(|(queued, _)| lane < queued) {
            entry.queued = Some((lane, now));
            if !entry.running {
                self.lanes[lane as usize].push_back(key);
            }
        }
    }

    fn done(&mut self, item: &WorkItem, wake_in: Option<Duration>, now: Instant) {
        let key = &item.key;
        self.running[item.lane as usize] -= 1;
        if item.lane == Lane::Placeholder {
            self.is_burst = self
                .last_placeholder
                .replace(now)
                .is_some_and(|last| now < last + LULL);
        }
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        entry.running = false;
        if let Some(timer) = std::mem::replace(
            &mut entry.timer,
            wake_in.and_then(|delay| now.checked_add(delay)),
        ) {
            self.timers.remove(&(timer, key.clone()));
        }
        self.timers
            .extend(entry.timer.map(|timer| (timer, key.clone())));
        if let Some((lane, _)) = entry.queued {
            self.lanes[lane as usize].push_back(key.clone());
        }
        self.tidy(key);
    }

    /// The next item, or else when to look again.
    fn pop(&mut self, now: Instant) -> Result<WorkItem, Option<Instant>> {
        while self.timers.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            self.entries.entry(key.clone()).or_default().timer = None;
            self.push(key.clone(), Lane::Urgent, now);
            self.tidy(&key);
        }
        let mut look_again = self.timers.first().map(|(due, _)| *due);
        for lane in Lane::ALL {
            let Some(queued_at) = self
                .head(lane)
                .filter(|_| self.running[lane as usize] < lane.workers())
            else {
                continue;
            };
            match self.turn(lane, queued_at, now) {
                Some(turn) if turn > now => {
                    look_again = Some(look_again.map_or(turn, |other| other.min(turn)))
                }
                Some(_) => return self.start(lane, queued_at).ok_or(look_again),
                None => {}
            }
        }
        Err(look_again)
    }

    /// When the lane's first item was queued. Drops outdated keys from the front.
    fn head(&mut self, lane: Lane) -> Option<Instant> {
        loop {
            match self.entries.get(self.lanes[lane as usize].front()?) {
                Some(Entry {
                    queued: Some((queued, at)),
                    running: false,
                    ..
                }) if *queued == lane => return Some(*at),
                _ => self.lanes[lane as usize].pop_front(),
            };
        }
    }

    /// When the lane's first item may start. `None` if it must wait for a running pass.
    fn turn(&self, lane: Lane, queued_at: Instant, now: Instant) -> Option<Instant> {
        if lane != Lane::Routine {
            return Some(now);
        }
        let running = self.running[lane as usize] as u32;
        let after_lull = |last| last + LULL * (running + 1);
        let lull = (self.running[Lane::Placeholder as usize] == 0).then(|| {
            self.last_placeholder
                .filter(|_| self.is_burst)
                .map_or(now, after_lull)
        });
        let overdue = (running == 0).then(|| queued_at + MAX_ROUTINE_WAIT);
        let stalled = self
            .last_placeholder
            .map_or(queued_at, |last| last.max(queued_at))
            + STALL;
        [lull, overdue, Some(stalled)].into_iter().flatten().min()
    }

    fn start(&mut self, lane: Lane, queued_at: Instant) -> Option<WorkItem> {
        let key = self.lanes[lane as usize].pop_front()?;
        let entry = self.entries.get_mut(&key)?;
        (entry.queued, entry.running) = (None, true);
        self.running[lane as usize] += 1;
        Some(WorkItem {
            key,
            lane,
            queued_at,
        })
    }

    fn tidy(&mut self, key: &Key) {
        if self.entries.get(key) == Some(&Entry::default()) {
            self.entries.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open() -> (State, Instant) {
        (
            State {
                open: true,
                ..State::default()
            },
            Instant::now(),
        )
    }

    fn key(name: &str) -> Key {
        Key::new("ns", name)
    }

    #[test]
    fn wakes_during_a_pass_give_one_more_pass_after_it() {
        let (mut queue, now) = open();
        queue.push(key("a"), Lane::Routine, now);
        let first = queue.pop(now).unwrap();
        queue.push(key("a"), Lane::Routine, now);
        queue.push(key("a"), Lane::Urgent, now);
        assert!(queue.pop(now).is_err());
        queue.done(&first, None, now);
        let second = queue.pop(now).unwrap();
        assert_eq!(second.lane, Lane::Urgent);
        queue.done(&second, None, now);
        assert_eq!(queue.pop(now).err(), Some(None));
        assert!(queue.entries.is_empty());
    }

    #[test]
    fn a_burst_of_placeholders_passes_a_backlog_which_then_waits_for_a_lull() {
        let (mut queue, now) = open();
        (0..100).for_each(|index| queue.push(key(&index.to_string()), Lane::Routine, now));
        let running: Vec<_> = std::iter::from_fn(|| queue.pop(now).ok()).collect();
        for name in ["98", "99"] {
            queue.push(key(name), Lane::Placeholder, now);
            let placeholder = queue.pop(now).unwrap();
            assert_eq!(placeholder.key, key(name));
            queue.done(&placeholder, None, now);
        }
        running.iter().for_each(|pass| queue.done(pass, None, now));
        for lull in [LULL, LULL * 2, LULL * 3] {
            assert_eq!(queue.pop(now).err(), Some(Some(now + lull)));
            assert_eq!(queue.pop(now + lull).unwrap().lane, Lane::Routine);
        }
    }

    #[test]
    fn a_lone_placeholder_holds_nothing_back() {
        let (mut queue, start) = open();
        for now in [start, start + LULL] {
            queue.push(key("a"), Lane::Placeholder, now);
            let placeholder = queue.pop(now).unwrap();
            queue.push(key("a"), Lane::Routine, now);
            queue.done(&placeholder, None, now);
            let rest = queue.pop(now).unwrap();
            queue.done(&rest, None, now);
        }
    }

    #[test]
    fn a_stream_of_placeholders_does_not_starve_the_rest() {
        let (mut queue, start) = open();
        queue.push(key("a"), Lane::Routine, start);
        let mut now = start;
        queue.last_placeholder = Some(start);
        while now < start + MAX_ROUTINE_WAIT {
            queue.push(key("new"), Lane::Placeholder, now);
            let placeholder = queue.pop(now).unwrap();
            queue.done(&placeholder, None, now);
            assert!(queue.pop(now).is_err());
            now += LULL / 2;
        }
        assert_eq!(queue.pop(now).unwrap().key, key("a"));
    }

    #[test]
    fn a_placeholder_that_hangs_does_not_starve_the_rest() {
        let (mut queue, now) = open();
        queue.push(key("slow"), Lane::Placeholder, now);
        queue.push(key("a"), Lane::Routine, now);
        queue.pop(now).unwrap();
        assert_eq!(queue.pop(now).err(), Some(Some(now + STALL)));
        assert_eq!(queue.pop(now + STALL).unwrap().key, key("a"));
    }

    #[test]
    fn each_pass_replaces_the_timer() {
        let (mut queue, now) = open();
        for seconds in [5, 9] {
            queue.push(key("a"), Lane::Urgent, now);
            let item = queue.pop(now).unwrap();
            queue.done(&item, Some(Duration::from_secs(seconds)), now);
        }
        let due = now + Duration::from_secs(9);
        assert_eq!(queue.pop(now).err(), Some(Some(due)));
        assert_eq!(queue.pop(due).unwrap().key, key("a"));
    }
}
