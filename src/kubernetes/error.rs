//! Why a request failed, in words that are safe to log and to put in a status.

use std::{fmt, io, iter, sync::Arc, time::Duration};

use http::StatusCode;
use kube::core::{Status, response::reason};
use tokio::time::Instant;

use super::{config::fault, denial::Denial};

const MAX_MESSAGE_CHARS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Conflict,
    NotFound,
    NamespaceTerminating,
    BadRequest,
    NotLeader,
    Other,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {}: {}", .0.action, .0.cause)]
pub struct Error(Arc<Failure>);

#[derive(Debug)]
struct Failure {
    action: String,
    cause: Cause,
    /// From the answer's `Retry-After`.
    not_before: Option<Instant>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("this process is not the leader")]
    NotLeader,
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    #[error("{0}")]
    Transport(String),
    /// Omits the parser's message, which can quote the data.
    #[error("the API server's answer is cut short or cannot be read")]
    Unreadable,
    #[error("the API server may have lost the history that the watch went on from")]
    HistoryLost,
    #[error("{text}")]
    Refused { refusal: Refusal, text: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    NoSuchObject,
    NamespaceTerminating,
    /// The server cannot resume from the requested resourceVersion.
    Expired,
    /// An admission webhook picks its own code, so a 404 or 409 says nothing about the object.
    Webhook,
    Code(u16),
}

#[derive(Clone, Copy)]
pub(super) struct Action<'a> {
    pub verb: &'static str,
    pub resource: &'a str,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        if matches!(self.0.cause, Cause::NotLeader) {
            return ErrorKind::NotLeader;
        }
        match self.refusal() {
            Some(Refusal::Code(409)) => ErrorKind::Conflict,
            Some(Refusal::Code(404) | Refusal::NoSuchObject) => ErrorKind::NotFound,
            Some(Refusal::Code(400)) => ErrorKind::BadRequest,
            Some(Refusal::NamespaceTerminating) => ErrorKind::NamespaceTerminating,
            _ => ErrorKind::Other,
        }
    }

    pub fn is_denied(&self) -> bool {
        matches!(self.refusal(), Some(Refusal::Code(401 | 403)))
    }

    pub(super) fn refusal(&self) -> Option<Refusal> {
        match self.0.cause {
            Cause::Refused { refusal, .. } => Some(refusal),
            Cause::HistoryLost => Some(Refusal::Expired),
            _ => None,
        }
    }

    /// What is left of the pause that the server asked for.
    pub(super) fn pause(&self) -> Duration {
        let left = |until: Instant| until.saturating_duration_since(Instant::now());
        self.0.not_before.map(left).unwrap_or_default()
    }

    pub(super) fn asks_for_pause(&self) -> bool {
        self.0.not_before.is_some()
    }

    /// Whether the API server or etcd is unavailable.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self.0.cause, Cause::Transport(_) | Cause::Timeout(_))
            || matches!(self.refusal(), Some(Refusal::Code(500..)))
    }

    /// Whether the API server did not answer in time. A write may have landed all the same.
    pub fn is_timeout(&self) -> bool {
        matches!(self.0.cause, Cause::Timeout(_))
    }
}

impl Action<'_> {
    pub fn failed(&self, cause: Cause) -> Error {
        self.error(cause, None)
    }

    fn error(&self, cause: Cause, pause: Option<Duration>) -> Error {
        Error(Arc::new(Failure {
            action: self.to_string(),
            cause,
            not_before: pause.map(|pause| Instant::now() + pause),
        }))
    }

    /// The error for an answer that is not a success. `pause` is what `Retry-After` asked for.
    pub fn refused(&self, status: &Status, pause: Option<Duration>) -> Error {
        let denial = Denial::of(status);
        let refusal = self.classify(status, denial.as_ref());
        let mut text = code_and_reason(status);
        if let Some(explanation) = self.explain(status, refusal, denial.as_ref()) {
            text += ": ";
            text += &explanation;
        }
        if refusal == Refusal::Code(403) && denial.is_none() {
            text += " (check RBAC, quotas and admission policies)";
        }
        self.error(Cause::Refused { refusal, text }, pause)
    }

    fn classify(&self, status: &Status, denial: Option<&Denial>) -> Refusal {
        if matches!(denial, Some(Denial::Webhook(_))) {
            return Refusal::Webhook;
        }
        match status.code {
            404 if is_about(status, self.resource, self.name) => Refusal::NoSuchObject,
            403 if has_cause(status, "NamespaceTerminating") => Refusal::NamespaceTerminating,
            code if code == 410 || has_cause(status, "ResourceVersionTooLarge") => Refusal::Expired,
            code => Refusal::Code(code),
        }
    }

    fn explain(
        &self,
        status: &Status,
        refusal: Refusal,
        denial: Option<&Denial>,
    ) -> Option<String> {
        if refusal == Refusal::NamespaceTerminating {
            return Some("the namespace is being deleted".to_owned());
        }
        if status.code == 404 && is_about(status, "namespaces", self.namespace) {
            return Some("the namespace does not exist".to_owned());
        }
        if self.is_confidential() || status.message.is_empty() {
            return denial.map(Denial::to_string);
        }
        let mut message: String = status.message.chars().take(MAX_MESSAGE_CHARS).collect();
        if matches!(denial, Some(Denial::Rbac { .. })) {
            message += " (check RBAC)";
        }
        Some(message)
    }

    /// The server's messages can quote the object, and these objects hold tokens.
    fn is_confidential(&self) -> bool {
        matches!(self.resource, "secrets" | "configmaps")
    }
}

impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        match (self.namespace, self.name) {
            (Some(namespace), Some(name)) => write!(f, " {namespace}/{name}"),
            (Some(namespace), None) => write!(f, " in {namespace}"),
            (None, Some(name)) => write!(f, " {name}"),
            (None, None) => Ok(()),
        }
    }
}

/// Whether the status names this very object.
fn is_about(status: &Status, resource: &str, name: Option<&str>) -> bool {
    status
        .details
        .as_ref()
        .is_some_and(|details| details.kind == resource && Some(&*details.name) == name)
}

fn has_cause(status: &Status, reason: &str) -> bool {
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .any(|cause| cause.reason == reason)
}

/// For example `403 Forbidden`.
fn code_and_reason(status: &Status) -> String {
    let code = status.code;
    // An admission webhook may put anything in the reason, so only known reasons are repeated.
    if !status.reason.is_empty() && reason::is_known(&status.reason) {
        return format!("{code} {}", status.reason);
    }
    let standard_reason = StatusCode::from_u16(code)
        .ok()
        .and_then(|code| code.canonical_reason());
    match standard_reason {
        Some(reason) => format!("{code} {reason}"),
        None => code.to_string(),
    }
}

/// Describes the root cause, since the outer errors add nothing useful.
pub(super) fn describe(error: &kube::Error) -> String {
    let chain = iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    });
    if let Some(auth_error) = chain.clone().find_map(|error| error.downcast_ref()) {
        return fault::of_credentials(auth_error);
    }
    let root = chain.last().unwrap_or(error);
    fault::of_setup(error)
        .or_else(|| tls_error(root).and_then(fault::of_handshake))
        .unwrap_or_else(|| root.to_string())
}

/// An `io::Error` does not give the error that it wraps as its source, so this unwraps it.
fn tls_error<'a>(mut error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    while let Some(wrapped) = error.downcast_ref().and_then(io::Error::get_ref) {
        error = wrapped;
    }
    error.downcast_ref()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn refused(resource: &str, status: Value) -> Error {
        let action = Action {
            verb: "create",
            resource,
            namespace: Some("org"),
            name: Some("a"),
        };
        action.refused(&serde_json::from_value(status).unwrap(), None)
    }

    #[test]
    fn the_servers_words_are_kept_only_for_objects_without_tokens() {
        let status = json!({"code": 422, "reason": "Invalid", "message": "bad value hunter2"});
        assert_eq!(
            refused("clusters", status.clone()).to_string(),
            "cannot create clusters org/a: 422 Invalid: bad value hunter2"
        );
        for status in [status, json!({"code": 403, "reason": "hunter2"})] {
            for resource in ["secrets", "configmaps"] {
                let error = refused(resource, status.clone());
                assert!(!format!("{error} {error:?}").contains("hunter2"));
            }
        }
    }

    #[test]
    fn a_missing_object_is_told_from_a_missing_kind_or_namespace() {
        let missing = |details| refused("secrets", json!({"code": 404, "details": details}));
        let object = missing(json!({"kind": "secrets", "name": "a"}));
        assert_eq!(object.refusal(), Some(Refusal::NoSuchObject));
        assert_eq!(missing(json!({})).refusal(), Some(Refusal::Code(404)));
        let namespace = missing(json!({"kind": "namespaces", "name": "org"}));
        assert!(
            namespace
                .to_string()
                .ends_with("the namespace does not exist")
        );
    }

    #[test]
    fn a_webhooks_code_is_not_taken_for_news_of_the_object() {
        let message = r#"admission webhook "w.example.com" denied the request: no"#;
        for code in [400, 404, 409, 410] {
            let error = refused("secrets", json!({"code": code, "message": message}));
            assert_eq!(error.kind(), ErrorKind::Other, "{error}");
        }
    }

    #[test]
    fn causes_in_the_details_are_recognised() {
        let caused = |code: u16, reason: &str| {
            refused(
                "secrets",
                json!({"code": code, "details": {"causes": [{"reason": reason}]}}),
            )
        };
        assert_eq!(
            caused(403, "NamespaceTerminating").kind(),
            ErrorKind::NamespaceTerminating
        );
        assert_eq!(
            caused(504, "ResourceVersionTooLarge").refusal(),
            Some(Refusal::Expired)
        );
        assert!(caused(403, "").to_string().contains("RBAC"));
    }
}
