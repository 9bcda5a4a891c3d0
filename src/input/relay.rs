//! Sanitises other programs' messages for use in a status.

/// Leaves room in a condition's message for our own words.
const MAX_BYTES: usize = 600;
/// The rest of a longer message is ignored.
const MAX_READ_BYTES: usize = 8 * MAX_BYTES;
const REDACTED: &str = "[redacted]";

/// Returns one short line. Helm and webhooks quote values, so token-like words are redacted.
pub fn sanitise(message: &str) -> String {
    let message = &message[..message.floor_char_boundary(MAX_READ_BYTES)];
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    let mut line = String::new();
    for piece in message.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        line += if looks_secret(word) { REDACTED } else { word };
        let separator = &piece[word.len()..];
        line += &separator.replace(char::is_control, " ");
    }
    if line.len() > MAX_BYTES {
        line.truncate(line.floor_char_boundary(MAX_BYTES));
        line.push('…');
    }
    line
}

/// A token is 32 hex digits, or a UUID if giantswarm/teleport-operator made it. Either may come in
/// base64.
fn looks_secret(word: &str) -> bool {
    let is_random = |run: &str| run.len() >= 24 && run.contains(|c: char| c.is_ascii_digit());
    let is_hex = |c: char| c.is_ascii_hexdigit() || c == '-';
    word.split('-').any(is_random) || word.split(|c| !is_hex(c)).any(|run| run.len() >= 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_left_out_in_every_form_and_the_cause_stays() {
        for token in [
            "0123456789abcdef0123456789abcdef",
            "3f2b8c1e-9d4a-4b7e-8c5f-1a2b3c4d5e6f",
            "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY",
        ] {
            assert_eq!(
                sanitise(&format!(
                    "org-a/prod-teleport-kube-agent failed:\n\"auth-token\": \"{token}\"\u{1b}"
                )),
                "org-a/prod-teleport-kube-agent failed: \"auth-token\": \"[redacted]\" "
            );
        }
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(sanitise(&"é".repeat(9000)), "é".repeat(300) + "…");
    }
}
