//! Names the kubeconfig key that is at fault. The libraries' messages are not shown, since they can
//! quote the file, and even a path may be a private key that was put in the wrong place.

use http::HeaderValue;
use kube::{
    client::{AuthError, RustlsTlsError},
    config::{KubeconfigError, LoadDataError},
};

const AUTHORITY: &str = "certificate-authority";
const CERTIFICATE: &str = "client-certificate";
const KEY: &str = "client-key";

/// The only words of the file that are safe to repeat.
const KEYS: &str = "apiVersion args as as-groups as-uid as-user-extra auth-provider \
    certificate-authority certificate-authority-data client-certificate client-certificate-data \
    client-key client-key-data cluster clusters colors command config context contexts \
    current-context disable-compression env exec extension extensions insecure-skip-tls-verify \
    installHint interactiveMode kind name namespace password preferences provideClusterInfo \
    proxy-url server tls-server-name token tokenFile user username users value";

/// Where the parser stopped, as a suffix for the error message.
pub fn place(error: &serde_saphyr::Error, text: &str) -> String {
    let Some(location) = error.location() else {
        return String::new();
    };
    let line = location.line() as usize;
    let column = location.column() as usize;
    if let serde_saphyr::Error::SerdeMissingField { field, .. } = error.without_snippet() {
        return format!(": `{field}` is missing near line {line}");
    }
    match last_key_before(text, line, column) {
        Some(key) => format!(": see `{key}`, near line {line}"),
        None => format!(": see line {line}"),
    }
}

/// The last known key up to this place. Lines and columns count from 1.
fn last_key_before(text: &str, line: usize, column: usize) -> Option<&str> {
    let mut lines: Vec<_> = text.lines().take(line).collect();
    if let Some(last) = lines.last_mut() {
        // The word at the column is kept whole, since it may itself be the key.
        let mut rest = last.char_indices().skip(column.saturating_sub(1));
        if let Some((end_of_word, _)) = rest.find(|(_, c)| *c == ' ') {
            *last = &last[..end_of_word];
        }
    }
    lines
        .into_iter()
        .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '-'))
        .rfind(|word| KEYS.split(' ').any(|key| key == *word))
}

pub fn of_loading(error: &KubeconfigError) -> String {
    let unreadable = |key: &str, error: &LoadDataError| match error {
        LoadDataError::DecodeBase64(_) => format!("`{key}-data` is not base64"),
        LoadDataError::ReadFile(cause, _) => format!("cannot read the file in `{key}`: {cause}"),
        LoadDataError::NoBase64DataOrFile => format!("`{key}` or `{key}-data` is missing"),
    };
    match error {
        KubeconfigError::LoadCertificateAuthority(error) => unreadable(AUTHORITY, error),
        KubeconfigError::LoadClientCertificate(error) => unreadable(CERTIFICATE, error),
        KubeconfigError::LoadClientKey(error) => unreadable(KEY, error),
        KubeconfigError::ParseCertificates(_) => format!("{} is not valid PEM", either(AUTHORITY)),
        KubeconfigError::MissingClusterUrl => "the cluster has no `server`".into(),
        KubeconfigError::ParseClusterUrl(cause) => format!("`server` is not a URL: {cause}"),
        KubeconfigError::ParseProxyUrl(cause) => {
            format!("`proxy-url`, or else HTTPS_PROXY, is not a URL: {cause}")
        }
        KubeconfigError::LoadClusterOfContext(name) => {
            format!("the context's `cluster` is {name:?}, which is not among `clusters`")
        }
        KubeconfigError::Parse(_) => "it is not valid YAML".into(),
        error => error.to_string(),
    }
}

