//! Cluster API's Secret `<cluster>-sa`. It also holds the cluster's private key, which is never decoded.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::metadata::Metadata;
use crate::{
    api::{Key, Problem, Reason, names},
    credential::Jwks,
};

#[derive(Deserialize)]
pub struct SigningKeyObject {
    metadata: Metadata,
    #[serde(default)]
    data: PublicHalf,
}

#[derive(Default, Deserialize)]
struct PublicHalf {
    #[serde(default, rename = "tls.crt")]
    pem: String,
}

impl SigningKeyObject {
    pub fn jwks(self, cluster: &Key) -> Result<Jwks, Problem> {
        let at = names::signing_key(cluster);
        let label = names::CLUSTER_API_LABEL;
        if self.metadata.label(label) != Some(&cluster.name) {
            return Err(Reason::SigningKeyInvalid.because(format_args!(
                "The label {label} of Secret {at} names another Cluster."
            )));
        }
        let pem = BASE64_STANDARD.decode(self.data.pem).unwrap_or_default();
        Jwks::from_pem(&pem).map_err(|error| {
            Reason::SigningKeyInvalid.because(format_args!(
                "Mend the key `tls.crt` of Secret {at}, by which the agent joins: {error}."
            ))
        })
    }
}
