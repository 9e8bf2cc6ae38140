//! The exit statuses that several commands share.

/// Exit statuses that several commands share.
pub(super) const FAILED: u8 = 1;
pub(super) const BAD_SETUP: u8 = 2;
pub(super) const TERMINATED: u8 = 3;
pub(super) const WAITING: u8 = 4;
