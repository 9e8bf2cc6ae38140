//! Has a model write a policy for a request.

use std::sync::Arc;

use crate::common::call::ToolDefinition;
use crate::model::task_policy::{PolicyWriter, TrustedInput, UserMessage};
use crate::model::{Client, Endpoint};
use crate::policy::Policy;

/// A model behind an OpenAI-compatible endpoint, which writes policies. It needs a tokio runtime.
pub struct PolicyModel(PolicyWriter);

/// Why there is no policy. The text never holds the key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GenerateError(String);

impl PolicyModel {
    /// `api_base` is like `http://localhost:11434/v1`. Nothing is sent yet.
    pub fn new(api_base: &str, key: Option<&str>, model: &str) -> Result<Self, GenerateError> {
        let base = api_base.parse().map_err(|error| GenerateError(format!("`{api_base}` is no endpoint: {error}")))?;
        let endpoint = Endpoint::new(base, key.map(str::to_owned));
        let client = Client::new(endpoint).map_err(|error| GenerateError(error.to_string()))?;
        Ok(Self(PolicyWriter { model: Arc::new(client), name: model.to_owned() }))
    }

    /// A policy for `request`, which must be the person's own words. An invalid proposal goes back twice.
    pub async fn generate(&self, request: &str, tools: &[ToolDefinition]) -> Result<Policy, GenerateError> {
        let trusted = TrustedInput::new(vec![UserMessage::typed(request.to_owned())], tools.into());
        let proposal = self.0.first_policy(&trusted).await.map_err(|error| GenerateError(error.to_string()))?;
        // The caller could not tell part of a policy from a whole one.
        proposal.fault.map_or(Ok(proposal.policy), |fault| Err(GenerateError(fault.to_string())))
    }
}
