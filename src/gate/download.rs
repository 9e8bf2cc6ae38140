//! Tells a download from a request that may carry data out.

use crate::common::call::Call;

/// The arguments of `connect` that differ from one request to the next.
pub(super) const OF_REQUEST: [&str; 3] = ["method", "path", "url"];

/// Whether a `connect` is a GET, a HEAD or git's fetch.
pub fn is_download(connect: &Call) -> bool {
    match connect.text("method") {
        Some("GET" | "HEAD") => true,
        Some("POST") => connect.text("path").is_some_and(|path| path.ends_with("/git-upload-pack")),
        _ => false,
    }
}
