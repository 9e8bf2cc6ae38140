//! Why a path is closed to tools.

use std::path::PathBuf;

use crate::common::text::clip;

/// Why a path is closed to tools.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    /// With the resolved path.
    #[error("`{}` is outside the workspace", clip(&.0.to_string_lossy(), 200))]
    Outside(PathBuf),
    /// With the resolved path.
    #[error("`{}` is one of Progent's own files, which no tool may touch", clip(&.0.to_string_lossy(), 200))]
    Protected(PathBuf),
    /// With the cause.
    #[error("the path cannot be used: {0}")]
    Invalid(String),
}
