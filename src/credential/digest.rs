//! A short digest, for telling whether something has changed without storing it.

pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut context = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    for part in parts {
        context.update(part.as_ref());
        context.update(&[0]);
    }
    hex::encode(&context.finish().as_ref()[..12])
}
