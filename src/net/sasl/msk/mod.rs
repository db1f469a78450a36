//! Amazon MSK's IAM access control. Its token is a URL, signed with AWS Signature Version 4.

mod properties;
#[cfg(feature = "aws-credentials")]
mod sdk;
#[cfg(feature = "aws-credentials")]
mod sdk_http;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::future::BoxFuture;
use sha2::{Digest, Sha256};
use x509_cert::der::DateTime;

use super::scram::sign;
use super::{BoxError, Token, TokenProvider, url_encode};
use crate::config::Secret;
use crate::error::{Error, Result};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SERVICE: &str = "kafka-cluster";
const USER_AGENT: &str = concat!("milena/", env!("CARGO_PKG_VERSION"));

/// The credentials of an IAM user or role. `Debug` does not show the secrets.
#[derive(Debug, Clone)]
pub struct AwsCredentials {
    access_key_id: String,
    secret_access_key: Secret,
    session_token: Option<Secret>,
}

impl AwsCredentials {
    /// An access key.
    pub fn new(access_key_id: impl Into<String>, secret_access_key: impl AsRef<str>) -> Self {
        Self {
            access_key_id: access_key_id.into(),
            secret_access_key: Secret::new(secret_access_key),
            session_token: None,
        }
    }

    /// The session token that temporary credentials have.
    #[must_use]
    pub fn session_token(self, token: impl AsRef<str>) -> Self {
        Self { session_token: Some(Secret::new(token)), ..self }
    }

    fn from_env() -> Result<Self> {
        let key = Self::new(required("AWS_ACCESS_KEY_ID")?, required("AWS_SECRET_ACCESS_KEY")?);
        Ok(Self { session_token: variable("AWS_SESSION_TOKEN").map(Secret::new), ..key })
    }
}

/// Gives the cluster's region, and the credentials.
type Source =
    dyn Fn() -> BoxFuture<'static, Result<(String, AwsCredentials), BoxError>> + Send + Sync;

/// A [`TokenProvider`] for Amazon MSK. It signs locally, and contacts no AWS service.
///
/// With the `aws-credentials` feature, setting `sasl.mechanism` to `AWS_MSK_IAM` does without it, and
/// finds credentials as the AWS SDK does.
///
/// MSK refuses to renew a session whose role session name has changed, so keep that name fixed.
/// Otherwise each renewal costs a new connection.
#[derive(Clone)]
pub struct MskIam {
    source: Arc<Source>,
}

impl MskIam {
    /// Signs for the cluster's `region`. `credentials` is called for each token, so it can hand
    /// over what the AWS SDK's provider chain has at that moment.
    pub fn new<F, Fut, E>(region: impl Into<String>, credentials: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<AwsCredentials, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let region = region.into();
        let source: Arc<Source> = Arc::new(move || {
            let (region, pending) = (region.clone(), credentials());
            Box::pin(async move { Ok((region, pending.await.map_err(Into::into)?)) })
        });
        Self { source }
    }

    /// Takes the region from `AWS_REGION` or `AWS_DEFAULT_REGION`, and the credentials from
    /// `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_SESSION_TOKEN`.
    pub fn from_env() -> Result<Self> {
        Self::from_env_in(None)
    }

    fn from_env_in(region: Option<String>) -> Result<Self> {
        let region = match region.or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION")) {
            Some(region) => region,
            None => required("AWS_REGION")?,
        };
        AwsCredentials::from_env()?;
        Ok(Self::new(region, || async { AwsCredentials::from_env() }))
    }

    #[cfg(feature = "aws-credentials")]
    fn from_sdk(sdk: sdk::Sdk) -> Self {
        let sdk = Arc::new(sdk);
        let source: Arc<Source> = Arc::new(move || {
            let sdk = sdk.clone();
            Box::pin(async move { Ok(sdk.current().await?) })
        });
        Self { source }
    }

    fn signed_url(region: &str, credentials: &AwsCredentials, time: &str) -> String {
        let scope = [&time[..8], region, SERVICE, "aws4_request"];
        let host = format!("kafka.{region}.amazonaws.com");
        let credential = format!("{}/{}", credentials.access_key_id, scope.join("/"));
        // In the order of their names, as the signature needs.
        let parameters = [
            ("Action", Some("kafka-cluster:Connect")),
            ("X-Amz-Algorithm", Some(ALGORITHM)),
            ("X-Amz-Credential", Some(&credential)),
            ("X-Amz-Date", Some(time)),
            ("X-Amz-Expires", Some("900")),
            ("X-Amz-Security-Token", credentials.session_token.as_ref().map(Secret::expose)),
            ("X-Amz-SignedHeaders", Some("host")),
        ];
        let pairs = parameters.map(|(name, value)| Some(format!("{name}={}", url_encode(value?))));
        let query = pairs.into_iter().flatten().collect::<Vec<_>>().join("&");

        let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", hex(&Sha256::digest("")));
        let statement =
            format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), hex(&Sha256::digest(request)));
        let secret = format!("AWS4{}", credentials.secret_access_key.expose()).into_bytes();
        let key = scope.iter().fold(secret, |key, part| sign::<Sha256>(&key, part));
        let signature = hex(&sign::<Sha256>(&key, &statement));
        // MSK takes the user agent outside the signature.
        let agent = url_encode(USER_AGENT);
        format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent={agent}")
    }
}

impl TokenProvider for MskIam {
    async fn token(&self) -> Result<Token, BoxError> {
        let (region, credentials) = (self.source)().await?;
        // As in `20240229T235959Z`.
        let time =
            DateTime::from_system_time(SystemTime::now())?.to_string().replace(['-', ':'], "");
        let url = Self::signed_url(&region, &credentials, &time);
        Ok(Token::new(BASE64_URL_SAFE_NO_PAD.encode(url)))
    }
}

impl fmt::Debug for MskIam {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MskIam").finish_non_exhaustive()
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn required(name: &str) -> Result<String> {
    variable(name).ok_or_else(|| {
        Error::config(format!("MSK's IAM needs {name} in the environment"))
            .advise("roles and profiles need milena's `aws-credentials` feature, or MskIam::new")
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
