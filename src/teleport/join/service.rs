//! A join through `teleport.join.v1.JoinService`, which takes two round trips on one stream.

use std::error::Error as _;

use futures::channel::mpsc;
use hyper_util::rt::TokioIo;
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::CertificateDer;
use tokio::time::timeout;
use tonic::{
    Code, Status, Streaming,
    transport::{Channel, Endpoint},
};
use tower::service_fn;

use self::wire::{
    BotParams, ClientInit, ClientParams, JoinResponse, OidcInit, PublicKeys, join_request,
    join_response, join_service_client::JoinServiceClient,
};
use super::{BOT_ROLE, Certificates, JoinRequest, Setback, refusal, ssh_public_key};
use crate::{
    credential::x509,
    teleport::{
        NetError, Settings,
        error::{Failure, code_name},
        issue,
        net::{self, web::USER_AGENT},
        timestamp,
    },
};

mod wire {
    tonic::include_proto!("teleport.join.v1");
}

const JOIN_METHOD: &str = "kubernetes";

struct Conversation {
    requests: mpsc::UnboundedSender<wire::JoinRequest>,
    responses: Streaming<JoinResponse>,
}

pub async fn join(
    settings: &Settings,
    request: JoinRequest<'_>,
    key: &KeyPair,
) -> Result<Certificates, Setback> {
    let timed_out = Failure::TimedOut(settings.timeout);
    let Ok(conversation) = timeout(settings.timeout, begin(settings, request)).await else {
        return Err(Setback::RouteDoubtful(timed_out));
    };
    timeout(settings.timeout, finish(conversation?, request, key))
        .await
        .unwrap_or(Err(Setback::Final(timed_out)))
}

/// Names the token, and waits until Auth asks for the proof. No bot instance exists before that.
async fn begin(settings: &Settings, request: JoinRequest<'_>) -> Result<Conversation, Setback> {
    let channel = connect(settings)
        .await
        .map_err(|cause| Setback::RouteDoubtful(Failure::Transport(cause)))?;
    let setback = |status: Status| {
        let failure = failure(request, &status);
        match failure.code() {
            Code::Unimplemented => Setback::RouteMissing(failure),
            Code::PermissionDenied
            | Code::InvalidArgument
            | Code::NotFound
            | Code::ResourceExhausted => Setback::Final(failure),
            _ => Setback::RouteDoubtful(failure),
        }
    };

    // Teleport answers only once it has this message, so it is queued before the call.
    let (requests, outgoing) = mpsc::unbounded();
    let init = ClientInit {
        join_method: Some(JOIN_METHOD.into()),
        token_name: request.token.into(),
        system_role: BOT_ROLE.into(),
    };
    send(&requests, join_request::Payload::ClientInit(init));
    let called = JoinServiceClient::new(channel).join(outgoing).await;
    let mut responses = called.map_err(setback)?.into_inner();
    match receive(&mut responses).await.map_err(setback)? {
        Some(join_response::Payload::Init(_)) => Ok(Conversation {
            requests,
            responses,
        }),
        _ => {
            let cause = "the JoinService did not begin with ServerInit";
            Err(Setback::RouteDoubtful(Failure::Unexpected(cause)))
        }
    }
}

async fn finish(
    mut conversation: Conversation,
    request: JoinRequest<'_>,
    key: &KeyPair,
) -> Result<Certificates, Setback> {
    let bot_params = BotParams {
        public_keys: Some(PublicKeys {
            public_tls_key: key.subject_public_key_info(),
            public_ssh_key: ssh_public_key(key),
        }),
        expires: Some(timestamp(issue::expiry(request.lifetime))),
    };
    let proof = OidcInit {
        client_params: Some(ClientParams {
            bot_params: Some(bot_params),
        }),
        id_token: request.jwt.into(),
    };
    send(
        &conversation.requests,
        join_request::Payload::OidcInit(proof),
    );
    let certificates = match receive(&mut conversation.responses).await {
        Ok(Some(join_response::Payload::Result(result))) => {
            result.bot_result.and_then(|result| result.certificates)
        }
        Ok(_) => None,
        // Shortly before 18.5.0 Teleport had the service, but not for this join method.
        Err(status) if status.code() == Code::Unimplemented => {
            return Err(Setback::RouteMissing(failure(request, &status)));
        }
        Err(status) => return Err(Setback::Final(failure(request, &status))),
    };
    let Some(certificates) = certificates else {
        let cause = "the JoinService gave no certificates";
        return Err(Setback::Final(Failure::Unexpected(cause)));
    };
    let ders = [certificates.tls_cert]
        .into_iter()
        .chain(certificates.tls_ca_certs);
    Ok(ders
        .map(|der| x509::to_pem(&CertificateDer::from(der)).into_bytes())
        .collect())
}

/// Each join has a connection of its own, since the proxy closes an idle one after ten seconds.
async fn connect(settings: &Settings) -> Result<Channel, NetError> {
    const STEP: &str = "connecting to the JoinService";
    let origin = format!("https://{}", settings.proxy_addr);
    let origin = origin.parse().map_err(|error| NetError::new(STEP, error))?;
    let settings = settings.clone();
    let connector = service_fn(move |_| {
        let settings = settings.clone();
        async move { net::join::dial(&settings).await.map(TokioIo::new) }
    });
    // The scheme `http` keeps tonic from adding TLS to the dialer's own.
    Endpoint::from_static("http://teleport.cluster.local")
        .origin(origin)
        .user_agent(USER_AGENT)
        .map_err(|error| NetError::new(STEP, error))?
        .connect_with_connector(connector)
        .await
        .map_err(|error| NetError::caused_by(STEP, &error))
}

fn send(requests: &mpsc::UnboundedSender<wire::JoinRequest>, payload: join_request::Payload) {
    // If Teleport has ended the stream, the next read says why.
    let _ = requests.unbounded_send(wire::JoinRequest {
        payload: Some(payload),
    });
}

async fn receive(
    responses: &mut Streaming<JoinResponse>,
) -> Result<Option<join_response::Payload>, Status> {
    let response = responses.message().await?;
    Ok(response.and_then(|response| response.payload))
}

fn failure(request: JoinRequest<'_>, status: &Status) -> Failure {
    // Only a status that was made on our side has a source.
    match status.source() {
        Some(source) => Failure::Transport(NetError::caused_by("the connection failed", source)),
        None => refusal(
            request,
            status.code(),
            code_name(status.code()),
            status.message(),
        ),
    }
}
