//! Failed calls. Teleport quotes tokens in its status messages, so only the code is kept.

use std::{error::Error as _, fmt, time::Duration};

use http::StatusCode;
use tonic::{Code, Status};

use super::NetError;
use crate::credential::KubeconfigError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No answer, or one that says to try again.
    Unreachable,
    /// The bot lacks a right, or no longer exists.
    Denied,
    /// The identity was written without `allow_reissue`.
    ReissueDenied,
    /// Teleport does not accept the join token, or the JWT.
    JoinRefused,
    /// Too many joins have come from this address.
    JoinsLimited,
    /// Teleport knows no agent for the cluster, or not yet.
    AgentUnknown,
    /// Teleport answered with an error of its own, or with something unusable.
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Ping,
    CreateToken,
    GetToken,
    DeleteToken,
    ListProvisionTokens,
    GetTokens,
    ListResources,
    WatchEvents,
    GenerateUserCerts,
    Join,
    GetRole,
    GetClusterCaCert,
    UpsertLock,
    GetLocks,
    DeleteKubernetesServer,
}

impl Method {
    pub fn name(self) -> &'static str {
        self.name_and_needs().0
    }

    fn name_and_needs(self) -> (&'static str, &'static str) {
        const UNLOCKED: &str = "an identity that is neither expired nor locked";
        const LIST_TOKENS: &str = "a role with `list` and `read` on `token`";
        match self {
            Self::Ping => ("Ping", UNLOCKED),
            Self::CreateToken => ("CreateTokenV2", "a role with `create` on `token`"),
            Self::GetToken => ("GetToken", "a role with `read` on `token`"),
            Self::DeleteToken => ("DeleteToken", "a role with `delete` on `token`"),
            Self::ListProvisionTokens => ("ListProvisionTokens", LIST_TOKENS),
            Self::GetTokens => ("GetTokens", LIST_TOKENS),
            Self::ListResources => (
                "ListResources",
                "a role with `list` and `read` on `kube_server`",
            ),
            Self::WatchEvents => ("WatchEvents", "a role with `read` on `kube_server`"),
            Self::GenerateUserCerts => ("GenerateUserCerts", UNLOCKED),
            Self::Join => ("Join", UNLOCKED),
            Self::GetRole => ("GetRole", UNLOCKED),
            Self::GetClusterCaCert => ("GetClusterCACert", UNLOCKED),
            Self::GetLocks => ("GetLocks", "a role with `list` and `read` on `lock`"),
            Self::DeleteKubernetesServer => (
                "DeleteKubernetesServer",
                "a role with `delete` on `kube_server`",
            ),
            Self::UpsertLock => ("UpsertLock", "a role with `create` and `update` on `lock`"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Setup(NetError),
    Transport(NetError),
    TimedOut(Duration),
    Answered(Code),
    /// The bot's user, or one of its roles, was deleted.
    BotGone,
    MayNotReissue,
    /// The message is kept: only it tells the causes apart, and a bot's join token is no secret.
    JoinRefused {
        token: String,
        status: StatusCode,
        message: String,
    },
    TooOldToLock,
    StreamEnded,
    Unexpected(&'static str),
    Unusable(KubeconfigError),
}

impl Failure {
    pub fn code(&self) -> Code {
        match self {
            Self::Setup(_) | Self::Transport(_) | Self::StreamEnded => Code::Unavailable,
            Self::TimedOut(_) => Code::DeadlineExceeded,
            Self::Answered(code) => *code,
            Self::BotGone => Code::NotFound,
            Self::TooOldToLock => Code::InvalidArgument,
            Self::JoinRefused { status, .. } => match status.as_u16() {
                400 => Code::InvalidArgument,
                403 => Code::PermissionDenied,
                404 => Code::NotFound,
                429 => Code::ResourceExhausted,
                502..=504 => Code::Unavailable,
                _ => Code::Unknown,
            },
            Self::MayNotReissue => Code::PermissionDenied,
            Self::Unexpected(_) | Self::Unusable(_) => Code::Internal,
        }
    }

    pub fn of(self, method: Method) -> Error {
        Error {
            method: Some(method),
            failure: self,
        }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        // Only a status that was made on our side has a source.
        match status.source() {
            Some(source) => Self::Transport(NetError::caused_by("the connection failed", source)),
            // Skip the confirming ping, which would mislead if the bot was just recreated.
            None if (status.code(), status.message()) == (Code::NotFound, "access denied") => {
                Self::BotGone
            }
            None => Self::Answered(status.code()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    method: Option<Method>,
    pub(super) failure: Failure,
}

impl Error {
    pub(super) fn setup(cause: NetError) -> Self {
        Self {
            method: None,
            failure: Failure::Setup(cause),
        }
    }

    pub fn kind(&self) -> ErrorKind {
        match self.failure {
            Failure::Transport(_) | Failure::TimedOut(_) | Failure::StreamEnded => {
                ErrorKind::Unreachable
            }
            Failure::Setup(_) | Failure::Unexpected(_) | Failure::Unusable(_) => {
                ErrorKind::Rejected
            }
            Failure::BotGone => ErrorKind::Denied,
            Failure::TooOldToLock => ErrorKind::Rejected,
            Failure::JoinRefused { .. } => match self.failure.code() {
                Code::Unavailable => ErrorKind::Unreachable,
                Code::ResourceExhausted => ErrorKind::JoinsLimited,
                _ => ErrorKind::JoinRefused,
            },
            Failure::MayNotReissue => ErrorKind::ReissueDenied,
            Failure::Answered(code) => match code {
                Code::PermissionDenied | Code::Unauthenticated => ErrorKind::Denied,
                Code::InvalidArgument | Code::NotFound
                    if self.method == Some(Method::GenerateUserCerts) =>
                {
                    ErrorKind::AgentUnknown
                }
                Code::Unavailable
                | Code::DeadlineExceeded
                | Code::ResourceExhausted
                | Code::Cancelled
                | Code::Aborted
                | Code::Internal => ErrorKind::Unreachable,
                _ => ErrorKind::Rejected,
            },
        }
    }

    /// Whether the bot exists, and lacks the right to this call.
    pub fn lacks_right(&self) -> bool {
        self.is_answer(Code::PermissionDenied)
    }

    pub(super) fn is_answer(&self, code: Code) -> bool {
        self.failure == Failure::Answered(code)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, needs) = self.method.map_or(("client", ""), Method::name_and_needs);
        write!(f, "Teleport {name}: ")?;
        match &self.failure {
            Failure::Setup(cause) => cause.fmt(f),
            Failure::Transport(cause) => write!(f, "{cause}; check Teleport's address, the network and the identity"),
            Failure::TimedOut(limit) => {
                write!(f, "timed out after {limit:?}; check Teleport's health, or raise --teleport-timeout")
            }
            Failure::BotGone => f.write_str(
                "access denied; the bot's user or one of its roles no longer exists: run `berth bootstrap | tctl create -f`",
            ),
            Failure::MayNotReissue => f.write_str(
                "the identity may not reissue certificates; set `allow_reissue: true` on tbot's identity output",
            ),
            Failure::JoinRefused { token, status, message } => write!(f, "the join token {token} gave {status}: {message}"),
Failure::TooOldToLock => f.write_str("this Teleport cannot lock one bot instance; upgrade Auth and the proxies to 17.7.5, 18.1.0 or later"),
Failure::StreamEnded => f.write_str("the server ended the stream"),
            Failure::Unexpected(what) => f.write_str(what),
            Failure::Unusable(cause) => cause.fmt(f),
            Failure::Answered(code) => match self.kind() {
                ErrorKind::Denied => write!(f, "access denied; the bot needs {needs}"),
                ErrorKind::AgentUnknown => f.write_str("no agent has registered this cluster; check that it can join"),
                _ => write!(f, "answered {}; see the log of Teleport's Auth service", code_name(*code)),
            },
        }
    }
}

pub(super) fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "Ok",
        Code::Cancelled => "Cancelled",
        Code::Unknown => "Unknown",
        Code::InvalidArgument => "InvalidArgument",
        Code::DeadlineExceeded => "DeadlineExceeded",
        Code::NotFound => "NotFound",
        Code::AlreadyExists => "AlreadyExists",
        Code::PermissionDenied => "PermissionDenied",
        Code::ResourceExhausted => "ResourceExhausted",
        Code::FailedPrecondition => "FailedPrecondition",
        Code::Aborted => "Aborted",
        Code::OutOfRange => "OutOfRange",
        Code::Unimplemented => "Unimplemented",
        Code::Internal => "Internal",
        Code::Unavailable => "Unavailable",
        Code::DataLoss => "DataLoss",
        Code::Unauthenticated => "Unauthenticated",
    }
}
