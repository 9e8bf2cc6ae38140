//! The modes that an editor offers for a session: the default one, and plan mode.

use agent_client_protocol_schema::v1::{CurrentModeUpdate, SessionMode, SessionModeState, SessionUpdate};

use crate::gate::Gate;

pub const DEFAULT: &str = "default";
pub const PLAN: &str = "plan";

pub fn current(gate: &Gate) -> &'static str {
    if gate.layers().is_planning() { PLAN } else { DEFAULT }
}

/// The modes on offer, and the present one.
pub fn state(gate: &Gate) -> SessionModeState {
    let modes = vec![
        SessionMode::new(DEFAULT, "Default").description("Do what the policy allows"),
        SessionMode::new(PLAN, "Plan").description("Look and plan, but change nothing"),
    ];
    SessionModeState::new(current(gate), modes)
}

/// The update that tells the editor of the present mode.
pub fn update(gate: &Gate) -> SessionUpdate {
    SessionUpdate::CurrentModeUpdate(CurrentModeUpdate::new(current(gate)))
}
