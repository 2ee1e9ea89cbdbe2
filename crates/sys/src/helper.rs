//! The one way in which hangdog starts a copy of itself: `hangdog --keeper ROLE ORDERS [ARGUMENTS...]`.
//!
//! The orders are JSON, spelt in hexadecimal so that they mean the same to a remote shell as to `exec`.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub const FLAG: &str = "--keeper";
/// It has no "hangdog" in it, so that killing hangdog by name leaves the keeper to clean up.
pub const KEEPER_NAME: &str = "hd-keeper";

hangdog_model::named_enum! {
    Role as "role" {
        /// Contains and watches the trials of a slot on this host.
        Keeper = "here",
        /// Does so for a slot that Slurm has placed on a node.
        PlacedKeeper = "away",
        /// Starts and watches the job of `watch`, and leaves it running whatever becomes of hangdog.
        Companion = "companion",
        /// Shows which signals have been sent to the whole process group of `watch`.
        Witness = "witness",
        /// Finds and examines a job's processes on another host.
        Outpost = "outpost",
        /// Starts one copy of a job on another host.
        JobCopy = "copy",
        /// Reads a job's devices, and can be abandoned.
        DeviceReader = "devices",
        /// Examines a job that hangdog did not start.
        Inspector = "inspector",
        /// Is one rank of `stress`. That command's own arguments follow.
        StressRank = "stress-rank",
        /// Is one end of `link`. That command's own arguments follow.
        LinkEnd = "link-end",
    }
}

impl Role {
    /// The name under which `ps` shows it.
    pub fn process_name(self) -> &'static str {
        match self {
            Role::Keeper | Role::PlacedKeeper | Role::Companion | Role::Outpost | Role::JobCopy => KEEPER_NAME,
            Role::Witness => "hd-witness",
            Role::DeviceReader => "hd-devices",
            Role::Inspector => "hd-inspector",
            Role::StressRank | Role::LinkEnd => "hangdog",
        }
    }

    /// What follows the program's path, for a copy that a launcher or another host is to start.
    pub fn arguments(self, orders: &impl Serialize) -> Vec<OsString> {
        let json = serde_json::to_vec(orders).expect("orders are plain data");
        vec![FLAG.into(), self.name().into(), hex::encode(json).into()]
    }

    /// A command that starts a copy on this host, even if the program's file has been replaced.
    pub fn command(self, orders: &impl Serialize) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0(self.process_name()).args(self.arguments(orders));
        command
    }
}

/// The role and the orders that this process was started with.
pub struct Assignment {
    pub role: Role,
    orders: OsString,
}

impl Assignment {
    /// Takes it off the front of the program's arguments, and names this process for it.
    pub fn take_from(arguments: &mut Vec<OsString>) -> Option<Assignment> {
        let [flag, role, orders, ..] = &arguments[..] else { return None };
        let role: Role = role.to_str().filter(|_| flag == FLAG)?.parse().ok()?;
        let assignment = Assignment { role, orders: orders.clone() };
        arguments.drain(..3);
        crate::proc::set_own_name(role.process_name());
        Some(assignment)
    }

    pub fn orders<T: DeserializeOwned>(&self) -> io::Result<T> {
        Ok(serde_json::from_slice(&hex::decode(self.orders.as_encoded_bytes()).map_err(io::Error::other)?)?)
    }
}
