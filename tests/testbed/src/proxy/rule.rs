//! What to do to which requests: `Match::writes().fail(500).share(0.3)`.

use super::{Match, Request};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Fail(u16),
    PutOff { status: u16, seconds: u32 },
    Hang,
    LoseReply,
    Hold,
    Delay { least_ms: u64, most_ms: u64 },
}

pub struct Rule {
    pub(super) pattern: Match,
    pub(super) fault: Fault,
    pub(super) hits: usize,
    share: f64,
    skip: usize,
    limit: usize,
    random: fastrand::Rng,
}

impl Match {
    /// Answers with this status, such as 403, 409, 429 or 500, without asking the server.
    pub fn fail(self, status: u16) -> Rule {
        self.rule(Fault::Fail(status))
    }

    /// Answers as flow control does: with `Retry-After`, and plain text for a body.
    pub fn put_off(self, status: u16, seconds: u32) -> Rule {
        self.rule(Fault::PutOff { status, seconds })
    }

    /// Neither forwards nor answers, even after the rule is lifted.
    pub fn hang(self) -> Rule {
        self.rule(Fault::Hang)
    }

    /// Lets the server apply the request, then closes the connection without a reply.
    pub fn lose_reply(self) -> Rule {
        self.rule(Fault::LoseReply)
    }

    /// Keeps requests waiting, and the events of watches already open, until the rule is lifted.
    pub fn hold(self) -> Rule {
        self.rule(Fault::Hold)
    }

    /// Forwards each request after a random time in this range, as a distant server would get it.
    pub fn delay(self, least_ms: u64, most_ms: u64) -> Rule {
        self.rule(Fault::Delay { least_ms, most_ms })
    }

    fn rule(self, fault: Fault) -> Rule {
        Rule {
            pattern: self,
            fault,
            hits: 0,
            share: 1.0,
            skip: 0,
            limit: usize::MAX,
            random: fastrand::Rng::with_seed(0),
        }
    }
}

impl Rule {
    /// Hits only this share, from 0 to 1, of the matching requests.
    pub fn share(self, share: f64) -> Self {
        Self { share, ..self }
    }

    /// Spares the first `skip` matching requests.
    pub fn after(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    /// Hits at most `limit` requests.
    pub fn times(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    pub(super) fn strikes(&mut self, request: &Request) -> bool {
        if self.hits == self.limit || !self.pattern.matches(request) {
            return false;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        let strikes = self.random.f64() < self.share;
        self.hits += usize::from(strikes);
        strikes
    }
}
