//! Loopback ports that stay free until a broker binds them, and while it is down.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use anyhow::{Context, Result, bail};

use crate::cache_dir;

/// Below the range from which the kernel gives ports to outgoing connections, one of which could
/// otherwise take a broker's port before it starts or restarts.
const CANDIDATES: Range<u16> = 20_000..22_000;

/// A free port, which no other launcher takes while this value lives.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) number: u16,
    _lock: File,
}

impl Port {
    pub(crate) fn reserve() -> Result<Self> {
        for _ in CANDIDATES {
            if let Some(port) = Self::try_reserve(fastrand::u16(CANDIDATES))? {
                return Ok(port);
            }
        }
        bail!("no loopback port in {CANDIDATES:?} is free")
    }

    pub(crate) fn reserve_exactly(number: u16) -> Result<Self> {
        Self::try_reserve(number)?.with_context(|| format!("the loopback port {number} is in use"))
    }

    fn try_reserve(number: u16) -> Result<Option<Self>> {
        let locks = cache_dir()?.join("ports");
        fs::create_dir_all(&locks)?;
        let lock = File::create(locks.join(number.to_string()))?;
        let is_free =
            lock.try_lock().is_ok() && TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok();
        Ok(is_free.then_some(Self { number, _lock: lock }))
    }
}