/// Finds faults that kube accepts, and later panics or fails obscurely on.
pub fn overlooked(config: &kube::Config) -> Option<&'static str> {
    let server = &config.cluster_url;
    let user = &config.auth_info;
    // The token is a `SecretString`, which is readable here only by serialising it.
    let own_token = serde_json::json!(user)["token"].as_str().map(str::to_owned);
    let mut provided = user
        .auth_provider
        .iter()
        .flat_map(|provider| ["id-token", "access-token"].map(|key| provider.config.get(key)))
        .flatten();
    let is_garbled = |token: &String| HeaderValue::from_str(token).is_err();
    if !matches!(server.scheme_str(), Some("https" | "http")) {
        Some("`server` must be a URL that begins with https://")
    } else if own_token.as_ref().is_some_and(is_garbled) {
        Some("`token` holds a line break or another control character")
    } else if provided.any(is_garbled) {
        Some("the token of `auth-provider` holds a line break or another control character")
    } else if config.root_cert.as_ref().is_some_and(Vec::is_empty) && !config.accept_invalid_certs {
        Some("`certificate-authority` or `certificate-authority-data` holds no PEM certificate")
    } else {
        None
    }
}

/// `None` for an error that no kubeconfig key causes.
pub fn of_setup(error: &kube::Error) -> Option<String> {
    match error {
        kube::Error::InferKubeconfig(error) => Some(of_loading(error)),
        kube::Error::RustlsTls(error) => Some(of_tls(error)),
        kube::Error::HttpError(_) => {
            Some("`as`, `as-uid`, `as-groups` or `as-user-extra` is no header value".into())
        }
        _ => None,
    }
}

fn of_tls(error: &RustlsTlsError) -> String {
    let authority = either(AUTHORITY);
    let certificate = either(CERTIFICATE);
    let key = either(KEY);
    match error {
        RustlsTlsError::InvalidIdentityPem(_) => {
            format!("{key}, or {certificate}, is not valid PEM")
        }
        RustlsTlsError::MissingCertificate => format!("{certificate} holds no PEM certificate"),
        RustlsTlsError::MissingPrivateKey | RustlsTlsError::UnknownPrivateKeyFormat => {
            format!("{key} holds no unencrypted private key in PEM")
        }
        RustlsTlsError::InvalidPrivateKey(rustls::Error::InconsistentKeys(_)) => {
            format!("{key} is not the key of {certificate}")
        }
        RustlsTlsError::InvalidPrivateKey(rustls::Error::InvalidCertificate(cause)) => {
            format!("{certificate} is not an X.509 version 3 certificate: {cause}")
        }
        RustlsTlsError::InvalidPrivateKey(_) => {
            format!("{key} is damaged, or not RSA of 2048 bits or more, ECDSA or Ed25519")
        }
        RustlsTlsError::AddRootCertificate(cause) => format!("cannot use {authority}: {cause}"),
        RustlsTlsError::NoValidNativeRootCA(_) => {
            format!("{authority} is not set, and the system has no root certificates")
        }
        RustlsTlsError::InvalidServerName(_) => "`tls-server-name` is not a host name".into(),
    }
}

/// Rewords kube's error, which can quote what a credential plugin printed.
pub fn of_credentials(error: &AuthError) -> String {
    let cause = match error {
        AuthError::ReadTokenFile(cause, _) => format!("cannot read `tokenFile`: {cause}"),
        AuthError::InvalidBearerToken(_) => {
            "the token of `tokenFile` or `exec` holds a line break or another control character"
                .into()
        }
        AuthError::MissingCommand => "`exec` has no `command`".into(),
        AuthError::AuthExecStart(cause) => format!("cannot run the `command` of `exec`: {cause}"),
        AuthError::AuthExecRun { out, .. } => {
            format!("the `command` of `exec` ended with {}", out.status)
        }
        _ => "`exec` or `auth-provider` gives none that can be used".into(),
    };
    format!("the credentials for the API server cannot be loaded: {cause}")
}

/// For an untrusted server certificate, names the kubeconfig keys to check.
pub fn of_handshake(error: &rustls::Error) -> Option<String> {
    let authority = either(AUTHORITY);
    matches!(error, rustls::Error::InvalidCertificate(_))
        .then(|| format!("{error}; check `server`, `tls-server-name` and {authority}"))
}

/// Names both keys under which a kubeconfig can give this: as a file, or embedded.
fn either(key: &str) -> String {
    format!("`{key}` or `{key}-data`")
}
