//! Turns the errors of kube's watcher into berth's own, and says whether a watch can resume.
//!
//! kube's errors can quote the answer, which may hold Secrets. None of them is ever shown.

use std::{iter, time::Duration};

use kube::{core::ApiResource, runtime::watcher};

use super::Source;
use crate::kubernetes::{
    Error, ErrorKind,
    error::{Cause, Refusal},
};

pub enum Failure {
    List(Error),
    /// The watch can resume from its last event, and will miss nothing.
    WatchInterrupted(Error),
    /// Only a new list can tell what the watch has missed.
    WatchLost(Error),
}

impl Failure {
    /// `longest_pause` caps the pause that an error inside the watch may ask for.
    pub fn of(
        error: watcher::Error,
        source: &Source,
        resource: &ApiResource,
        longest_pause: Duration,
    ) -> Self {
        let unreadable = |verb| source.action(verb, resource).failed(Cause::Unreadable);
        match error {
            watcher::Error::InitialListFailed(error) => {
                Self::List(own_error(&error).unwrap_or_else(|| unreadable("list")))
            }
            watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => {
                match own_error(&error) {
                    Some(error) if can_resume_after(&error) => Self::WatchInterrupted(error),
                    Some(error) => Self::WatchLost(error),
                    // kube would skip the event that it cannot read, and that may be a deletion.
                    None => Self::WatchLost(unreadable("watch")),
                }
            }
            watcher::Error::WatchError(status) => {
                let seconds = status
                    .details
                    .as_ref()
                    .map_or(0, |details| details.retry_after_seconds);
                let pause = Duration::from_secs(seconds.into()).min(longest_pause);
                Self::WatchLost(
                    source
                        .action("watch", resource)
                        .refused(&status, Some(pause)),
                )
            }
            watcher::Error::NoResourceVersion => Self::WatchLost(unreadable("watch")),
        }
    }
}

/// The error that `Connection` returned, which kube has wrapped in its own.
fn own_error(error: &kube::Error) -> Option<Error> {
    let outermost: &dyn std::error::Error = error;
    iter::successors(Some(outermost), |error| error.source())
        .find_map(|error| error.downcast_ref())
        .cloned()
}

fn can_resume_after(error: &Error) -> bool {
    error.refusal() != Some(Refusal::Expired)
        && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::BadRequest)
}
