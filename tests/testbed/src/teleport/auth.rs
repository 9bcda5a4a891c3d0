//! The Auth service: gRPC, with Teleport's checks and error codes.

use std::{sync::Arc, time::Duration};

use chrono::{DateTime, Utc};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tower::ServiceExt;

use super::{
    CLUSTER_NAME, Claims, Defect, Deleter, Method, Right, SERVER_VERSION, Shared, Token,
    router::Io,
    store::{Events, KUBE_SERVER},
    token,
    wire::{
        proto::{
            self,
            auth_service_server::{AuthService, AuthServiceServer},
        },
        types,
    },
};

/// A token from Auth's configuration file. Only GetTokens shows it.
const STATIC_TOKEN: &str = "static-token-of-the-configuration-file";
const OLDEST_CLIENT_MAJOR: u64 = 17;

type Reply<T> = Result<Response<T>, Status>;

pub(super) async fn serve(shared: Arc<Shared>, io: Io, caller: Option<Claims>) {
    let hang_up = CancellationToken::new();
    let expiry = caller.as_ref().map_or(Duration::MAX, |caller| {
        (caller.expires - Utc::now()).to_std().unwrap_or_default()
    });
    let service = AuthServiceServer::new(Connection {
        shared,
        caller,
        hang_up: hang_up.clone(),
    });
    let service =
        ServiceExt::<http::Request<hyper::body::Incoming>>::map_response(service, with_version);
    let connection = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(1000)
        .serve_connection(TokioIo::new(io), TowerToHyperService::new(service));
    // As with `disconnect_expired_cert`, a connection does not outlive its certificate.
    hang_up
        .run_until_cancelled(tokio::time::timeout(expiry, connection))
        .await;
}

fn with_version<B>(mut response: http::Response<B>) -> http::Response<B> {
    response
        .headers_mut()
        .insert("version", http::HeaderValue::from_static(SERVER_VERSION));
    response
}

struct Connection {
    shared: Arc<Shared>,
    caller: Option<Claims>,
    hang_up: CancellationToken,
}

impl Connection {
    async fn call<R, T>(
        &self,
        method: Method,
        name: &str,
        request: &Request<R>,
        serve: impl FnOnce(&R) -> Result<T, Status>,
    ) -> Reply<T> {
        let version = request.metadata().get("version");
        if version.is_some_and(|version| !is_supported(version.to_str().unwrap_or_default())) {
            self.hang_up.cancel();
            return Err(Status::permission_denied("client version is unsupported"));
        }
        if self.caller.as_ref().is_some_and(|caller| {
            caller.kubernetes_only && !self.shared.has(Defect::AuthTakesKubeconfigs)
        }) {
            return Err(Status::permission_denied(
                "access denied: invalid client certificate",
            ));
        }
        let unlocked = || {
            if let Some(caller) = &self.caller {
                self.shared.authorize(caller)?;
            }
            serve(request.get_ref())
        };
        self.shared
            .call(method, name, unlocked)
            .await
            .map(Response::new)
    }

    fn caller(&self) -> Result<&Claims, Status> {
        self.caller
            .as_ref()
            .ok_or_else(|| Status::permission_denied("access denied"))
    }

