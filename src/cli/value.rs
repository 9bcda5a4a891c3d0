//! Parsers for the values of flags.

use std::time::Duration;

use rustls::pki_types::DnsName;

use super::error::Failure;
use crate::{api::names, input::duration};

pub fn given(text: Option<&str>) -> Option<String> {
    text.map(str::trim)
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}

pub fn at_least(minimum: &'static str) -> impl Fn(&str) -> Result<Duration, Failure> + Clone {
    move |text| match duration::parse(text)? {
        given if given < duration::parse(minimum)? => {
            Err(format!("it must be at least {minimum}").into())
        }
        given => Ok(given),
    }
}

pub fn namespace(text: &str) -> Result<String, String> {
    checked(
        text,
        names::is_dns_label,
        "at most 63 lower-case letters, digits and inner '-'",
    )
}

pub fn name(text: &str) -> Result<String, String> {
    checked(
        text,
        names::is_dns_name,
        "lower-case letters, digits, and inner '-' or '.'",
    )
}

/// Has no length limit, since a Cluster whose name is too long has a status that says so.
pub fn any_name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_name =
        text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed);
    is_name
        .then(|| text.into())
        .ok_or("a name is lower-case letters, digits, dashes and dots")
}

pub fn label_value(text: &str) -> Result<String, String> {
    checked(
        text,
        names::is_label_value,
        "at most 63 letters, digits, and inner '-', '_' or '.'",
    )
}

pub fn join_token(text: &str) -> Result<String, String> {
    let is_key = |text: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.@:+".contains(c))
    };
    checked(text, is_key, "letters, digits and any of -_.@:+")
}

pub fn server_name(text: &str) -> Result<String, String> {
    checked(text, |text| DnsName::try_from(text).is_ok(), "a DNS name")
}

pub fn chart_repo(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_end_matches('/');
    let url = text
        .parse::<http::Uri>()
        .ok()
        .filter(|url| matches!(url.scheme_str(), Some("https" | "oci")))
        .ok_or("expected a URL that starts with https:// or oci://")?;
    if url
        .authority()
        .is_some_and(|authority| authority.as_str().contains('@'))
    {
        return Err("the URL is copied into every tenant's namespace, so it may hold no password");
    }
    Ok(text.to_owned())
}

pub fn chart_version(text: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "expected auto or one version, such as 18.7.6; \
        with a range, agents would upgrade by themselves";
    let version = semver::Version::parse(without_v(text)).map_err(|_| EXPECTED)?;
    Ok(version.to_string())
}

/// Empty stands for none.
pub fn image_tag(text: &str) -> Result<String, &'static str> {
    let tag = without_v(text);
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (tag.len() <= 128 && tag.chars().all(allowed))
        .then(|| tag.to_owned())
        .ok_or("expected an image tag, such as 18.7.6")
}

/// Teleport's releases are called v18.7.6, and its images and charts 18.7.6.
fn without_v(text: &str) -> &str {
    let text = text.trim();
    match text.strip_prefix(['v', 'V']) {
        Some(rest) if rest.starts_with(|first: char| first.is_ascii_digit()) => rest,
        _ => text,
    }
}

fn checked(text: &str, is_valid: fn(&str) -> bool, expected: &str) -> Result<String, String> {
    given(Some(text))
        .filter(|text| is_valid(text))
        .ok_or_else(|| format!("expected {expected}"))
}
