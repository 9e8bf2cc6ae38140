//! The tools of MCP servers, which come and go between requests.

use tokio_util::sync::CancellationToken;

use super::state::Agent;
use crate::common::call::ToolDefinition;
use crate::tools::mcp::{server_of, without_descriptions};

impl Agent {
    /// Takes up the tools that the servers have now.
    pub(super) async fn refresh_mcp_tools(&mut self, cancel: &CancellationToken) {
        let Some(servers) = &mut self.servers else { return };
        let offered = cancel.run_until_cancelled(servers.tools(&self.gate)).await.unwrap_or_default();
        tracing::debug!(tools = offered.len(), "the MCP servers' tools are taken up");
        self.tools.set_external(offered);
        if let Err(error) = self.renew_plan() {
            tracing::debug!(%error, "plan mode cannot cover the MCP servers' tools, so they are left out");
            self.tools.set_external(Vec::new());
        }
    }

    /// What the policy model may know. Even the name of an outside tool counts only once the person has written it.
    pub(super) fn trusted_tools(&self) -> Vec<ToolDefinition> {
        let layers = self.gate.layers();
        let mut trusted = Vec::new();
        for tool in self.tools.policy_names() {
            if server_of(tool.name()).is_none() {
                trusted.push(tool);
            } else if layers.may_permit(&tool) {
                trusted.push(without_descriptions(&tool));
            }
        }
        trusted
    }
}
