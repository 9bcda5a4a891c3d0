//! Messages encoded by Teleport's own Go client, so that ours and the stand-in cannot be wrong
//! together.

use prost::Message;
use serde::Deserialize;

use super::*;
use crate::{
    credential::fixtures::{self, EXPIRY},
    teleport::{agents, issue, tokens},
};

#[derive(Deserialize)]
struct File {
    vectors: Vec<Vector>,
}

#[derive(Deserialize)]
struct Vector {
    message: String,
    hex: String,
}

/// Hands out the vectors in the file's order.
struct Vectors(std::vec::IntoIter<Vector>);

impl Vectors {
    #[track_caller]
    fn next<M: Message + Default>(&mut self, name: &str) -> M {
        let Vector { message, hex } = self.0.next().unwrap();
        assert!(message.starts_with(name), "{message}");
        M::decode(hex::decode(hex).unwrap().as_slice()).unwrap()
    }

    #[track_caller]
    fn next_is<M: Message + Default + PartialEq>(&mut self, name: &str, ours: M) {
        assert!(self.next::<M>(name) == ours, "{name} differs");
    }
}

#[test]
fn every_vector_means_to_us_what_it_means_to_teleport() {
    let file: File = serde_json::from_str(include_str!(
        "../../../tests/fixtures/teleport-vectors.json"
    ))
    .unwrap();
    let mut vectors = Vectors(file.vectors.into_iter());

    let pong: proto::PingResponse = vectors.next("PingResponse");
    assert_eq!(
        [
            pong.cluster_name,
            pong.server_version,
            pong.proxy_public_addr
        ],
        ["teleport.example.com", "18.4.0", "teleport.example.com:443"]
    );
    let token = Token::try_from("example-token-name".to_owned()).unwrap();
    let stored = check_tokens(&mut vectors, &token);
    check_agents(&mut vectors, token, stored);

    let request = issue::request(&fixtures::identity(EXPIRY), "PEM".into(), EXPIRY);
    vectors.next_is("UserCertsRequest", issue::pinned(request, CLUSTER));
    vectors.next_is(
        "Certs",
        proto::Certs {
            tls: "LEAF".into(),
            tls_ca_certs: vec!["CA".into()],
        },
    );
    assert_eq!(vectors.0.len(), 0, "a vector was not checked");
}

fn check_tokens(vectors: &mut Vectors, token: &Token) -> types::ProvisionTokenV2 {
    let expiring = Registration {
        trust: None,
        roles: Some(agent_roles("kube,app")),
        cluster: Some(CLUSTER.into()),
        management_cluster: None,
        installation: None,
        expires_at: Some(EXPIRY),
    };
    let mut ours = tokens::encode(token, &expiring);
    // The one thing that we add to the token of the vectors.
    ours.metadata
        .as_mut()
        .unwrap()
        .labels
        .remove("roles")
        .unwrap();
    vectors.next_is("ProvisionTokenV2", ours.clone());
    assert_eq!(tokens::registration(&ours), expiring);

    let eternal: types::ProvisionTokenV2 = vectors.next("ProvisionTokenV2");
    assert_eq!(eternal.metadata.as_ref().unwrap().name, "never-expires");
    assert_eq!(
        tokens::registration(&eternal),
        Registration {
            trust: None,
            roles: Some(Roles::Node),
            cluster: None,
            management_cluster: None,
            installation: None,
            expires_at: None
        }
    );

    let create = proto::CreateTokenV2Request {
        token: Some(ours.clone()),
    };
    vectors.next_is("CreateTokenV2Request", create.clone());
    // We never upsert, but that request has the same form.
    vectors.next_is("UpsertTokenV2Request", create);
    vectors.next_is("ResourceRequest", tokens::named(token));

    let both = vec![ours.clone(), eternal];
    vectors.next_is(
        "ListProvisionTokensRequest",
        proto::ListProvisionTokensRequest {
            filter_roles: Vec::new(),
            limit: 500,
            start_key: "abc".into(),
        },
    );
    vectors.next_is(
        "ListProvisionTokensResponse",
        proto::ListProvisionTokensResponse {
            tokens: both.clone(),
            next_key: "next".into(),
        },
    );
    vectors.next_is(
        "ProvisionTokenV2List",
        types::ProvisionTokenV2List {
            provision_tokens: both,
        },
    );
    ours
}

fn check_agents(vectors: &mut Vectors, token: Token, stored: types::ProvisionTokenV2) {
    let replica = agent(CLUSTER, "host-1");
    let announced = Agent {
        labels: crate::api::AgentLabels::of(Default::default(), "18.4.0"),
        expires_at: Some("2030-01-02T03:04:05Z".parse().unwrap()),
        ..replica.clone()
    };
    let predicate_expression = r#"name == "mc-prod""#.into();
    vectors.next_is(
        "ListResourcesRequest",
        proto::ListResourcesRequest {
            predicate_expression,
            ..agents::list_request("abc")
        },
    );
    let page: proto::ListResourcesResponse = vectors.next("ListResourcesResponse");
    assert_eq!(page.next_key, "next");
    let listed = page
        .resources
        .into_iter()
        .map(|resource| agents::agent(resource.kubernetes_server?));
    assert_eq!(listed.collect::<Vec<_>>(), [Some(announced.clone())]);

    vectors.next_is("Watch", agents::watch_request());
    assert_eq!(agents::covers_tokens(vectors.next("Event")), Ok(true));
    assert_eq!(
        agents::change(vectors.next("Event")),
        Some(Change::AgentUp(announced))
    );
    let put = proto::Event {
        operation: proto::Operation::Put.into(),
        resource: Some(proto::event::Resource::Token(stored)),
    };
    vectors.next_is("Event", put.clone());
    assert_eq!(agents::change(put), None);
    assert_eq!(
        agents::change(vectors.next("Event")),
        Some(Change::AgentDown(Agent {
            labels: Default::default(),
            ..replica
        }))
    );
    assert_eq!(
        agents::change(vectors.next("Event")),
        Some(Change::TokenDeleted(token))
    );
}
