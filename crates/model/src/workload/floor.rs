//! `--headroom`: our own loops get a load like that of the user's server. What they pay in the
//! kernel a port would pay too, and what io_uring saves them it would likely save the server.
//!
//! The fixed rate is 20% of the server's capacity, halved until the server is under 45% busy.

use crate::cell::{Cell, Placement, Traffic};
use crate::mix::{Bytes, Mix, RawRequest, Reply, Requests};
use crate::plan::{Entry, Role};
use crate::units::MESSAGE_BYTES;
use crate::workload::{BuiltIn, Exchange};

pub const TUNED: BuiltIn =
    BuiltIn { name: "floor-tuned", title: "Tuned io_uring", command: "echo-uring --mode tuned" };
pub const PLAIN: BuiltIn =
    BuiltIn { name: "floor-plain", title: "Plain io_uring", command: "echo-uring" };

pub const EPOLL: BuiltIn = BuiltIn { name: "floor-epoll", title: "epoll", command: "echo-epoll" };

pub fn entries() -> [Entry; 3] {
    [TUNED, PLAIN, EPOLL].map(|it| Entry { role: Role::Floor, ..it.entry() })
}

/// At a fixed rate, a server that is busier than this gets its requests in batches. Our idle loops
/// do not, so their cost is then no floor for it.
pub const UNBATCHED_CORES_MAX: f64 = 0.6;

/// In a closed loop on a CPU of its own, a fast loop idles and pays for wake-ups that a slower
/// server is spared, so its cost is no floor.
pub fn applies(cell: &Cell) -> bool {
    cell.placement == Placement::Shared || cell.is_paced()
}

/// The size of an echo that costs no more than this exchange. A byte costs more to send than to
/// receive, so a large request may not count as a large reply.
pub fn size(request_bytes: u64, reply_bytes: u64) -> u64 {
    request_bytes.min(reply_bytes).midpoint(reply_bytes).clamp(1, *MESSAGE_BYTES.end())
}

pub fn cell(like: Cell, size_bytes: u64) -> Cell {
    Cell { traffic: Traffic::Echo, size_bytes, work_ns: 0, ..like }
}

/// Pipelined requests share a send in all traffic but echo, so these must too.
pub fn exchange(like: &Cell, size_bytes: u64) -> Exchange {
    if like.traffic == Traffic::Echo {
        return Exchange::Bytes { size_bytes };
    }
    let send = Bytes((b'a'..=b'z').cycle().take(size_bytes as usize).collect());
    let request = RawRequest { weight: 1, reply: Reply::Exactly(send.clone()), send };
    Exchange::Own(Mix::of(Requests::Raw(vec![request])))
}
