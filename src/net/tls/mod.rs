//! TLS on rustls.

mod ciphers;
mod errors;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod identity;
mod jks;
mod material;
#[cfg(feature = "oidc")]
pub(super) mod no_crypto;
mod pbe;
mod pem;
mod pkcs12;
mod pkcs7;
#[cfg(feature = "oidc")]
mod private_key;
mod probe;
mod properties;
mod provider;
mod roots;
#[cfg(feature = "rustcrypto")]
mod rustcrypto;
mod settings;
mod verifier;
mod x509;

use std::sync::{Arc, Mutex};

#[cfg(any(feature = "oidc", feature = "aws-credentials"))]
pub(super) use errors::of_handshake;
pub(super) use errors::{is_disagreement, refusal_of_client};
use material::FileVersion;
#[cfg(feature = "oidc")]
pub(super) use private_key::PrivateKey;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
pub use settings::Tls;
use tokio::io::BufReader;

use super::connector::Stream;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

/// rustls reads 4 KB at a time, which would make a system call of each.
const READ_BUFFER_BYTES: usize = 64 << 10;

/// Encrypts streams, with the certificates and keys that are in the files at the time.
#[derive(Clone)]
pub(super) struct TlsConnector {
    settings: Arc<Tls>,
    loaded: Arc<Mutex<Loaded>>,
}

struct Loaded {
    config: Arc<ClientConfig>,
    file_versions: Vec<FileVersion>,
}

impl TlsConnector {
    pub(super) fn new(settings: Tls) -> Result<Self> {
        let file_versions = material::file_versions(settings.files());
        let loaded = Loaded { config: configure(&settings)?, file_versions };
        if settings.skips_verification {
            tracing::warn!("TLS certificates are not checked, so anyone can pose as a broker");
        }
        Ok(Self { settings: Arc::new(settings), loaded: Arc::new(Mutex::new(loaded)) })
    }

    pub(super) async fn connect(&self, host: &str, stream: Stream) -> Result<Stream> {
        let name = self.server_name(host)?;
        let connector = tokio_rustls::TlsConnector::from(self.current_config().await?);
        let stream = BufReader::with_capacity(READ_BUFFER_BYTES, stream);
        Ok(Box::new(connector.connect(name, stream).await.map_err(errors::of_handshake)?))
    }

    pub(super) async fn current_config(&self) -> Result<Arc<ClientConfig>> {
        if self.settings.files().next().is_some() {
            let this = self.clone();
            (tokio::task::spawn_blocking(move || this.reload()).await).map_err(Error::from_join)?;
        }
        Ok(lock(&self.loaded).config.clone())
    }

    /// Fails if a peer that broke off a handshake has a key of an algorithm that the client lacks.
    pub(super) async fn check_algorithm(&self, host: &str, stream: Stream) -> Result<()> {
        let config = probe::config(lock(&self.loaded).config.crypto_provider());
        let Some(config) = config else { return Ok(()) };
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let cause = connector.connect(self.server_name(host)?, stream).await.err();
        cause.as_ref().and_then(errors::of_lacking_algorithm).map_or(Ok(()), Err)
    }

    fn server_name(&self, host: &str) -> Result<ServerName<'static>> {
        // Certificates hold neither a root's trailing dot nor an IPv6 zone.
        let bare = host.split('%').next().unwrap_or(host);
        let bare = bare.trim_end_matches('.').trim_matches(['[', ']']);
        ServerName::try_from(bare.to_owned()).map_err(|_| {
            Error::new(ErrorKind::Tls, format!("no certificate can be valid for the host {host:?}"))
        })
    }

    /// Reloads the files if they have changed. A renewal replaces them one at a time, so if they do
    /// not load, the old ones stay in use until the next try.
    fn reload(&self) {
        let file_versions = material::file_versions(self.settings.files());
        if lock(&self.loaded).file_versions == file_versions {
            return;
        }
        match configure(&self.settings) {
            Ok(config) => *lock(&self.loaded) = Loaded { config, file_versions },
            Err(error) => tracing::warn!(%error, "keeping the certificates that were read before"),
        }
    }
}

fn configure(settings: &Tls) -> Result<Arc<ClientConfig>> {
    if let Some(config) = settings.whole_config()? {
        return Ok(config);
    }
    let provider = provider::choose(settings)?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(settings.versions.as_deref().unwrap_or(rustls::ALL_VERSIONS))
        .map_err(|cause| {
            Error::config("no cipher suite fits the allowed versions of TLS").caused_by(cause)
        })?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier::Verifier::new(settings, &provider)?));
    Ok(Arc::new(match identity::load(settings, &provider)? {
        Some(identities) => builder.with_client_cert_resolver(Arc::new(identities)),
        None => builder.with_no_client_auth(),
    }))
}
