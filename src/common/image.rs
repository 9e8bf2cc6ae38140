//! An image in the form in which it is stored and sent to a model. `tools/images.rs` makes one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// An image that is within the services' limits.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub width: u32,
    pub height: u32,
    /// The file, in base64.
    pub data: Arc<str>,
}

impl Image {
    /// About what it takes of the context. That follows from its area, whatever the size of the file.
    pub fn tokens(&self) -> usize {
        const PIXELS_A_TOKEN: u32 = 750;
        /// What OpenAI charges for the smallest image.
        const LEAST: u32 = 85;
        (self.width.saturating_mul(self.height) / PIXELS_A_TOKEN).max(LEAST) as usize
    }

    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }
}
