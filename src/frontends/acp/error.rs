//! The error with which a request is answered.

use std::fmt::Display;

use agent_client_protocol_schema::v1::{self, ErrorCode};
use serde_json::json;

use crate::common::text::visible;

/// Any other error converts to this as an internal one, so that `?` works.
#[derive(Debug)]
pub struct Error {
    code: ErrorCode,
    cause: String,
}

impl Error {
    pub fn new(code: ErrorCode, cause: impl Display) -> Self {
        Self { code, cause: format!("{cause:#}") }
    }

    pub fn invalid_request(cause: impl Display) -> Self {
        Self::new(ErrorCode::InvalidRequest, cause)
    }

    pub fn invalid_params(cause: impl Display) -> Self {
        Self::new(ErrorCode::InvalidParams, cause)
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self::new(ErrorCode::ResourceNotFound, cause)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(ErrorCode::InternalError, cause)
    }

    pub fn into_protocol(self) -> v1::Error {
        let cause = visible(&self.cause);
        // Some clients show only `data.details`, where the protocol's own libraries put the cause.
        let data = json!({"details": cause});
        v1::Error::new(self.code.into(), cause).data(data)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        Self::internal(error.into())
    }
}
