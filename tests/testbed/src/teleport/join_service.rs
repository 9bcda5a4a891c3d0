//! `teleport.join.v1.JoinService`, as the proxy serves it to clients that have no certificate.

use std::sync::Arc;

use futures::channel::mpsc;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tonic::{Request, Response, Status, Streaming};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::{
    JoinRoute, JoinService, Method, Shared,
    join::{Applicant, invalid, ssh_key_type},
    router::Io,
    wire::{
        self,
        join::{
            BotResult, Certificates, ClientInit, JoinRequest, JoinResponse, JoinResult, OidcInit,
            ServerInit, join_request, join_response,
            join_service_server::{self, JoinServiceServer},
        },
    },
};

const JOIN_METHOD: &str = "kubernetes";

pub(super) async fn serve(shared: Arc<Shared>, io: Io) {
    let service = TowerToHyperService::new(JoinServiceServer::new(Server(shared)));
    hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(io), service)
        .await
        .ok();
}

struct Server(Arc<Shared>);

#[tonic::async_trait]
impl join_service_server::JoinService for Server {
    type JoinStream = mpsc::UnboundedReceiver<Result<JoinResponse, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<JoinRequest>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let shared = self.0.clone();
        if shared.setup().settings.join_service == JoinService::Absent {
            return Err(Status::unimplemented("unknown service"));
        }
        let mut requests = request.into_inner();
        let Some(join_request::Payload::ClientInit(init)) = receive(&mut requests).await? else {
            return Err(invalid("expected ClientInit"));
        };
        if let Err(refusal) = check(&shared, &init) {
            return shared
                .call(Method::Join, &init.token_name, || Err(refusal))
                .await;
        }

        let (sender, responses) = mpsc::unbounded();
        let send = move |payload: Result<join_response::Payload, Status>| {
            let response = payload.map(|payload| JoinResponse {
                payload: Some(payload),
            });
            sender.unbounded_send(response).ok();
        };
        send(Ok(join_response::Payload::Init(ServerInit {
            join_method: JOIN_METHOD.into(),
        })));
        self.0.spawn_connection(async move {
            let result = finish(&shared, &init, requests).await;
            send(result.map(join_response::Payload::Result));
        });
        Ok(Response::new(responses))
    }
}

async fn receive(
    requests: &mut Streaming<JoinRequest>,
) -> Result<Option<join_request::Payload>, Status> {
    let request = requests.message().await?;
    Ok(request.and_then(|request| request.payload))
}

/// What Auth checks before it has seen the JWT.
fn check(shared: &Shared, init: &ClientInit) -> Result<(), Status> {
    shared.bot_token(&init.token_name, &init.system_role)?;
    match init.join_method.as_deref() {
        None | Some(JOIN_METHOD) => Ok(()),
        Some(other) => Err(invalid(format!("the token has no join method {other}"))),
    }
}

async fn finish(
    shared: &Shared,
    init: &ClientInit,
    mut requests: Streaming<JoinRequest>,
) -> Result<JoinResult, Status> {
    if shared.setup().settings.join_service == JoinService::WithoutKubernetes {
        return Err(Status::unimplemented("this join method is not implemented"));
    }
    let Some(join_request::Payload::OidcInit(proof)) = receive(&mut requests).await? else {
        return Err(invalid("expected OIDCInit"));
    };
    shared
        .call(Method::Join, &init.token_name, || join(shared, init, proof))
        .await
}

fn join(shared: &Shared, init: &ClientInit, proof: OidcInit) -> Result<JoinResult, Status> {
    let params = proof.client_params.and_then(|params| params.bot_params);
    let params = params.ok_or_else(|| invalid("BotParams are required"))?;
    let keys = params.public_keys.unwrap_or_default();
    SubjectPublicKeyInfo::from_der(&keys.public_tls_key).map_err(invalid)?;
    ssh_key_type(&keys.public_ssh_key).ok_or_else(|| invalid("ssh: short read"))?;
    let admitted = shared.admit_bot(&Applicant {
        route: JoinRoute::Service,
        token: &init.token_name,
        role: &init.system_role,
        jwt: &String::from_utf8_lossy(&proof.id_token),
        public_key: &keys.public_tls_key,
        expires: wire::time(params.expires),
    })?;
    let certificates = Certificates {
        tls_cert: to_der(&admitted.leaf).concat(),
        tls_ca_certs: to_der(&admitted.cas.concat()),
    };
    Ok(JoinResult {
        bot_result: Some(BotResult {
            certificates: Some(certificates),
        }),
    })
}

fn to_der(pem: &str) -> Vec<Vec<u8>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .map(|certificate| certificate.to_vec())
        .collect()
}
