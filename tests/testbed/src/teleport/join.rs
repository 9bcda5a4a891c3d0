//! Who may join as a bot, whichever route the join takes.

use chrono::{DateTime, Utc};
use tonic::Status;

use super::{BotToken, CLUSTER_NAME, Claims, Defect, Shared, Teleport, pki};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinRoute {
    Service,
    Https,
}

/// A join that succeeded, and so made a bot instance.
#[derive(Clone, Debug)]
pub struct Join {
    pub route: JoinRoute,
    pub token: String,
    pub instance: String,
}

pub(super) struct Applicant<'a> {
    pub route: JoinRoute,
    pub token: &'a str,
    pub role: &'a str,
    pub jwt: &'a str,
    /// A SubjectPublicKeyInfo, in DER.
    pub public_key: &'a [u8],
    pub expires: Option<DateTime<Utc>>,
}

/// Each is in PEM.
pub(super) struct Admitted {
    pub leaf: String,
    /// The user CA comes before the host CAs.
    pub cas: [String; 2],
}

impl Teleport {
    /// Oldest first.
    pub fn joins(&self) -> Vec<Join> {
        self.shared.state().joins.clone()
    }
}

impl Shared {
    pub(super) fn bot_token(&self, name: &str, role: &str) -> Result<BotToken, Status> {
        let tokens = &self.setup().settings.bot_tokens;
        let token = if self.has(Defect::AnyTokenJoins) {
            tokens.get(name).or(tokens.values().next())
        } else {
            tokens.get(name)
        };
        let token = token.ok_or_else(|| Status::permission_denied("token expired or not found"))?;
        if role != "Bot" {
            return Err(invalid(format!("the token does not allow role {role:?}")));
        }
        Ok(token.clone())
    }

    pub(super) fn admit_bot(&self, applicant: &Applicant) -> Result<Admitted, Status> {
        let setup = self.setup();
        let token = self.bot_token(applicant.token, applicant.role)?;
        token.trust.admit(applicant.jwt)?;
        if !setup.settings.bots.contains_key(&token.bot) {
            return Err(Status::not_found(format!("bot {:?} not found", token.bot)));
        }
        let user = format!("bot-{}", token.bot);
        let instance = if self.has(Defect::OneInstance) {
            "one".into()
        } else {
            instance_id()
        };
        let asked = applicant
            .expires
            .unwrap_or(pki::expiry(chrono::TimeDelta::hours(1)));
        let claims = Claims {
            roles: vec![user.clone()],
            user,
            route: CLUSTER_NAME.into(),
            pin: None,
            kubernetes_only: false,
            may_reissue: true,
            is_impersonated: false,
            instance,
            join_token: applicant.token.into(),
            expires: asked.min(pki::expiry(setup.settings.max_bot_ttl)),
        };
        if let Some(lock) = self.lock_on(&claims) {
            return Err(Status::permission_denied(format!(
                "lock targeting {:?} is in force: {}",
                lock.target, lock.message
            )));
        }
        let user_ca = setup.authorities.user();
        let leaf = user_ca
            .issue(&claims, applicant.public_key)
            .map_err(|error| Status::unknown(error.to_string()))?;
        let join = Join {
            route: applicant.route,
            token: claims.join_token,
            instance: claims.instance,
        };
        self.change(|state| state.joins.push(join));
        Ok(Admitted {
            leaf,
            cas: [user_ca.pem(), setup.authorities.host_pems()],
        })
    }
}

/// The type of a key in SSH's wire format, if its fields fill it exactly.
pub(super) fn ssh_key_type(key: &[u8]) -> Option<&[u8]> {
    let mut fields = Vec::new();
    let mut rest = key;
    while let Some((length, tail)) = rest.split_first_chunk() {
        let (field, tail) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field);
        rest = tail;
    }
    match (rest, &fields[..]) {
        ([], [key_type, _, ..]) => Some(key_type),
        _ => None,
    }
}

pub(super) fn instance_id() -> String {
    let id = format!("{:032x}", fastrand::u128(..));
    [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-")
}

pub(super) fn invalid(cause: impl ToString) -> Status {
    Status::invalid_argument(cause.to_string())
}
