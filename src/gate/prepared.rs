//! A call that is ready to be judged: what it will do, how to show that to the person, and what carries it out.

use super::intent::Intent;
use super::layers::Layers;
use crate::common::call::ToolError;
use crate::host::FileChange;

/// What the person is shown of a call that they are asked about.
pub enum Preview {
    Text(String),
    /// Unified hunks, and the whole file if they are of one.
    Diff(String, Option<FileChange>),
}

type Previewer = Box<dyn Fn(&Layers) -> Result<Preview, ToolError> + Send + Sync>;

/// An intent with the action that carries it out. Only a `Permit` gives the action back.
pub struct Prepared<T> {
    pub intent: Intent,
    /// Tells the model of arguments that the tool does not have, and that were left out.
    pub note: Option<String>,
    pub(super) action: T,
    pub(super) preview: Option<Previewer>,
}

impl<T> Prepared<T> {
    pub fn new(intent: Intent, action: T) -> Self {
        Self { intent, note: None, action, preview: None }
    }

    /// The same call, with more done around its action.
    pub fn wrapped(self, wrap: impl FnOnce(T) -> T) -> Self {
        Self { action: wrap(self.action), ..self }
    }

    /// `preview` runs only if there is a question. Its error ends the call unasked, as one that could not work.
    pub fn previewed(self, preview: impl Fn(&Layers) -> Result<Preview, ToolError> + Send + Sync + 'static) -> Self {
        Self { preview: Some(Box::new(preview)), ..self }
    }
}