    fn require(&self, right: Right, name: &str) -> Result<(), Status> {
        if self
            .shared
            .setup()
            .settings
            .allows(&self.caller()?.roles, right)
        {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "access denied: {right:?} is needed for {name:?}"
        )))
    }

    fn require_listing(&self) -> Result<(), Status> {
        self.require(Right::ListTokens, token::KIND)?;
        self.require(Right::ReadTokens, token::KIND)
    }

    fn page_size(&self, asked: i32) -> usize {
        let most = self.shared.setup().settings.page_size;
        usize::try_from(asked)
            .ok()
            .filter(|&asked| asked > 0)
            .map_or(most, |asked| asked.min(most))
    }

    fn list_replicas(
        &self,
        request: &proto::ListResourcesRequest,
    ) -> Result<proto::ListResourcesResponse, Status> {
        self.caller()?;
        if request.resource_type != KUBE_SERVER {
            return Err(Status::unimplemented("resource type not implemented"));
        }
        if request.limit < 0 || !["", "default"].contains(&request.namespace.as_str()) {
            return Err(Status::invalid_argument(
                "negative limit, or unknown namespace",
            ));
        }
        let prefix = match request.predicate_expression.as_str() {
            "" => String::new(),
            predicate => predicate
                .strip_prefix("name == ")
                .and_then(|quoted| serde_json::from_str::<String>(quoted).ok())
                .map(|cluster| cluster + "/")
                .ok_or_else(|| Status::invalid_argument("cannot parse the predicate"))?,
        };
        if self.require(Right::SeeClusters, KUBE_SERVER).is_err() {
            return Ok(Default::default());
        }
        let size = self.page_size(request.limit);
        let state = self.shared.state();
        let replicas = state
            .store
            .replicas(request.start_key.as_str().max(&prefix));
        let mut replicas = replicas.take_while(|(key, _)| key.starts_with(&prefix));
        let settings = &self.shared.setup().settings;
        let roles = &self.caller()?.roles;
        let is_visible = |(_, server): &(_, &types::KubernetesServerV3)| {
            let cluster = server
                .spec
                .as_ref()
                .and_then(|spec| spec.cluster.as_ref()?.metadata.as_ref());
            let labels = cluster
                .iter()
                .flat_map(|metadata| metadata.labels.clone())
                .collect();
            settings.allows(&settings.covering(roles, &labels), Right::SeeClusters)
        };
        let page = replicas.by_ref().filter(is_visible).take(size);
        Ok(proto::ListResourcesResponse {
            resources: page
                .map(|(_, server)| proto::PaginatedResource {
                    kubernetes_server: Some(server.clone()),
                })
                .collect(),
            next_key: replicas
                .next()
                .map(|(key, _)| key.clone())
                .unwrap_or_default(),
        })
    }

    async fn put_token(
        &self,
        method: Method,
        request: Request<proto::CreateTokenV2Request>,
    ) -> Reply<()> {
        let token = request.get_ref().token.clone().unwrap_or_default();
        let name = token.metadata.clone().unwrap_or_default().name;
        self.call(method, &name, &request, |_| {
            self.require(Right::CreateTokens, &name)?;
            if method == Method::UpsertToken {
                self.require(Right::UpdateTokens, &name)?;
            }
            let mut token = Token::validate(token)?;
            if token.trust.is_some() && self.shared.has(Defect::NoKubernetesTokens) {
                return Err(Status::invalid_argument("unknown join method"));
            }
            token
                .expires
                .take_if(|_| self.shared.has(Defect::TokenLosesExpiry));
            let overwrites =
                method == Method::UpsertToken || self.shared.has(Defect::CreateOverwrites);
            self.shared.change(|state| {
                if state.store.token(&name).is_some() && !overwrites {
                    return Err(Status::already_exists(format!(
                        "token {name:?} already exists"
                    )));
                }
                state.store.put_token(token);
                Ok(())
            })
        })
        .await
    }

    fn watch(&self, watch: &proto::Watch) -> Result<Events, Status> {
        self.caller()?;
        let readable = |watched: &&types::WatchKind| match watched.kind.as_str() {
            KUBE_SERVER => true,
            token::KIND => self.require(Right::ReadTokens, token::KIND).is_ok(),
            _ => false,
        };
        let kinds: Vec<_> = watch.kinds.iter().filter(readable).cloned().collect();
        if watch.kinds.is_empty() || kinds.len() < watch.kinds.len() && !watch.allow_partial_success
        {
            return Err(Status::permission_denied(
                "access denied to watch these kinds",
            ));
        }
        if kinds.is_empty() {
            return Err(Status::invalid_argument("none of the kinds can be watched"));
        }
        let silent_kind = match self.shared.setup().settings.defect {
            Some(Defect::TokensUnwatched) => Some(token::KIND),
            Some(Defect::AgentsUnwatched) => Some(KUBE_SERVER),
            _ => None,
        };
        Ok(self
            .shared
            .change(|state| state.store.watch(kinds, silent_kind)))
    }
}

#[tonic::async_trait]
impl AuthService for Connection {
    async fn ping(&self, request: Request<proto::PingRequest>) -> Reply<proto::PingResponse> {
        self.call(Method::Ping, "", &request, |_| {
            Ok(proto::PingResponse {
                cluster_name: CLUSTER_NAME.into(),
                server_version: self.shared.setup().settings.version.clone(),
                proxy_public_addr: self.shared.setup().settings.public_addr.clone(),
            })
        })
        .await
    }

