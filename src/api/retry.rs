//! How long to wait before the next try.

use std::time::Duration;

/// The pace of joins. Teleport allows 120.
pub const JOINS_PER_MINUTE: u64 = 100;
/// The default of `--max-grant-joins`.
pub const GRANT_JOINS_PER_MINUTE: usize = 30;

const FIRST_LOOK: Duration = Duration::from_secs(1);
const SLOWEST_LOOK: Duration = Duration::from_secs(30);
const FIRST_POLL: Duration = Duration::from_millis(25);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// The delay before the next poll for something that no watch reports, after `looks` polls.
pub fn look_again(looks: u32) -> Duration {
    doubled(FIRST_LOOK, looks.saturating_sub(1)).min(SLOWEST_LOOK)
}

/// The same for a command, whose user is waiting.
pub fn poll_again(looks: u32) -> Duration {
    doubled(FIRST_POLL, looks.saturating_sub(1)).min(SLOWEST_POLL)
}

/// The pause after `failures` failures in a row. `jitter`, from 0 to 1, picks a point in the upper
/// half of the range, so that retries stay spread out at `max` too.
pub fn backoff(failures: u32, max: Duration, jitter: f64) -> Duration {
    let half = doubled(FIRST_RETRY, failures.max(1)).min(max) / 2;
    half + half.mul_f64(jitter.clamp(0.0, 1.0))
}

fn doubled(duration: Duration, times: u32) -> Duration {
    duration.saturating_mul(2u32.saturating_pow(times))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looks_slow_down_from_one_second_to_thirty() {
        let pauses = [0, 1, 2, 3, 5, 6, u32::MAX].map(|looks| look_again(looks).as_secs());
        assert_eq!(pauses, [1, 1, 2, 4, 16, 30, 30]);
    }

    #[test]
    fn backoff_doubles_and_keeps_its_jitter_at_the_limit() {
        let range = |failures| {
            [0.0, 1.0].map(|jitter| backoff(failures, Duration::from_secs(5), jitter).as_millis())
        };
        assert_eq!(range(1), [100, 200]);
        assert_eq!(range(3), [400, 800]);
        assert_eq!(range(u32::MAX), [2500, 5000]);
    }
}
