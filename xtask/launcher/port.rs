//! Loopback ports that stay free until a broker binds them, and while it is down.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use anyhow::{Result, bail};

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
        let locks = cache_dir()?.join("ports");
        fs::create_dir_all(&locks)?;
        for _ in CANDIDATES {
            let number = fastrand::u16(CANDIDATES);
            let lock = File::create(locks.join(number.to_string()))?;
            if lock.try_lock().is_ok() && TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok() {
                return Ok(Self { number, _lock: lock });
            }
        }
        bail!("no loopback port in {CANDIDATES:?} is free")
    }
}
