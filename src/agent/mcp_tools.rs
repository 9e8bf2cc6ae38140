//! The tools of MCP servers, which come and go between requests.

use tokio_util::sync::CancellationToken;

use super::state::Agent;
use crate::common::call::ToolDefinition;
use crate::tools::mcp::{server_of, without_descriptions};

impl Agent {
    /// Takes up the tools that the servers have now.
    pub(super) async fn refresh_mcp_tools(&mut self, cancel: &CancellationToken) {
        let Some(servers) = &mut self.servers else { return };
        self.tools.set_external(cancel.run_until_cancelled(servers.tools(&self.gate)).await.unwrap_or_default());
        if self.renew_plan().is_err() {
            self.tools.set_external(Vec::new());
        }
    }

    /// What the policy model may know. Even the name of an outside tool counts only once the person has written it.
    pub(super) fn trusted_tools(&self) -> Vec<ToolDefinition> {
        let layers = self.gate.layers();
        let trusted = |tool: ToolDefinition| match server_of(tool.name()) {
            Some(_) => layers.may_permit(&tool).then(|| without_descriptions(&tool)),
            None => Some(tool),
        };
        self.tools.policy_names().into_iter().filter_map(trusted).collect()
    }
}
