//! Makes and connects the queue pairs, and says what stands in the way.

use super::{DEPTH, Endpoint, Lane, NOTE_BYTES, Rdma, RdmaOptions, STAGING_BYTES};
use crate::error::{Doing, Error, Result};
use crate::sys::mapping::Mapping;
use crate::sys::verbs::{Keys, Queues, Route};
use crate::transport::{FLAGS_PER_PEER, spin::Spin};
use crate::world::World;
use hangdog_model::words;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io;
use std::net::Ipv6Addr;

/// What a rank's peers need to reach it.
#[derive(Serialize, Deserialize)]
struct Card {
    port_name: String,
    fabric: String,
    gid: Ipv6Addr,
    lid: u16,
    needs_global_header: bool,
    mtu_code: u32,
    window: u64,
    window_key: u32,
    /// For each other rank, in order.
    queue_pairs: Vec<u32>,
}

/// Says what RDMA would run on here, or why it cannot and what to do about that.
pub fn rdma_status() -> Result<String> {
    let endpoint = Endpoint::choose(&RdmaOptions::default(), None, 0)?;
    let (mut queues, memory) = (open(&endpoint, 1)?, Mapping::create(STAGING_BYTES).doing("allocate memory")?);
    queues.register_mapping(&memory, true).map_err(refusal("register memory", &endpoint))?;
    add_pair(&mut queues, &endpoint)?;
    let limit =
        getrlimit(Resource::Memlock).current.map(|bytes| format!("; memlock is limited to {}", words::bytes(bytes)));
    Ok(format!("{endpoint}{}", limit.unwrap_or_default()))
}

/// For a step of the set-up. Queues are locked in memory as buffers are, so the limit can strike at any.
pub(super) fn refusal(action: &str, endpoint: &Endpoint) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let limit = getrlimit(Resource::Memlock).current;
        let remedy = limit.filter(|_| matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM))).map(|limit| {
            format!(
                "; RDMA locks its buffers in memory, and the memlock limit is only {}: raise it with `ulimit -l \
                 unlimited` (limits.conf, or Docker's --ulimit memlock=-1), or use smaller sizes",
                words::bytes(limit)
            )
        });
        Error::Usage(format!("cannot {action} on {}: {cause}{}", endpoint.device, remedy.unwrap_or_default()))
    }
}

fn open(endpoint: &Endpoint, lanes: usize) -> Result<Queues> {
    // When a pair fails, the unsignalled half of each post completes too.
    let completions = 3 * DEPTH * lanes.max(1);
    Queues::new(endpoint.open()?, endpoint.port, completions, endpoint.tuning.relaxed_ordering)
        .map_err(refusal("create queues", endpoint))
}

fn add_pair(queues: &mut Queues, endpoint: &Endpoint) -> Result<u32> {
    queues.add_pair(2 * DEPTH as u32, DEPTH as u32).map_err(refusal("create a reliable-connected queue pair", endpoint))
}

impl Rdma {
    /// What a rank registers beside its window.
    pub fn private_bytes(ranks: usize) -> usize {
        STAGING_BYTES + 2 * (ranks - 1) * DEPTH * NOTE_BYTES
    }

    pub fn connect(world: &mut World, endpoint: Endpoint, window_bytes: usize) -> Result<Self> {
        let (rank, peers) = (world.rank, world.ranks - 1);
        let mut queues = open(&endpoint, peers)?;
        let mut registered = |bytes, peers_may_write| -> Result<(Mapping, Keys)> {
            let (mapping, action) = (Mapping::create(bytes), format!("register {}", words::bytes(bytes as u64)));
            let mapping = mapping.doing("allocate memory for RDMA")?;
            let keys = queues.register_mapping(&mapping, peers_may_write).map_err(refusal(&action, &endpoint))?;
            Ok((mapping, keys))
        };
        let (window, window_keys) = registered(window_bytes, true)?;
        let (private, private_keys) = registered(Self::private_bytes(world.ranks), false)?;
        let queue_pairs = (0..peers).map(|_| add_pair(&mut queues, &endpoint)).collect::<Result<_>>()?;
        let Endpoint { gid, lid, needs_global_header, mtu_code, fabric, .. } = endpoint;
        let (port_name, fabric, window_key) = (endpoint.port_name(), fabric.to_string(), window_keys.remote);
        let own = Card {
            port_name,
            fabric,
            gid,
            lid,
            needs_global_header,
            mtu_code,
            window: window.address(),
            window_key,
            queue_pairs,
        };
        let mut rdma = Self {
            queues,
            endpoint,
            port_names: [own.port_name.clone()].into(),
            rank,
            lanes: Vec::new(),
            flags: vec![[0; FLAGS_PER_PEER]; world.ranks],
            window,
            private,
            private_key: private_keys.local,
            pinned: (0..0, 0),
            spin: Spin::new(world.local_ranks),
        };
        let cards = world.share(serde_json::to_string(&own).doing("describe the queue pairs")?)?;
        for (peer, card) in cards.iter().enumerate().filter(|&(peer, _)| peer != rank) {
            let card = serde_json::from_str(card).doing(format_args!("read rank {peer}'s RDMA address"))?;
            rdma.add_lane(peer, &own, &card, world.secret)?;
        }
        (0..peers * DEPTH).try_for_each(|slot| rdma.await_note(slot))?;
        // Nobody sends before everybody can receive.
        world.share(String::new())?;
        Ok(rdma)
    }

    fn add_lane(&mut self, peer: usize, own: &Card, card: &Card, secret: u64) -> Result<()> {
        let (endpoint, address) = (&self.endpoint, card.gid.to_canonical());
        let unreachable = |cause: &dyn std::fmt::Display| {
            let remedy = "choose --device and --gid on one network with it";
            Error::Usage(format!("{endpoint} cannot reach rank {peer} at {address}: {cause}; {remedy}"))
        };
        if card.fabric != own.fabric {
            return Err(unreachable(&format_args!("it is on {}", card.fabric)));
        }
        let queue_pair = card.queue_pairs.get(self.rank - usize::from(self.rank > peer));
        let route = Route {
            own_gid_index: endpoint.gid_index,
            gid: card.gid.octets(),
            lid: card.lid,
            is_global: endpoint.routes_globally(card.gid, card.needs_global_header),
            traffic_class: endpoint.tuning.traffic_class,
            service_level: endpoint.tuning.service_level,
            ack_timeout: endpoint.tuning.ack_timeout,
            retries: endpoint.tuning.retries,
            mtu_code: own.mtu_code.min(card.mtu_code),
            queue_pair: *queue_pair.ok_or_else(|| unreachable(&"it has no queue pair for this rank"))?,
            // So that packets of an earlier run are not taken for this one's.
            first_packet: secret as u32 & 0xff_ffff,
        };
        self.queues.connect(self.lanes.len(), &route).map_err(|cause| unreachable(&cause))?;
        self.port_names.insert(card.port_name.clone());
        let (window, window_key, unfinished) = (card.window, card.window_key, VecDeque::new());
        self.lanes.push(Lane { rank: peer, window, window_key, posts: 0, staged: 0, released: 0, unfinished });
        Ok(())
    }
}
