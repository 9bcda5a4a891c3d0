//! Uses a kubeconfig the way its reader will.

use std::time::Duration;

use http::StatusCode;

use super::{
    Environment, ErrorKind, NetError,
    net::{
        tcp,
        tls::{Mutual, Tls},
        web, within,
    },
};
use crate::credential::{Kubeconfig, KubeconfigError, split_server, x509};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error(transparent)]
    Unreachable(#[from] NetError),
    #[error("GET /api through Teleport gave {0}; {advice}", advice = advice(*.0))]
    Refused(StatusCode),
}

impl ProbeError {
    /// What a locked certificate gets.
    pub fn is_forbidden(&self) -> bool {
        *self == Self::Refused(StatusCode::FORBIDDEN)
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Unreachable(_) => ErrorKind::Unreachable,
            // Teleport answers a user without groups with 404.
            Self::Refused(status) if matches!(status.as_u16(), 401 | 403 | 404) => {
                ErrorKind::Denied
            }
            Self::Refused(_) | Self::Kubeconfig(_) => ErrorKind::Rejected,
        }
    }
}

/// Makes one authenticated request through Teleport to the cluster's API server.
pub async fn probe(
    kubeconfig: &Kubeconfig,
    environment: &Environment,
    timeout: Duration,
) -> Result<(), ProbeError> {
    let connection = kubeconfig.connection()?;
    let (address, prefix) = split_server(&connection.server)?;
    let key = x509::certificates(&connection.certificate_pem)
        .and_then(|mut chain| x509::certified_key(chain.remove(0), &connection.key_pem))
        .map_err(KubeconfigError::from)?;
    let name = connection
        .tls_server_name
        .as_deref()
        .unwrap_or(address.host());
    let tls = Tls::mutual(Mutual {
        key,
        host_cas_pem: &connection.ca_pem,
        sni: name,
        verified_name: name,
        alpn: &["http/1.1"],
    })?;
    let request = async {
        let stream = tcp::connect(&address, environment).await?;
        let stream = tls.connect(stream, &address).await?;
        web::get(Box::new(stream), &address, &format!("{prefix}/api")).await
    };
    match within(timeout, format!("reaching {address}"), request)
        .await?
        .status()
    {
        status if status.is_success() => Ok(()),
        status => Err(ProbeError::Refused(status)),
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => "check the bot's `kubernetes_labels` and `kubernetes_groups`",
        404 => {
            "check that the agent has joined, and the bot's `kubernetes_labels` and `kubernetes_groups`"
        }
        _ => "check the agent and the cluster's API server",
    }
}
