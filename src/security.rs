//! TLS and SASL.
//!
//! Each can be set up by the properties that other clients use, or with
//! [`ClientBuilder::tls`](crate::ClientBuilder::tls) and
//! [`ClientBuilder::sasl`](crate::ClientBuilder::sasl):
//!
//! ```no_run
//! # #[cfg(feature = "tls")]
//! # async fn connect(password: &str) -> milena::Result<()> {
//! use milena::security::{Sasl, Tls};
//!
//! let kafka = milena::Client::builder()
//!     .brokers("kafka.example.com:9093")
//!     .tls(Tls::new().ca_file("ca.pem"))
//!     .sasl(Sasl::scram_sha_512("billing", password))
//!     .connect()
//!     .await?;
//! # Ok(()) }
//! ```

/// The release of rustls whose types [`Tls`] takes.
#[cfg(feature = "tls")]
pub use rustls;

#[cfg(feature = "oidc")]
pub use crate::net::sasl::Oidc;
#[cfg(feature = "aws-msk-iam")]
pub use crate::net::sasl::{AwsCredentials, MskIam};
pub use crate::net::sasl::{BoxError, Exchange, Mechanism, Sasl, Token, TokenProvider};
#[cfg(feature = "tls")]
pub use crate::net::tls::Tls;
