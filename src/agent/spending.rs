//! What the two models have used. `status` adds it up and holds it against the limit.

use std::sync::Arc;

use super::conversation::Spent;
use crate::model::{Metered, Usage};

#[derive(Default, Clone)]
pub struct Spending {
    pub policy_model: Option<Arc<Metered>>,
    /// What the latest request has used.
    pub request: Spent,
    /// What has been used since the start, over all conversations.
    pub(super) all: Usage,
    /// The acting model has replied, so that a cost should be known.
    pub(super) replied: bool,
}
