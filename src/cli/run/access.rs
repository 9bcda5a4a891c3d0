//! The flags for berth's own join, access levels and grants.

use std::{collections::BTreeMap, path::PathBuf};

use clap::{builder::RangedU64ValueParser, error::ErrorKind};

use crate::{
    api::{Level, Source, retry::GRANT_JOINS_PER_MINUTE},
    cli::{error::Failure, value::join_token},
    controller::IdentitySource,
    plan::GrantLimits,
};

const HEADING: &str = "Joining and grants";
const JWT_FILE: &str = "/var/run/secrets/teleport/token";

#[derive(clap::Args)]
#[group(id = "access")]
pub struct Args {
    /// Join Teleport as a bot with this token, in place of reading an identity
    #[arg(help_heading = HEADING, long, env = "BERTH_JOIN_TOKEN", value_name = "NAME")]
    #[arg(value_parser = join_token, conflicts_with_all = ["identity_secret", "identity_file"])]
    join_token: Option<String>,

    /// The ServiceAccount token to join with, read anew for each join
    #[arg(help_heading = HEADING, long, env = "BERTH_JOIN_JWT_FILE")]
    #[arg(value_name = "PATH", default_value = JWT_FILE)]
    join_jwt_file: PathBuf,

    /// The most joins in a minute: by default 1000 through the JoinService, and 100 over HTTPS
    #[arg(help_heading = HEADING, long, env = "BERTH_JOIN_RATE", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=60_000))]
    pub join_rate: Option<u32>,

    /// A level and the join token of its bot; repeatable. Unless it is given here, the level
    /// `default` has the token <join token>-default
    #[arg(help_heading = HEADING, long, env = "BERTH_ACCESS_LEVEL")]
    #[arg(value_name = "NAME=TOKEN", value_delimiter = ',', value_parser = level)]
    access_level: Vec<(Level, String)>,

    /// The most grants of one namespace that get a kubeconfig
    #[arg(help_heading = HEADING, long, env = "BERTH_MAX_GRANTS")]
    #[arg(value_name = "COUNT", default_value = "100", value_parser = up_to(1000))]
    max_grants: usize,

    /// The most unexpired certificates, locked ones included, of one namespace's grants
    #[arg(help_heading = HEADING, long, env = "BERTH_MAX_GRANT_CERTIFICATES")]
    // So many fit in one ledger.
    #[arg(value_name = "COUNT", default_value = "500", value_parser = up_to(2000))]
    max_grant_certificates: usize,

    /// The most joins a minute for one namespace's grants
    #[arg(help_heading = HEADING, long, env = "BERTH_MAX_GRANT_JOINS")]
    #[arg(value_name = "COUNT", default_value_t = GRANT_JOINS_PER_MINUTE)]
    #[arg(value_parser = up_to(100))]
    max_grant_joins: usize,
}

impl Args {
    pub fn identity(&self) -> Option<IdentitySource> {
        Some(IdentitySource::Join {
            token: self.join_token.clone()?,
            jwt_file: self.join_jwt_file.clone(),
        })
    }

    pub fn limits(&self) -> GrantLimits {
        GrantLimits {
            grants: self.max_grants,
            certificates: self.max_grant_certificates,
            joins_per_minute: self.max_grant_joins,
        }
    }

    pub fn levels(&self, source: Source) -> Result<BTreeMap<Level, String>, clap::Error> {
        let conflict = |message: &str| Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        let mut levels = BTreeMap::from_iter(self.access_level.iter().cloned());
        let Some(join_token) = &self.join_token else {
            if !levels.is_empty() || self.join_jwt_file.as_os_str() != JWT_FILE {
                return conflict("'--access-level' and '--join-jwt-file' need '--join-token'");
            }
            if self.join_rate.is_some() {
                return conflict("'--join-rate' needs '--join-token'");
            }
            return Ok(levels);
        };
        if self
            .access_level
            .iter()
            .any(|(level, token)| levels[level] != *token)
        {
            return conflict("'--access-level' gives one level two tokens");
        }
        if levels.values().any(|token| token == join_token) {
            return conflict(
                "'--access-level' may not use the token of '--join-token', whose bot manages \
                 tokens and locks",
            );
        }
        let default = Level::default();
        let usual = default.usual_token(join_token);
        match source {
            Source::Direct => {
                levels.entry(default).or_insert(usual);
            }
            Source::Tbot if levels.contains_key(&default) => {
                return conflict(
                    "with '--credentials=tbot' the level default comes from tbot; take it out of \
                     '--access-level'",
                );
            }
            Source::Tbot => {}
        }
        Ok(levels)
    }
}

fn level(text: &str) -> Result<(Level, String), Failure> {
    let (name, token) = text.split_once('=').ok_or("expected NAME=TOKEN")?;
    Ok((name.trim().parse()?, join_token(token)?))
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}