    async fn get_token(
        &self,
        request: Request<types::ResourceRequest>,
    ) -> Reply<types::ProvisionTokenV2> {
        let name = &request.get_ref().name;
        self.call(Method::GetToken, name, &request, |_| {
            self.require(Right::ReadTokens, name)?;
            self.shared
                .state()
                .store
                .token(name)
                .map(Token::to_wire)
                .ok_or_else(|| missing(name))
        })
        .await
    }

    async fn get_tokens(&self, request: Request<()>) -> Reply<types::ProvisionTokenV2List> {
        self.call(Method::GetTokens, "", &request, |()| {
            self.require_listing()?;
            let unstored = [
                Token::new(STATIC_TOKEN, &["Proxy", "Node"]).expiring(DateTime::UNIX_EPOCH),
                Token::new("invitation-of-a-user", &["Signup"]),
            ];
            let state = self.shared.state();
            let tokens = state.store.tokens("", Duration::ZERO).chain(&unstored);
            Ok(types::ProvisionTokenV2List {
                provision_tokens: tokens.map(Token::to_wire).collect(),
            })
        })
        .await
    }

    async fn list_provision_tokens(
        &self,
        request: Request<proto::ListProvisionTokensRequest>,
    ) -> Reply<proto::ListProvisionTokensResponse> {
        self.call(Method::ListProvisionTokens, "", &request, |request| {
            let setup = self.shared.setup();
            if !setup.settings.paged_tokens {
                return Err(Status::unimplemented("unknown method ListProvisionTokens"));
            }
            self.require_listing()?;
            let size = self.page_size(request.limit);
            let state = self.shared.state();
            let roles = &request.filter_roles;
            let is_shown = |token: &&Token| {
                (roles.is_empty() || roles.iter().any(|role| token.grants(role)))
                    && setup.settings.defect != Some(Defect::TokensUnlisted)
            };
            let mut tokens = state
                .store
                .tokens(&request.start_key, setup.settings.list_lag)
                .filter(is_shown);
            Ok(proto::ListProvisionTokensResponse {
                tokens: tokens.by_ref().take(size).map(Token::to_wire).collect(),
                next_key: tokens
                    .next()
                    .map(|token| token.name.clone())
                    .unwrap_or_default(),
            })
        })
        .await
    }

    async fn create_token_v2(&self, request: Request<proto::CreateTokenV2Request>) -> Reply<()> {
        self.put_token(Method::CreateToken, request).await
    }

    async fn upsert_token_v2(&self, request: Request<proto::CreateTokenV2Request>) -> Reply<()> {
        self.put_token(Method::UpsertToken, request).await
    }

    async fn delete_token(&self, request: Request<types::ResourceRequest>) -> Reply<()> {
        let name = &request.get_ref().name;
        self.call(Method::DeleteToken, name, &request, |_| {
            self.require(Right::DeleteTokens, name)?;
            if name == STATIC_TOKEN {
                return Err(Status::invalid_argument(format!(
                    "token {name} is statically configured"
                )));
            }
            let by = Deleter::User(self.caller()?.user.clone());
            let deleted = self
                .shared
                .change(|state| state.store.delete_token(name, by));
            if !deleted && self.shared.has(Defect::AbsentTokenIsInvalid) {
                return Err(missing(""));
            }
            deleted.then_some(()).ok_or_else(|| missing(name))
        })
        .await
    }

    async fn list_resources(
        &self,
        request: Request<proto::ListResourcesRequest>,
    ) -> Reply<proto::ListResourcesResponse> {
        self.call(Method::ListResources, "", &request, |request| {
            self.list_replicas(request)
        })
        .await
    }

    type WatchEventsStream = Events;

    async fn watch_events(&self, request: Request<proto::Watch>) -> Reply<Events> {
        self.call(Method::WatchEvents, "", &request, |watch| self.watch(watch))
            .await
    }

    async fn generate_user_certs(
        &self,
        request: Request<proto::UserCertsRequest>,
    ) -> Reply<proto::Certs> {
        let cluster = &request.get_ref().kubernetes_cluster;
        self.call(Method::GenerateUserCerts, cluster, &request, |request| {
            self.shared.mint(self.caller()?, request)
        })
        .await
    }

