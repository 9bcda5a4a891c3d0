//! Failed calls. Teleport quotes tokens in its status messages, so only the code is kept.

use std::{error::Error as _, fmt, time::Duration};

use tonic::{Code, Status};

use super::NetError;
use crate::credential::KubeconfigError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No answer, or one that says to try again.
    Unreachable,
    /// The bot lacks a right, or it or one of its roles no longer exists.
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
    /// The proxy's `/webapi/find`.
    Find,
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
    ListLocks,
    GetLocks,
    DeleteKubernetesServer,
}

impl Method {
    pub fn name(self) -> &'static str {
        self.name_and_needs().0
    }

    fn name_and_needs(self) -> (&'static str, &'static str) {
        const UNLOCKED: &str = "an identity that is not locked, and a Teleport that does not \
            require Device Trust of everyone";
        const LIST_LOCKS: &str = "a role with `list` and `read` on `lock`";
        const LIST_TOKENS: &str = "a role with `list` and `read` on `token`";
        match self {
            Self::Find => ("proxy", ""),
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
            // A bot makes this call first, after a join that a lock would have stopped.
            Self::GetRole => (
                "GetRole",
                "a Teleport that does not require Device Trust of everyone, since no bot has a \
                 trusted device: require it in people's roles instead",
            ),
            Self::GetClusterCaCert => ("GetClusterCACert", UNLOCKED),
            Self::GetLocks => ("GetLocks", LIST_LOCKS),
            Self::ListLocks => ("ListLocks", LIST_LOCKS),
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
        code: Code,
        cause: String,
    },
    /// Neither route of joining worked, and either may hold the cause.
    BothRoutes(Box<[Failure; 2]>),
    /// At least one of the bot's roles does not exist.
    RoleMissing(Vec<String>),
    /// The bot may not take on at least one of its roles.
    RoleDenied(Vec<String>),
    AgentUnknown,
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
            Self::BotGone | Self::RoleMissing(_) => Code::NotFound,
            Self::TooOldToLock | Self::AgentUnknown => Code::InvalidArgument,
            Self::JoinRefused { code, .. } => *code,
            Self::BothRoutes(failures) => failures[1].code(),
            Self::MayNotReissue | Self::RoleDenied(_) => Code::PermissionDenied,
            Self::Unexpected(_) | Self::Unusable(_) => Code::Internal,
        }
    }

    fn kind(&self) -> ErrorKind {
        match self {
            Self::Transport(_) | Self::TimedOut(_) | Self::StreamEnded => ErrorKind::Unreachable,
            Self::Setup(_) | Self::Unexpected(_) | Self::Unusable(_) | Self::TooOldToLock => {
                ErrorKind::Rejected
            }
            Self::BotGone | Self::RoleMissing(_) | Self::RoleDenied(_) => ErrorKind::Denied,
            Self::MayNotReissue => ErrorKind::ReissueDenied,
            Self::AgentUnknown => ErrorKind::AgentUnknown,
            Self::BothRoutes(failures) => failures[1].kind(),
            Self::JoinRefused { code, .. } => match code {
                Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => {
                    ErrorKind::Unreachable
                }
                Code::ResourceExhausted => ErrorKind::JoinsLimited,
                _ => ErrorKind::JoinRefused,
            },
            Self::Answered(code) => match code {
                Code::PermissionDenied | Code::Unauthenticated => ErrorKind::Denied,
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

    /// The cause, and what to do about it. `needs` is what the call needs of its bot.
    fn explain(&self, needs: &str) -> String {
        match self {
            Self::Setup(cause) => cause.to_string(),
            Self::Transport(cause) => {
                format!("{cause}; check Teleport's address, the network and the identity")
            }
            Self::TimedOut(limit) => format!(
                "timed out after {limit:?}; check Teleport's health, or raise --teleport-timeout"
            ),
            Self::BotGone => "access denied; the bot's user or one of its roles no longer \
                exists: run `berth check`"
                .into(),
            Self::MayNotReissue => "the identity may not reissue certificates; set \
                `allow_reissue: true` on tbot's identity output"
                .into(),
            Self::JoinRefused { cause, .. } => cause.clone(),
            Self::BothRoutes(failures) => {
                let [first, second] = failures.each_ref().map(|failure| failure.explain(needs));
                format!("{second}; the other route of joining failed too: {first}")
            }
            Self::RoleMissing(roles) => format!(
                "{} does not exist; create it as `berth bootstrap` prints it, or take it off \
                 the bot",
                one_of(roles)
            ),
            Self::RoleDenied(roles) => format!(
                "access denied to {}; look for a lock on it with `tctl get locks`",
                one_of(roles)
            ),
            Self::AgentUnknown => {
                "no agent has registered this cluster; check that it can join".into()
            }
            Self::TooOldToLock => "this Teleport cannot lock one bot instance; upgrade Auth and \
                the proxies to 17.7.5, 18.1.0 or later"
                .into(),
            Self::StreamEnded => "the server ended the stream".into(),
            Self::Unexpected(what) => (*what).into(),
            Self::Unusable(cause) => cause.to_string(),
            Self::Answered(_) if self.kind() == ErrorKind::Denied => {
                format!("access denied; the bot needs {needs}")
            }
            Self::Answered(code) => {
                let code = code_name(*code);
                format!("answered {code}; see the log of Teleport's Auth service")
            }
        }
    }

    pub fn of(self, method: Method) -> Error {
        Error {
            method: Some(method),
            failure: self,
        }
    }
}

fn one_of(roles: &[String]) -> String {
    match roles {
        [role] => format!("the role {role}"),
        _ => format!("one of the roles {}", roles.join(", ")),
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
        self.failure.kind()
    }

    /// Whether no connection could be made, or the connection broke.
    pub fn is_connection_failure(&self) -> bool {
        matches!(self.failure, Failure::Transport(_))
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
        write!(f, "Teleport {name}: {}", self.failure.explain(needs))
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
