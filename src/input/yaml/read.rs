//! Reads YAML within limits, with errors that quote nothing of the input.

use std::{borrow::Cow, fmt};

use serde::de::DeserializeOwned;
use serde_saphyr::{
    DuplicateKeyPolicy, Error, Options,
    budget::BudgetBreach,
    granit_parser::{Event, Parser, ScalarStyle},
};

use crate::input::text;

/// As much as a ConfigMap or a Secret can hold.
pub const MAX_BYTES: usize = 1 << 20;
pub const MAX_DEPTH: usize = 64;
pub const MAX_NODES: usize = 100_000;
/// The total number of parser events that aliases may repeat.
pub const MAX_ALIAS_EXPANSION: usize = 20_000;
/// A few aliases of one long string would otherwise fill the memory.
const MAX_EXPANDED_BYTES: usize = 4 * MAX_BYTES;

/// Holds nothing of the input, which may contain keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub struct YamlError {
    pub cause: Cause,
    pub line: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("larger than {MAX_BYTES} bytes")]
    TooLarge,
    #[error("nested deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("more than {MAX_NODES} values")]
    TooManyValues,
    #[error("aliases expand too far")]
    AliasExpansion,
    #[error("not UTF-8 text, nor UTF-16 with a byte order mark")]
    Encoding,
    #[error("empty")]
    Empty,
    #[error("more than one YAML document")]
    SeveralDocuments,
    #[error("invalid YAML syntax (check indentation, tabs, quotes and brackets)")]
    Syntax,
    #[error("a key appears twice")]
    DuplicateKey,
    #[error("an alias refers to no earlier anchor")]
    UnknownAnchor,
    #[error("the key `{0}` is missing")]
    MissingKey(&'static str),
    #[error("a value has the wrong type")]
    WrongType,
}

/// Reads one YAML or JSON document. Input with no content reads as null.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, YamlError> {
    let mut documents: Vec<T> = documents(&decode(bytes)?, options())?;
    match documents.pop() {
        Some(document) if documents.is_empty() => Ok(document),
        Some(_) => Err(Cause::SeveralDocuments.into()),
        None => T::deserialize(serde_json::Value::Null).map_err(|_| Cause::Empty.into()),
    }
}

/// Reads every document by Helm's rules, which are those of YAML 1.1 and allow a repeated key.
pub fn parse_as_helm(bytes: &[u8]) -> Result<Vec<serde_json::Value>, YamlError> {
    let mut options = options();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.legacy_octal_numbers = true;
    documents(&quote_overflows(&decode(bytes)?), options)
}

/// A commit such as 7e30415 looks like a number too large to hold. Helm keeps it as text, and the
/// library has no option that does.
fn quote_overflows(text: &str) -> String {
    let overflows = |word: &str| {
        word.contains(|c: char| c.is_ascii_digit()) && word.parse().is_ok_and(f64::is_infinite)
    };
    let mut quoted = String::with_capacity(text.len());
    let mut copied = 0;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let Event::Scalar(word, ScalarStyle::Plain, ..) = event
            && overflows(&word)
            && let Some(range) = span.byte_range()
        {
            quoted.extend([&text[copied..range.start], "'", &word, "'"]);
            copied = range.end;
        }
    }
    quoted + &text[copied..]
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Cause> {
    if bytes.len() > MAX_BYTES {
        return Err(Cause::TooLarge);
    }
    text::decode(bytes).ok_or(Cause::Encoding)
}

/// Skips empty documents, such as the one after a trailing `---`.
fn documents<T: DeserializeOwned>(text: &str, options: Options) -> Result<Vec<T>, YamlError> {
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| YamlError {
        cause: cause(&error),
        line: error.location().map(|location| location.line()),
    })
}

fn options() -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_EXPANDED_BYTES,
            max_recorded_anchor_bytes: MAX_EXPANDED_BYTES,
            max_recorded_anchor_events: MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: MAX_ALIAS_EXPANSION,
        },
        emit_comments: false,
        with_snippet: false,
    }
}

fn cause(error: &Error) -> Cause {
    match error {
        Error::AliasError { error, .. } => cause(error),
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => Cause::TooDeep,
            BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => Cause::TooManyValues,
            BudgetBreach::Documents { .. } => Cause::SeveralDocuments,
            _ => Cause::AliasExpansion,
        },
        Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. }
        | Error::RecursiveReferencesRequireWeakTypes { .. } => Cause::AliasExpansion,
        // The scanner looks ahead through brackets, and so hits its own depth limit before ours.
        Error::ExternalMessage { msg, .. } if msg.contains("recursion limit") => Cause::TooDeep,
        Error::ExternalMessage { .. }
        | Error::Eof { .. }
        | Error::FoldedBlockScalarMustIndentContent { .. } => Cause::Syntax,
        Error::DuplicateMappingKey { .. } => Cause::DuplicateKey,
        Error::UnknownAnchor { .. } => Cause::UnknownAnchor,
        Error::SerdeMissingField { field, .. } => Cause::MissingKey(field),
        _ => Cause::WrongType,
    }
}

impl From<Cause> for YamlError {
    fn from(cause: Cause) -> Self {
        Self { cause, line: None }
    }
}

impl fmt::Display for YamlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.cause),
            None => self.cause.fmt(f),
        }
    }
}
