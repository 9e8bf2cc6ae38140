//! What the two models have used, and the limit on it.

use std::sync::Arc;

use super::conversation::Spent;
use crate::model::{Metered, Usage};

#[derive(Default, Clone)]
pub struct Spending {
    pub policy_model: Option<Arc<Metered>>,
    /// By the latest request.
    pub request: Spent,
    /// Since the start, over all conversations.
    pub(super) all: Usage,
    /// The acting model has replied, so that a cost should be known.
    pub(super) replied: bool,
}
