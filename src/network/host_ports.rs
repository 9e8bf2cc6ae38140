//! Tells where the host's own programs listen, without connecting to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use crate::common::state::lock;

static CLAIMED: Mutex<Vec<u16>> = Mutex::new(Vec::new());

/// Marks a port of the host as one that only leads back into the sandbox.
pub struct Claim(pub u16);

impl Claim {
    pub fn new(port: u16) -> Self {
        lock(&CLAIMED).push(port);
        Self(port)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = lock(&CLAIMED);
        if let Some(index) = claimed.iter().position(|port| *port == self.0) {
            claimed.swap_remove(index);
        }
    }
}

/// The addresses at which the host listens on `port`; all of them if that cannot be told.
pub fn listeners(port: u16) -> Vec<IpAddr> {
    let claimed = lock(&CLAIMED);
    if claimed.contains(&port) {
        return Vec::new();
    }
    let Ok(v4) = std::fs::read_to_string("/proc/net/tcp") else { return vec![Ipv6Addr::UNSPECIFIED.into()] };
    let table = v4 + &std::fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
    let port = format!(":{port:04X}");
    let address = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        // `0A` is the state of a socket that listens.
        [_, local, _, "0A", ..] => parse(local.strip_suffix(&port)?),
        _ => None,
    };
    table.lines().filter_map(address).collect()
}

/// Whether one of `listeners` would take a connection to `address`.
pub fn accepts(listeners: &[IpAddr], address: IpAddr) -> bool {
    let is_wildcard = |bound: &IpAddr| bound.is_unspecified() && (bound.is_ipv6() || address.is_ipv4());
    listeners.iter().any(|bound| *bound == address || is_wildcard(bound))
}

/// The kernel writes an address as 32-bit words in the machine's byte order.
fn parse(hex: &str) -> Option<IpAddr> {
    let word = |index: usize| Some(u32::from_str_radix(hex.get(index * 8..index * 8 + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..hex.len() / 8).map(word).collect::<Option<Vec<_>>>()?.concat();
    match bytes.first_chunk::<16>() {
        Some(v6) => Some(Ipv6Addr::from(*v6).to_canonical()),
        None => Some(Ipv4Addr::from(*bytes.first_chunk::<4>()?).into()),
    }
}
