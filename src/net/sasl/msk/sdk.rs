//! Credentials from wherever the AWS SDK finds them.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, ConfigLoader, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use tokio::sync::OnceCell;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::AwsCredentials;
use super::sdk_http::SdkHttp;
use crate::config::Secret;
use crate::error::{Error, ErrorKind, Result};
use crate::net::sasl::cache::{Cache, Timing};
use crate::net::sasl::properties::Sources;

/// That of Amazon's module, so that one file gives one identity. MSK renews a session only under
/// the name that opened it.
const SESSION_NAME: &str = "aws-msk-iam-auth";
/// Keys that never expire are read again this often, in case their file has changed.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
/// The SDK gives a `credential_process` all the time that it wants.
const MAX_FETCH_TIME: Duration = Duration::from_secs(120);

/// It looks for no credentials or region until it is first asked.
pub(super) struct Sdk {
    chain: Arc<Chain>,
    cache: Cache<(String, AwsCredentials)>,
}

struct Chain {
    http: SdkHttp,
    region: Option<String>,
    profile: Option<String>,
    role: Option<Role>,
    /// With the cluster's region.
    built: OnceCell<(Region, SharedCredentialsProvider)>,
}

struct Role {
    arn: String,
    session_name: String,
    external_id: Option<String>,
    sts_region: Option<String>,
    uses_fips: bool,
    /// Those that assume it, in place of the default chain's.
    keys: Option<Credentials>,
}

impl Sdk {
    pub(super) fn from_sources(sources: &mut Sources<'_>, region: Option<String>) -> Result<Self> {
        let mut option = |name: &str| sources.jaas.options.remove(name).map(Secret::into_text);
        let keys = option("awsRoleAccessKeyId").zip(option("awsRoleSecretAccessKey"));
        let (token, session_name) = (option("awsRoleSessionToken"), option("awsRoleSessionName"));
        let (external_id, sts_region) = (option("awsRoleExternalId"), option("awsStsRegion"));
        let uses_fips = option("awsShouldUseFips").is_some_and(|flag| flag == "true");
        let role = option("awsRoleArn").map(|arn| Role {
            arn,
            session_name: session_name.unwrap_or(SESSION_NAME.to_owned()),
            external_id,
            sts_region,
            uses_fips,
            keys: keys.map(|(id, secret)| Credentials::new(id, secret, token, None, "jaas")),
        });
        let profile = option("awsProfileName");
        if profile.is_some() && role.is_some() {
            tracing::warn!(
                "awsRoleArn is ignored beside awsProfileName, as it is in Amazon's module"
            );
        }
        let chain = Chain { http: SdkHttp::new()?, region, profile, role, built: OnceCell::new() };
        Ok(Self {
            chain: Arc::new(chain),
            cache: Cache::new(Timing::from_properties(sources.properties)),
        })
    }

    /// The cluster's region, and the credentials.
    pub(super) async fn current(&self) -> Result<(String, AwsCredentials)> {
        let chain = self.chain.clone();
        let too_slow = |_| Error::new(ErrorKind::Timeout, "AWS credentials did not come in time");
        let fetch = async move {
            tokio::time::timeout(MAX_FETCH_TIME, chain.fetch()).await.map_err(too_slow)?
        };
        // The SDK's trace events hold whole requests and responses, keys and all. Where there is no
        // subscriber, setting even this one would end `tracing`'s forwarding to the `log` crate.
        if tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
            return self.cache.get(fetch).await;
        }
        self.cache.get(async { fetch.with_subscriber(NoSubscriber::new()).await }).await
    }
}

impl Chain {
    async fn fetch(&self) -> Result<((String, AwsCredentials), Duration)> {
        let (region, provider) = self.built.get_or_try_init(|| self.build()).await?;
        let found = provider.provide_credentials().await.map_err(failure)?;
        let left =
            |expiry: SystemTime| expiry.duration_since(SystemTime::now()).unwrap_or_default();
        let credentials = AwsCredentials {
            session_token: found.session_token().map(Secret::new),
            ..AwsCredentials::new(found.access_key_id(), found.secret_access_key())
        };
        Ok(((region.to_string(), credentials), found.expiry().map_or(ASSUMED_LIFETIME, left)))
    }

    async fn build(&self) -> Result<(Region, SharedCredentialsProvider)> {
        let region = self.region().await?;
        let config = ProviderConfig::without_region().with_http_client(self.http.clone());
        let config = config.with_region(Some(region.clone()));
        if let Some(profile) = &self.profile {
            let builder = ProfileFileCredentialsProvider::builder().configure(&config);
            return Ok((
                region,
                SharedCredentialsProvider::new(builder.profile_name(profile).build()),
            ));
        }
        let default = DefaultCredentialsChain::builder().configure(config).region(region.clone());
        let default = SharedCredentialsProvider::new(default.build().await);
        let Some(role) = &self.role else { return Ok((region, default)) };

        let sts = self
            .loader()
            .region(role.sts_region.clone().map_or(region.clone(), Region::new))
            .credentials_provider(
                role.keys.clone().map_or(default, SharedCredentialsProvider::new),
            );
        let sts = if role.uses_fips { sts.use_fips(true) } else { sts }.load().await;
        let builder =
            AssumeRoleProvider::builder(&role.arn).configure(&sts).session_name(&role.session_name);
        let builder = role.external_id.iter().fold(builder, |builder, id| builder.external_id(id));
        Ok((region, SharedCredentialsProvider::new(builder.build().await)))
    }

    fn loader(&self) -> ConfigLoader {
        aws_config::defaults(BehaviorVersion::latest()).http_client(self.http.clone())
    }

    async fn region(&self) -> Result<Region> {
        if let Some(region) = &self.region {
            return Ok(Region::new(region.clone()));
        }
        let loader = self.profile.iter().fold(self.loader(), |it, name| it.profile_name(name));
        loader.no_credentials().load().await.region().cloned().ok_or_else(|| {
            Error::config("the cluster's region is not in its brokers' names")
                .advise("set AWS_REGION")
        })
    }
}

/// Only wrong settings are final: the SDK reports a busy metadata service as having no credentials.
fn failure(error: CredentialsError) -> Error {
    let is_final = matches!(error, CredentialsError::InvalidConfiguration(_));
    let causes = std::iter::successors(Some(&error as &dyn StdError), |cause| (*cause).source());
    let mut causes = Vec::from_iter(causes.map(ToString::to_string));
    causes.dedup_by(|cause, above| above.contains(&**cause));
    if matches!(error, CredentialsError::CredentialsNotLoaded(_)) {
        causes.push(
            "looked in the environment, ~/.aws, and at a web identity and the \
            container's and instance's services"
                .to_owned(),
        );
    }
    let text = causes.join(": ");
    let kind = if is_final { ErrorKind::Config } else { ErrorKind::Authentication };
    Error::new(kind, "cannot get AWS credentials").caused_by(text).retriable(!is_final)
}
