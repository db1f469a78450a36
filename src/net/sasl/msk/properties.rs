//! MSK's IAM from the options of Amazon's login module, and the region from a broker's name.

use super::MskIam;
use crate::error::Result;
use crate::net::sasl::properties::Sources;

/// They tune the logging and the retries of Amazon's module.
const IDLE_OPTIONS: [&str; 4] =
    ["awsAddDefaultProviders", "awsDebugCreds", "awsMaxBackOffTimeMs", "awsMaxRetries"];

impl MskIam {
    pub(in crate::net::sasl) fn from_sources(sources: &mut Sources<'_>) -> Result<Self> {
        sources.jaas.options.retain(|name, _| !IDLE_OPTIONS.contains(&&**name));
        let region = sources.brokers.iter().find_map(|broker| region_in(&broker.host));
        #[cfg(feature = "aws-credentials")]
        return super::sdk::Sdk::from_sources(sources, region).map(Self::from_sdk);
        #[cfg(not(feature = "aws-credentials"))]
        match sources.jaas.options.keys().find(|name| name.starts_with("aws")) {
            Some(name) => Err(crate::net::sasl::properties::needs_feature(name, "aws-credentials")),
            None => Self::from_env_in(region),
        }
    }
}

/// Only in Amazon's own domains does a label that looks like a region mean one.
fn region_in(host: &str) -> Option<String> {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let domains = [".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".api.aws", ".on.aws"];
    let label = domains.iter().find_map(|domain| host.strip_suffix(domain))?.rsplit('.').next()?;
    let is_region =
        label.matches('-').count() >= 2 && label.ends_with(|c: char| c.is_ascii_digit());
    is_region.then(|| label.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_from_every_kind_of_brokers_name() {
        for (host, region) in [
            ("b-1.us-east-1.a1b2c3.c2.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("boot-abc.c1.kafka-serverless.US-GOV-WEST-1.amazonaws.com.", Some("us-gov-west-1")),
            ("b-2.orders.x.c3.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("kafka.eu-west-1.example.com", None),
            ("ec2-1-2-3-4.compute-1.amazonaws.com", None),
        ] {
            assert_eq!(region_in(host).as_deref(), region);
        }
    }
}
