//! Cluster API's Secret `C-sa`. It also holds the cluster's private key, which is never decoded.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::{
    api::{Key, Problem, Reason},
    credential::Jwks,
};

#[derive(Deserialize)]
pub struct SigningKeyObject {
    #[serde(default)]
    data: PublicHalf,
}

#[derive(Default, Deserialize)]
struct PublicHalf {
    #[serde(default, rename = "tls.crt")]
    pem: String,
}

impl SigningKeyObject {
    pub fn jwks(self, at: &Key) -> Result<Jwks, Problem> {
        let pem = BASE64_STANDARD.decode(self.data.pem).unwrap_or_default();
        Jwks::from_pem(&pem).map_err(|error| {
            Reason::SigningKeyInvalid.because(format_args!(
                "Mend the key `tls.crt` of Secret {at}, by which the agent joins: {error}."
            ))
        })
    }
}
