//! Whether this process may write, right now.

use std::future::pending;

use chrono::{DateTime, Utc};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// One unbroken period as leader.
#[derive(Clone, Copy)]
pub(super) struct Term {
    began: Instant,
    ends: Instant,
    etcd_restored_at: Option<DateTime<Utc>>,
}

#[derive(Clone)]
pub struct Leadership(Option<watch::Receiver<Option<Term>>>);

/// The elector's side of a [`Leadership`].
pub(super) struct LeadershipSender(watch::Sender<Option<Term>>);

impl Leadership {
    /// For a process that runs without leader election.
    pub fn always() -> Self {
        Self(None)
    }

    /// For a process that must not write.
    pub fn never() -> Self {
        LeadershipSender::new().leadership()
    }

    /// Checks the clock, so it is right even just after the process was frozen.
    pub fn is_leader(&self) -> bool {
        self.0
            .as_ref()
            .is_none_or(|term| current(*term.borrow()).is_some())
    }

    /// When the Lease last showed that etcd may have been restored.
    pub fn etcd_restored_at(&self) -> Option<DateTime<Utc>> {
        self.0.as_ref()?.borrow().as_ref()?.etcd_restored_at
    }

    /// Waits until this process leads, or until it does not. `until(false)` also returns if the
    /// term has ended and a new one has begun since.
    pub async fn until(&self, leading: bool) {
        if leading {
            self.until_leading().await;
        } else {
            self.until_term_ends().await;
        }
    }

    async fn until_leading(&self) {
        let Some(mut terms) = self.0.clone() else {
            return;
        };
        let is_elector_gone = terms
            .wait_for(|term| current(*term).is_some())
            .await
            .is_err();
        if is_elector_gone {
            pending().await
        }
    }

    async fn until_term_ends(&self) {
        let Some(mut terms) = self.0.clone() else {
            return pending().await;
        };
        let began = terms.borrow().map(|term| term.began);
        loop {
            let term = current(*terms.borrow_and_update());
            let Some(term) = term.filter(|term| Some(term.began) == began) else {
                return;
            };
            tokio::select! {
                () = sleep_until(term.ends) => {}
                Ok(()) = terms.changed() => {}
            }
        }
    }
}

impl LeadershipSender {
    pub fn new() -> Self {
        Self(watch::Sender::new(None))
    }

    pub fn leadership(&self) -> Leadership {
        Leadership(Some(self.0.subscribe()))
    }

    pub fn extend(&self, ends: Instant, etcd_restored_at: Option<DateTime<Utc>>) {
        self.0.send_modify(|term| {
            let began = current(*term).map_or_else(Instant::now, |term| term.began);
            *term = Some(Term {
                began,
                ends,
                etcd_restored_at,
            });
        });
    }

    pub fn end(&self) {
        self.0.send_replace(None);
    }
}

fn current(term: Option<Term>) -> Option<Term> {
    term.filter(|term| Instant::now() < term.ends)
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;

    const TERM: Duration = Duration::from_secs(8);

    #[tokio::test(start_paused = true)]
    async fn leadership_lapses_by_the_clock_alone() {
        let leadership_sender = LeadershipSender::new();
        let leadership = leadership_sender.leadership();
        assert!(!leadership.is_leader());
        leadership_sender.extend(Instant::now() + TERM, None);
        assert!(leadership.is_leader());
        advance(TERM).await;
        assert!(!leadership.is_leader());
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_continues_the_term_but_a_gap_ends_it() {
        let leadership_sender = LeadershipSender::new();
        let leadership = leadership_sender.leadership();
        leadership_sender.extend(Instant::now() + TERM, None);
        let mut lost = pin!(leadership.until(false));
        for _ in 0..3 {
            assert!(lost.as_mut().now_or_never().is_none());
            advance(TERM / 2).await;
            leadership_sender.extend(Instant::now() + TERM, None);
        }
        advance(TERM).await;
        leadership_sender.extend(Instant::now() + TERM, None);
        assert!(lost.now_or_never().is_some());
    }
}
