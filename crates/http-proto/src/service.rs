//! What all the sessions of a server share: the upstream, and the total of the bodies they hold.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Debug)]
pub struct Proxy {
    pub upstream: SocketAddr,
    /// Requests whose path starts with this are relayed.
    pub prefix: String,
}

#[derive(Debug)]
pub struct Service {
    pub proxy: Option<Proxy>,
    body_bytes_max: u64,
    body_bytes: AtomicU64,
}

impl Service {
    pub fn new(proxy: Option<Proxy>, body_bytes_max: u64) -> Self {
        Self { proxy, body_bytes_max, body_bytes: AtomicU64::new(0) }
    }
}

/// One session's part of the total. Without a service there is no limit.
#[derive(Debug, Default)]
pub struct Reservation {
    pub service: Option<Arc<Service>>,
    bytes: u64,
}

impl Reservation {
    pub fn new(service: Arc<Service>) -> Self {
        Self { service: Some(service), bytes: 0 }
    }

    /// Returns whether there was room.
    pub fn grow(&mut self, bytes: u64) -> bool {
        let Some(service) = self.service.as_ref().filter(|_| bytes > 0) else { return true };
        self.bytes += bytes;
        service.body_bytes.fetch_add(bytes, Relaxed) + bytes <= service.body_bytes_max
    }

    #[inline]
    pub fn release(&mut self) {
        if let Some(service) = self.service.as_ref().filter(|_| self.bytes > 0) {
            service.body_bytes.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}
