//! Durations as Go writes them: `90s`, `1h30m`, `1.5h`.

use std::time::Duration;

use kube::core::duration::ParseError;

pub const MAX_LENGTH: usize = 64;
/// Ten years, which can be added to any clock without overflow.
pub const MAX_HOURS: u64 = 87_600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("expected a duration such as 90s, 1h30m or 1.5h")]
    Malformed,
    #[error("each number needs one of the units h, m, s, ms, us or ns (a day is 24h)")]
    Unit,
    #[error("a duration cannot be negative")]
    Negative,
    #[error("a duration is at most {MAX_HOURS}h, written in at most {MAX_LENGTH} characters")]
    TooLong,
}

pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let text = text.trim();
    if text.len() > MAX_LENGTH {
        return Err(DurationError::TooLong);
    }
    if text.contains('-') {
        return Err(DurationError::Negative);
    }
    match text.parse::<kube::core::Duration>() {
        Ok(given) if given > Duration::from_hours(MAX_HOURS) => Err(DurationError::TooLong),
        // The library reads an empty text as zero.
        Ok(given) if text.contains(char::is_numeric) => Ok(given.into()),
        Err(ParseError::Overflow) => Err(DurationError::TooLong),
        Err(ParseError::NoUnit | ParseError::InvalidUnit) => Err(DurationError::Unit),
        _ => Err(DurationError::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{DurationError::*, *};

    #[test]
    fn reads_what_go_writes() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            ("1.5h30m", 7_200_000),
            ("720h0m0s", 2_592_000_000),
            (".5s", 500),
            ("500ms", 500),
            ("2000µs", 2),
            (" +1m\r\n", 60_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for (text, error) in [
            ("", Malformed),
            ("h", Malformed),
            ("1.2.3s", Malformed),
            ("30", Unit),
            ("1h30", Unit),
            ("30d", Unit),
            ("1,5h", Malformed),
            ("-1s", Negative),
            ("+-1s", Negative),
            ("87600h1ns", TooLong),
            ("99999999999999999999999999999999999999999999h", TooLong),
            (&"1s".repeat(33), TooLong),
        ] {
            assert_eq!(parse(text), Err(error), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::input::seeded())]

        #[test]
        fn terms_add_up(h in 0..80_000u64, m in 0..1000u64, s in 0..1000u64, ms in 0..1000u64) {
            let expected = Duration::from_millis(((h * 60 + m) * 60 + s) * 1000 + ms);
            prop_assert_eq!(parse(&format!("{h}h{m}m{s}.{ms:03}s")), Ok(expected));
        }

        #[test]
        fn any_text_is_refused_or_within_the_limit(text in "([0-9.]{0,30}(h|m|s|µs|.)){1,3}") {
            if let Ok(duration) = parse(&text) {
                prop_assert!(duration <= Duration::from_hours(MAX_HOURS));
            }
        }
    }
}
