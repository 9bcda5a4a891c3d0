//! Durations as Go writes them: `90s`, `1h30m`, `1.5h`.

use std::time::Duration;

pub const MAX_LENGTH: usize = 64;
/// Ten years, which any clock can be moved by without overflow.
pub const MAX_HOURS: u64 = 87_600;

const SECOND: u128 = 1_000_000_000;
/// Further digits are worth less than a nanosecond.
const FRACTION_DIGITS: usize = 18;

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
    if text.starts_with('-') {
        return Err(DurationError::Negative);
    }
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        nanos = nanos.saturating_add(term(number, unit)?);
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    u64::try_from(nanos)
        .map(Duration::from_nanos)
        .ok()
        .filter(|duration| *duration <= Duration::from_hours(MAX_HOURS))
        .ok_or(DurationError::TooLong)
}

/// The nanoseconds in one number and its unit.
fn term(number: &str, unit: &str) -> Result<u128, DurationError> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return Err(DurationError::Malformed);
    }
    let unit = match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        _ => return Err(DurationError::Unit),
    };
    let value = |digits: &str| {
        digits.bytes().fold(0u128, |sum, digit| {
            sum.saturating_mul(10)
                .saturating_add(u128::from(digit - b'0'))
        })
    };
    let fraction = &fraction[..fraction.len().min(FRACTION_DIGITS)];
    let part = value(fraction) * unit / 10u128.pow(fraction.len() as u32);
    Ok(value(whole).saturating_mul(unit).saturating_add(part))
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
            ("1,5h", Unit),
            ("-1s", Negative),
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
