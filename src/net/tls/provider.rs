//! Which crypto TLS runs on. None is ever installed as the process's default.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

use super::Tls;
use crate::error::{Error, ErrorKind, Result};

/// Best first. Each gives a provider if it runs on this CPU.
const BUILT_IN: &[fn() -> Option<CryptoProvider>] = &[
    #[cfg(feature = "ring")]
    || Some(rustls::crypto::ring::default_provider()),
    #[cfg(feature = "aws-lc-rs")]
    || Some(rustls::crypto::aws_lc_rs::default_provider()),
    // graviola panics on a CPU that lacks the instructions that it needs.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    || graviola::util::is_cpu_supported().then(rustls_graviola::default_provider),
    #[cfg(feature = "rustcrypto")]
    || Some(super::rustcrypto::provider()),
];

pub(super) fn choose(settings: &Tls) -> Result<Arc<CryptoProvider>> {
    let mut provider = (settings.provider.clone())
        .or_else(|| CryptoProvider::get_default().cloned())
        .or_else(|| BUILT_IN.iter().find_map(|provider| provider()).map(Arc::new))
        .ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "this build has no TLS crypto for this CPU").advise(
                "turn on milena's `rustcrypto` feature, or `ring` or `aws-lc-rs`, which compile C",
            )
        })?;

    if let Some(allowed) = &settings.cipher_suites {
        let suites = &mut Arc::make_mut(&mut provider).cipher_suites;
        suites.retain(|suite| {
            let name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
            allowed.contains(&name)
        });
        if suites.is_empty() {
            return Err(Error::config("ssl.cipher.suites allows none that is supported")
                .advise("add one with ECDHE or of TLS 1.3, and with AES-GCM or ChaCha20"));
        }
    }
    Ok(provider)
}
