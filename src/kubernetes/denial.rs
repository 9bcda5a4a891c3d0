//! What denied a request, described without the server's message, which may quote the object.
//!
//! Each pattern is matched from the start of the message, where only the server itself writes.

use std::fmt;

use kube::core::Status;

const MAX_NAME_CHARS: usize = 253;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Denial<'a> {
    Rbac { user: &'a str },
    QuotaExceeded(&'a str),
    QuotaUncounted(&'a str),
    Webhook(&'a str),
    WebhookFailed(&'a str),
    Policy { kind: &'static str, name: &'a str },
    Immutable,
    TooLarge,
    Field(&'a str),
}

impl<'a> Denial<'a> {
    pub fn of(status: &'a Status) -> Option<Self> {
        let message = &*status.message;
        if let Some(rest) = message.strip_prefix("Internal error occurred: ") {
            return name_after(rest, "failed calling webhook ")
                .or_else(|| name_after(rest, "admission webhook "))
                .map(Self::WebhookFailed);
        }
        if let Some(name) = name_after(message, "admission webhook ") {
            return Some(Self::Webhook(name));
        }
        let (subject, rest) = message.split_once(": ")?;
        match subject.rsplit_once(" is ")?.1 {
            "forbidden" => Self::forbidding(rest),
            "invalid" => Self::invalidating(status),
            _ => None,
        }
    }

    fn forbidding(text: &'a str) -> Option<Self> {
        let policy = |kind, start| name_after(text, start).map(|name| Self::Policy { kind, name });
        name_after(text, "User ")
            .map(|user| Self::Rbac { user })
            .or_else(|| name_after(text, "exceeded quota: ").map(Self::QuotaExceeded))
            .or_else(|| name_after(text, "status unknown for quota: ").map(Self::QuotaUncounted))
            .or_else(|| policy("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicy "))
            .or_else(|| policy("MutatingAdmissionPolicy", "policy "))
    }

    fn invalidating(status: &'a Status) -> Option<Self> {
        let cause = status.details.as_ref()?.causes.first()?;
        // The part in brackets is dropped, since it may be a data key or a label.
        let field = cause.field.split('[').next()?;
        let is_path = |c: char| c.is_ascii_alphabetic() || c == '.';
        if cause.message.contains("field is immutable") {
            Some(Self::Immutable)
        } else if cause.reason == "FieldValueTooLong" {
            Some(Self::TooLarge)
        } else if !field.is_empty() && field.chars().all(is_path) {
            Some(Self::Field(field))
        } else {
            None
        }
    }
}

/// The name that follows `start`, in quotes or up to a comma.
fn name_after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    let rest = text.strip_prefix(start)?;
    let unquoted = rest.strip_prefix(['"', '\'']).unwrap_or(rest);
    let (name, _) = unquoted.split_once(['"', '\'', ','])?;
    (1..=MAX_NAME_CHARS).contains(&name.len()).then_some(name)
}

impl fmt::Display for Denial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WITHHELD: &str = "its message is left out, since it may quote the object";
        match self {
            Self::Rbac { user } => write!(f, "RBAC does not give that right to {user}"),
            Self::QuotaExceeded(name) => write!(f, "it would exceed the ResourceQuota {name}"),
            Self::QuotaUncounted(name) => {
                write!(f, "the use of the ResourceQuota {name} is not counted yet")
            }
            Self::Webhook(name) => write!(f, "the admission webhook {name} denied it; {WITHHELD}"),
            Self::WebhookFailed(name) => {
                write!(f, "the admission webhook {name} is down, or answers badly")
            }
            Self::Policy { kind, name } => write!(f, "the {kind} {name} denied it; {WITHHELD}"),
            Self::Immutable => f.write_str("the object is immutable"),
            Self::TooLarge => f.write_str("the object is too large"),
            Self::Field(path) => write!(f, "its field {path} is not valid"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{Denial::*, *};

    #[test]
    fn free_text_cannot_pass_for_a_name() {
        let policy = Policy {
            kind: "ValidatingAdmissionPolicy",
            name: "p",
        };
        for (message, denial) in [
            (
                "admission webhook \"w.example.com\" denied the request: \
                 x is forbidden: exceeded quota: hunter2, x",
                Some(Webhook("w.example.com")),
            ),
            (
                "secrets \"a\" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' \
                 denied request: User \"hunter2\"",
                Some(policy),
            ),
            (
                r#"secrets "a" is forbidden: status unknown for quota: q, resources: secrets"#,
                Some(QuotaUncounted("q")),
            ),
            (r#"secrets "a" is forbidden: no User "hunter2""#, None),
            (r#"Internal error occurred: "hunter2""#, None),
        ] {
            let status = from_value(json!({"message": message})).unwrap();
            assert_eq!(Denial::of(&status), denial, "{message}");
        }
    }

    #[test]
    fn an_invalid_field_is_named_without_its_key_or_value() {
        let cause = json!({"field": "data[hunter2]", "message": "Invalid value: \"hunter2\""});
        let status =
            json!({"message": "Secret \"a\" is invalid: x", "details": {"causes": [cause]}});
        let status = from_value(status).unwrap();
        assert_eq!(Denial::of(&status), Some(Field("data")));
    }
}