    async fn get_role(&self, request: Request<proto::GetRoleRequest>) -> Reply<types::RoleV6> {
        self.call(Method::GetRole, "", &request, |request| {
            let bots = &self.shared.setup().settings.bots;
            let held = self
                .caller()?
                .roles
                .iter()
                .find(|role| **role == request.name);
            let roles = held
                .and_then(|role| bots.get(role.strip_prefix("bot-")?))
                .cloned()
                .ok_or_else(|| Status::permission_denied("access denied to read this role"))?;
            let allow = types::RoleConditions {
                impersonate: Some(types::ImpersonateConditions { roles }),
            };
            Ok(types::RoleV6 {
                spec: Some(types::RoleSpecV6 { allow: Some(allow) }),
            })
        })
        .await
    }

    async fn get_cluster_ca_cert(
        &self,
        request: Request<()>,
    ) -> Reply<proto::GetClusterCaCertResponse> {
        self.call(Method::GetClusterCaCert, "", &request, |()| {
            Ok(proto::GetClusterCaCertResponse {
                tls_ca: self.shared.setup().authorities.host_pems().into(),
            })
        })
        .await
    }

    async fn delete_kubernetes_server(
        &self,
        request: Request<proto::DeleteKubernetesServerRequest>,
    ) -> Reply<()> {
        let proto::DeleteKubernetesServerRequest { host_id, name } = request.get_ref();
        self.call(Method::DeleteKubernetesServer, name, &request, |_| {
            self.require(Right::DeleteAgents, KUBE_SERVER)?;
            let is_blank = host_id.is_empty() || name.is_empty();
            let existed = self
                .shared
                .change(|state| state.store.delete_replica(name, host_id));
            if existed {
                Ok(())
            } else if is_blank || self.shared.has(Defect::AbsentAgentIsInvalid) {
                Err(Status::invalid_argument("a host ID and a name are needed"))
            } else {
                Err(Status::not_found("no such kube_server"))
            }
        })
        .await
    }

    async fn list_locks(
        &self,
        request: Request<proto::ListLocksRequest>,
    ) -> Reply<proto::ListLocksResponse> {
        self.call(Method::ListLocks, "", &request, |request| {
            if !self.shared.setup().settings.paged_locks {
                return Err(Status::unimplemented("unknown method ListLocks"));
            }
            self.require(Right::ListLocks, "lock")?;
            self.require(Right::ReadLocks, "lock")?;
            let name = |lock: &types::LockV2| lock.metadata.clone().unwrap_or_default().name;
            let in_force_only = request.filter.is_some_and(|filter| filter.in_force_only);
            let mut locks = self
                .shared
                .list_locks(in_force_only)
                .into_iter()
                .skip_while(|lock| name(lock) < request.page_token);
            let size = self.page_size(request.page_size);
            Ok(proto::ListLocksResponse {
                locks: locks.by_ref().take(size).collect(),
                next_page_token: locks.next().as_ref().map(name).unwrap_or_default(),
            })
        })
        .await
    }

    async fn get_locks(
        &self,
        request: Request<proto::GetLocksRequest>,
    ) -> Reply<proto::GetLocksResponse> {
        self.call(Method::GetLocks, "", &request, |request| {
            self.require(Right::ListLocks, "lock")?;
            self.require(Right::ReadLocks, "lock")?;
            Ok(proto::GetLocksResponse {
                locks: self.shared.list_locks(request.in_force_only),
            })
        })
        .await
    }

    async fn upsert_lock(&self, request: Request<types::LockV2>) -> Reply<()> {
        self.call(Method::UpsertLock, "", &request, |lock| {
            self.require(Right::CreateLocks, "lock")?;
            self.require(Right::UpdateLocks, "lock")?;
            self.shared.upsert_lock(lock)
        })
        .await
    }
}

fn missing(name: &str) -> Status {
    if name.is_empty() {
        return Status::invalid_argument("missing parameter token");
    }
    Status::not_found(format!("provisioning token {name:?} not found"))
}

fn is_supported(version: &str) -> bool {
    let release = version.split(['-', '+']).next().unwrap_or_default();
    let numbers: Result<Vec<u64>, _> = release.split('.').map(str::parse).collect();
    matches!(numbers.as_deref(), Ok([major, _, _]) if *major >= OLDEST_CLIENT_MAJOR)
}
