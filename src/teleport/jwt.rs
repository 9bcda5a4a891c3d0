//! The ServiceAccount token that a bot joins with.

use std::{
    io,
    path::{Path, PathBuf},
};

use tokio::{fs::File, io::AsyncReadExt};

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
    let mut bytes = Vec::new();
    let reading = async {
        File::open(path)
            .await?
            .take(MAX_BYTES)
            .read_to_end(&mut bytes)
            .await
    };
    reading.await.map_err(|it: io::Error| error(&it.kind()))?;
    // Any other content could be a secret, which must not be sent to Teleport's audit log.
    let is_part = |part: &str| {
        !part.is_empty()
            && part
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    (text::decode(&bytes).map(|it| it.trim().to_owned()))
        .filter(|jwt| jwt.split('.').count() == 3 && jwt.split('.').all(is_part))
        .ok_or_else(|| error(&"it holds no JWT"))
}
