//! A standby's relaying of connections to the active server.

use std::collections::BTreeMap;

use crate::env::{Env, Party};
use crate::network::{End, Packet};

/// Pairs each relayed end with the other, both ways round.
#[derive(Default)]
pub struct Forwarding(BTreeMap<End, End>);

impl Forwarding {
    pub fn begin(&mut self, env: &mut Env, standby: Party, inbound: End, active: usize) {
        let outbound = env.connect(standby, active);
        env.network.onward.insert(inbound, outbound);
        self.0.extend([(inbound, outbound), (outbound, inbound)]);
    }

    /// Relays a packet, or gives it back if its connection is not relayed.
    pub fn relay(&mut self, env: &mut Env, from: End, packet: Packet) -> Option<Packet> {
        let Some(&to) = self.0.get(&from) else { return Some(packet) };
        match packet {
            Packet::Accepted => {}
            Packet::Closed(refusal) => {
                // The active server must be able to tell this from the standby's own death.
                if to.is_callers() {
                    env.send(to, Packet::WorkerHungUp);
                }
                env.close(to, refusal);
                self.0.remove(&from);
                self.0.remove(&to);
            }
            packet => env.send(to, packet),
        }
        None
    }

    /// Ends every relayed connection, since the active server has changed.
    pub fn end_all(&mut self, env: &mut Env) {
        std::mem::take(&mut self.0).into_keys().for_each(|end| env.close(end, None));
    }
}
