//! The ServiceAccount token that a bot joins with.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use tokio::task::spawn_blocking;

use crate::input::text;

/// Kubernetes' tokens have about a kilobyte.
const MAX_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("cannot use --join-jwt-file {}: {cause}", path.display())]
pub struct JwtError {
    path: PathBuf,
    cause: String,
}

/// Call it for each join, since the kubelet replaces the file every few minutes.
pub async fn read(path: &Path) -> Result<String, JwtError> {
    let error = |cause: &dyn ToString| JwtError {
        path: path.into(),
        cause: cause.to_string(),
    };
    // Tokio's own `File` would go to another thread and back for each system call.
    let file = path.to_owned();
    let reading = spawn_blocking(move || {
        let mut bytes = Vec::new();
        File::open(file)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        io::Result::Ok(bytes)
    });
    let read = reading.await.map_err(|cause| error(&cause))?;
    let bytes = read.map_err(|cause| error(&cause.kind()))?;
    match text::decode(&bytes) {
        // Any other content could be a secret, which must not be sent to Teleport's audit log.
        Some(text) if is_jwt(text.trim()) => Ok(text.trim().to_owned()),
        _ => Err(error(&"it holds no JWT")),
    }
}

fn is_jwt(text: &str) -> bool {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_part = |part: &str| !part.is_empty() && part.bytes().all(is_base64);
    text.split('.').count() == 3 && text.split('.').all(is_part)
}
