//! Which of the usable ports a rank takes.

use super::endpoint::Endpoint;
use std::net::IpAddr;

/// Whether a list in the form of `NCCL_IB_HCA` lets a port be used: `NAME[:PORT],...` by prefix, after `=` by whole
/// name, and after `^` all the others.
pub fn is_allowed(list: &str, device: &str, port: u8) -> bool {
    let (excludes, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let matches = |entry: &str| {
        let mut fields = entry.split(':');
        let (name, only_port) = (fields.next().unwrap_or(""), fields.next().and_then(|port| port.parse().ok()));
        let is_named = if is_exact { device == name } else { !name.is_empty() && device.starts_with(name) };
        is_named && only_port.is_none_or(|only: u8| only == port)
    };
    list.is_empty() || list.split(',').any(matches) != excludes
}

/// The entry with the `address` that is known to reach the peers. Without one, ranks take turns among the ports that
/// are likeliest to.
pub fn pick(mut entries: Vec<Endpoint>, address: Option<IpAddr>, turn: usize) -> Option<Endpoint> {
    let merit = |entry: &Endpoint| {
        let own = entry.gid.to_canonical();
        (Some(own) == address, entry.fabric, own.is_ipv4(), !entry.gid.is_unicast_link_local())
    };
    let best = entries.iter().map(merit).max()?;
    entries.retain(|entry| merit(entry) == best);
    entries.dedup_by_key(|entry| entry.port_name());
    Some(entries.swap_remove(turn % entries.len()))
}

#[cfg(test)]
mod tests {
    use super::super::Tuning;
    use super::super::endpoint::Fabric;
    use super::*;

    fn entry(device: &str, gid_index: u8, fabric: Fabric, gid: &str) -> Endpoint {
        Endpoint {
            device: device.to_owned(),
            port: 1,
            gid_index,
            gid: gid.parse().unwrap(),
            fabric,
            lid: 0,
            needs_global_header: false,
            mtu_code: 3,
            max_message_bytes: 1,
            tuning: Tuning::new(None, None, |_| None).unwrap(),
        }
    }

    #[test]
    fn the_entry_that_is_likeliest_to_reach_the_peer_is_picked() {
        let table = [
            entry("a", 0, Fabric::RoceV2, "fe80::1"),
            entry("a", 1, Fabric::RoceV2, "2001:db8::1"),
            entry("a", 2, Fabric::RoceV2, "::ffff:192.0.2.1"),
            entry("a", 3, Fabric::RoceV2, "::ffff:198.51.100.1"),
            entry("a", 4, Fabric::InfiniBand, "fe80::2"),
        ];
        let index = |count: usize, address: &str| {
            pick(table[..count].to_vec(), address.parse().ok(), 1).map(|entry| entry.gid_index)
        };
        assert_eq!([0, 1, 2, 4, 5].map(|count| index(count, "127.0.0.1")), [None, Some(0), Some(1), Some(2), Some(4)]);
        assert_eq!(index(5, "198.51.100.1"), Some(3));
    }

    #[test]
    fn ranks_take_turns_among_equally_good_ports() {
        let table = vec![
            entry("a", 0, Fabric::InfiniBand, "fe80::1"),
            entry("b", 0, Fabric::RoceV2, "::ffff:192.0.2.1"),
            entry("c", 0, Fabric::InfiniBand, "fe80::2"),
        ];
        assert_eq!([0, 1, 2].map(|turn| pick(table.clone(), None, turn).unwrap().device), ["a", "c", "a"]);
    }

    #[test]
    fn a_list_of_adapters_is_read_as_nccl_reads_it() {
        for (list, expected) in [
            ("", [true, true, true]),
            ("mlx5_1", [true, true, false]),
            ("=mlx5_1,mlx5_2:2", [true, false, false]),
            ("^=mlx5_1", [false, true, true]),
            ("mlx5_2:1", [false, false, true]),
        ] {
            assert_eq!(["mlx5_1", "mlx5_10", "mlx5_2"].map(|device| is_allowed(list, device, 1)), expected, "{list}");
        }
    }

    #[test]
    fn infiniband_is_routed_globally_only_where_it_has_to_be() {
        let own = entry("a", 0, Fabric::InfiniBand, "fe80::1");
        let (near, far) = ("fe80::2".parse().unwrap(), "fe80:0:0:1::2".parse().unwrap());
        assert!(!own.routes_globally(near, false) && own.routes_globally(far, false));
        assert!(own.routes_globally(near, true));
        assert!(Endpoint { needs_global_header: true, ..own }.routes_globally(near, false));
        assert!(entry("a", 0, Fabric::RoceV2, "fe80::1").routes_globally(near, false));
    }
}
