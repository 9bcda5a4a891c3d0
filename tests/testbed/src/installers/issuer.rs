//! The API server of a workload cluster, which issues the tokens that a kubelet mounts into pods.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, Pod, ServiceAccount};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::ControlPlane;
use crate::teleport::KeyKind;

pub struct Issuer {
    plane: ControlPlane,
    key: KeyPair,
}

/// A `serviceAccountToken` of a pod's projected volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Projection {
    pub namespace: String,
    pub account: String,
    /// Without one, the API server's own.
    pub audience: Option<String>,
    pub lifetime_seconds: u64,
}

impl Issuer {
    /// All tests share one for each kind of key, since a start costs seconds.
    pub async fn shared(kind: KeyKind) -> &'static Self {
        static ISSUERS: [OnceCell<Issuer>; 2] = [OnceCell::const_new(), OnceCell::const_new()];
        let (issuer, algorithm) = match kind {
            KeyKind::Rsa => (&ISSUERS[0], &PKCS_RSA_SHA256),
            KeyKind::Ecdsa => (&ISSUERS[1], &PKCS_ECDSA_P256_SHA256),
        };
        let start = async || {
            let key = KeyPair::generate_for(algorithm).expect("a key is generated");
            let plane = ControlPlane::signing_with(&key)
                .await
                .expect("an API server starts");
            Self { plane, key }
        };
        issuer.get_or_init(start).await
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> String {
        self.plane.admin().kubeconfig()
    }

    /// The Secret `C-sa` as Cluster API writes it.
    pub fn secret(&self, cluster: &str) -> Value {
        json!({
            "metadata": {"labels": {"cluster.x-k8s.io/cluster-name": cluster}},
            "type": "cluster.x-k8s.io/secret",
            "stringData": {"tls.crt": self.key.public_key_pem(), "tls.key": self.key.serialize_pem()},
        })
    }

    /// Makes the account and a pod of it, and has a token issued for that pod.
    pub async fn token(&self, wanted: &Projection) -> Result<String> {
        let Projection {
            namespace, account, ..
        } = wanted;
        let pod = json!({"serviceAccountName": account, "containers": [{"name": "agent", "image": "agent"}]});
        for (kind, within, name, data) in [
            (
                ApiResource::erase::<Namespace>(&()),
                None,
                namespace,
                json!({}),
            ),
            (
                ApiResource::erase::<ServiceAccount>(&()),
                Some(namespace),
                account,
                json!({}),
            ),
            (
                ApiResource::erase::<Pod>(&()),
                Some(namespace),
                account,
                json!({"spec": pod}),
            ),
        ] {
            let api: Api<DynamicObject> = match within {
                Some(namespace) => Api::namespaced_with(self.plane.client()?, namespace, &kind),
                None => Api::all_with(self.plane.client()?, &kind),
            };
            let object = Patch::Apply(DynamicObject::new(name, &kind).data(data));
            api.patch(name, &PatchParams::apply("kubelet"), &object)
                .await?;
        }
        let spec = json!({
            "audiences": Vec::from_iter(&wanted.audience),
            "expirationSeconds": wanted.lifetime_seconds,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": account},
        });
        self.plane.request_token(namespace, account, spec).await
    }
}
