//! Host names and addresses, as pure functions.
//!
//! Invariant: all spellings of one host become the same text before a policy sees them.

use std::net::{IpAddr, Ipv4Addr};

use url::Host;

/// The one spelling that policies see: lower case, no final dot, an address in its usual form.
pub fn normal_host(host: &str) -> Option<String> {
    match Host::parse(host).ok()? {
        Host::Domain(name) => Some(name.trim_end_matches('.').to_owned()).filter(|name| !name.is_empty()),
        Host::Ipv4(address) => Some(address.to_string()),
        Host::Ipv6(address) => Some(address.to_canonical().to_string()),
    }
}

/// The address that `host` stands for without a look-up.
pub fn literal(host: &str) -> Option<IpAddr> {
    if host == "localhost" || host.ends_with(".localhost") {
        Some(Ipv4Addr::LOCALHOST.into())
    } else {
        host.parse().ok()
    }
}

/// Whether the address is this machine or on a network that it is trusted in, and not on the internet.
pub fn is_inward(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let special =
                matches!(v4.octets(), [0 | 224..=255, ..] | [100, 64..=127, ..] | [198, 18..=19, ..] | [192, 0, 0, _]);
            special || v4.is_loopback() || v4.is_private() || v4.is_link_local()
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_inward(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => !(0x2000..0x4000).contains(&first),
        },
    }
}

/// Whether `text`, such as a command or a rule, speaks of this machine.
pub fn mentions_loopback(text: &str) -> bool {
    ["localhost", "127.", "127\\", "::1"].iter().any(|name| text.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_inward_address_is_one() {
        let inward = "localhost LOCALHOST. a.localhost 127.1 0x7f.1 2130706433 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 \
            169.254.169.254 100.64.0.1 [::1] [::] [::ffff:10.0.0.1] [fe80::1] [fd00::1] [64:ff9b::a00:1] [2002:a00:1::]";
        let is = |host| literal(&normal_host(host).unwrap()).is_some_and(is_inward);
        assert_eq!(inward.split(' ').find(|host| !is(host)), None);
        assert_eq!(
            "8.8.8.8 172.32.0.1 [2606:4700::1] [64:ff9b::808:808] example.com".split(' ').find(|host| is(host)),
            None
        );
        assert_eq!((normal_host("Example.COM."), normal_host("a b")), (Some("example.com".into()), None));
    }
}
