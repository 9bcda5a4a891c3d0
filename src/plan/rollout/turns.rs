//! Which agents may have a fleet-wide change next.

use std::str::FromStr;

use crate::api::RolloutState;

/// `--agent-rollout`: the most agents that may be in the middle of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Count(usize),
    Percent(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Current,
    /// The agent works, and waits for its turn.
    Next,
    /// The agent does not work. It gets the change once that has worked for all the others.
    Last,
    /// It is not known yet whether the agent works, so it neither takes a turn nor holds one up.
    Unready,
    Updating,
    Stuck,
}

impl Limit {
    fn of(self, fleet: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (fleet * percent / 100).max(1),
        }
    }
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        match (text.strip_suffix('%').map(str::parse), text.parse()) {
            (Some(Ok(percent @ 1..=100)), _) => Ok(Self::Percent(percent)),
            (None, Ok(count @ 1..)) => Ok(Self::Count(count)),
            _ => Err("expected a count of at least 1, or a share from 1% to 100%"),
        }
    }
}

impl Standing {
    pub fn wants_turn(self) -> bool {
        matches!(self, Self::Next | Self::Last)
    }

    pub fn state(self) -> Option<RolloutState> {
        match self {
            Self::Current => None,
            Self::Next | Self::Last | Self::Unready => Some(RolloutState::Waiting),
            Self::Updating => Some(RolloutState::Updating),
            Self::Stuck => Some(RolloutState::Stuck),
        }
    }
}

/// `fleet` has every Cluster whose agent berth installs. One that has a turn counts as `Updating`.
pub fn next_turns<K>(limit: Limit, fleet: &[(K, Standing)]) -> Vec<&K> {
    let busy = count(fleet, Standing::Updating) + count(fleet, Standing::Stuck);
    let due = if busy == 0 && count(fleet, Standing::Next) == 0 {
        Standing::Last
    } else {
        Standing::Next
    };
    let free = limit.of(fleet.len()).saturating_sub(busy);
    let waiting = fleet.iter().filter(|(_, standing)| *standing == due);
    waiting.map(|(key, _)| key).take(free).collect()
}

/// Whether agents wait only because others have not come back.
pub fn is_halted<K>(limit: Limit, fleet: &[(K, Standing)]) -> bool {
    count(fleet, Standing::Next) > 0 && count(fleet, Standing::Stuck) >= limit.of(fleet.len())
}

fn count<K>(fleet: &[(K, Standing)], wanted: Standing) -> usize {
    fleet
        .iter()
        .filter(|(_, standing)| *standing == wanted)
        .count()
}

#[cfg(test)]
mod tests {
    use super::{Standing::*, *};

    fn turns(limit: &str, standings: &[Standing]) -> Vec<usize> {
        let fleet = Vec::from_iter(standings.iter().copied().enumerate());
        next_turns(limit.parse().unwrap(), &fleet)
            .into_iter()
            .copied()
            .collect()
    }

    #[test]
    fn a_share_is_rounded_down_but_is_at_least_one() {
        assert_eq!(turns("10%", &[Next; 59]).len(), 5);
        assert_eq!(turns("10%", &[Next; 3]), [0]);
        for refused in ["0", "0%", "101%", "-1", "1.5", "ten", "%"] {
            assert!(refused.parse::<Limit>().is_err(), "{refused}");
        }
    }

    #[test]
    fn an_agent_that_is_stuck_keeps_its_place() {
        assert_eq!(turns("3", &[Stuck, Updating, Next, Next]), [2]);
        assert!(is_halted(Limit::Count(1), &[((), Stuck), ((), Next)]));
        assert!(!is_halted(Limit::Count(2), &[((), Stuck), ((), Next)]));
    }

    #[test]
    fn an_agent_that_is_down_goes_last_and_holds_nothing_up() {
        assert_eq!(turns("2", &[Last, Unready, Next]), [2]);
        assert_eq!(turns("2", &[Last, Unready, Stuck]), [0; 0]);
        assert_eq!(turns("2", &[Last, Unready, Current]), [0]);
    }
}
