//! A file whose content an editor has sent with a message. It may differ from what is on disk, but reaches the model
//! only if `read_file` could have shown the file, and fires the same updates.

use std::path::Path;

use super::action::{Action, action};
use super::tool::Toolbox;
use crate::common::call::{Call, Effect, READ_FILE, ToolError};
use crate::executor::{CallContext, Prepare, Toolset};
use crate::gate::{Intent, Permit, Prepared, Scope};
use crate::host::Output;
use crate::workspace::PathError;

/// Answers a `read_file` with `content`.
pub struct Embedded<'a> {
    pub tools: &'a Toolbox,
    pub content: Output,
}

impl Prepare for Embedded<'_> {
    type Action = Action;

    fn prepare(&self, call: Call) -> Result<Prepared<Action>, ToolError> {
        let content = self.content.clone();
        let show = action(async move |_| content);
        match self.tools.workspace.resolve(Path::new(&call.string("file_path")?)) {
            // Nothing is opened, so it need not be within the tools' reach. The rules for its names still hold.
            Err(PathError::Outside(real)) => {
                let real = Call::with(READ_FILE, "file_path", real.to_string_lossy());
                let mut intent = Intent::plain(call).check(real, Scope::Person);
                intent.traits.effect = Effect::Reads;
                intent.traits.is_builtin = true;
                Ok(Prepared::new(intent, show))
            }
            _ => Ok(self.tools.prepare(call)?.wrapped(|_| show)),
        }
    }
}

impl Toolset for Embedded<'_> {
    type Output = Output;

    async fn run(&self, permit: Permit<Action>, context: &CallContext) -> Output {
        self.tools.run(permit, context).await
    }
}
