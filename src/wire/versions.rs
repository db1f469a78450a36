//! Which version of each API to use with one broker.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds, RangeInclusive};

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::StrBytes;

use super::Request;
use crate::error::{Error, ErrorKind, Result};

/// The first request of every connection. It can be encoded at every version.
pub(crate) fn api_versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(StrBytes::from_static_str("milena"))
        .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")))
}

/// The ApiVersions version to try after `refusal` answered `tried` with UNSUPPORTED_VERSION.
/// It is always lower, so that negotiation ends.
pub(crate) fn api_versions_fallback(refusal: &ApiVersionsResponse, tried: i16) -> Option<i16> {
    // Brokers before 2.4 do not say what they accept.
    let offered = (refusal.api_keys.iter())
        .find(|api| api.api_key == ApiKey::ApiVersions as i16)
        .map_or(0, |api| api.max_version);
    (tried > 0).then(|| offered.clamp(0, tried - 1))
}

/// What the broker on one connection supports.
#[derive(Debug, Clone, Default)]
pub(crate) struct Versions {
    apis: BTreeMap<i16, RangeInclusive<i16>>,
    finalized_features: BTreeMap<String, i16>,
}

impl Versions {
    pub(crate) fn from_response(response: &ApiVersionsResponse) -> Self {
        let apis = response.api_keys.iter();
        // Without an epoch, the broker has not yet learnt the cluster's features.
        let features =
            response.finalized_features.iter().filter(|_| response.finalized_features_epoch >= 0);
        Self {
            apis: apis.map(|api| (api.api_key, api.min_version..=api.max_version)).collect(),
            finalized_features: features
                .map(|feature| (feature.name.to_string(), feature.max_version_level))
                .collect(),
        }
    }

    /// The highest version that both sides speak.
    pub(crate) fn pick<R: Request>(&self) -> Result<i16> {
        self.pick_in::<R>(..)
    }

    /// The highest version within `wanted` that both sides speak.
    pub(crate) fn pick_in<R: Request>(&self, wanted: impl RangeBounds<i16>) -> Result<i16> {
        self.highest_shared(R::KEY, R::NAME, narrow(R::VERSIONS, wanted))
    }

    /// The level at which the whole cluster runs a feature, such as `transaction.version`.
    pub(crate) fn finalized_feature(&self, name: &str) -> Option<i16> {
        self.finalized_features.get(name).copied()
    }

    fn highest_shared(&self, key: ApiKey, name: &str, ours: RangeInclusive<i16>) -> Result<i16> {
        let offer = match self.apis.get(&(key as i16)) {
            None => "does not offer it".to_owned(),
            Some(theirs) => match narrow(ours.clone(), theirs.clone()).next_back() {
                Some(version) => return Ok(version),
                None => format!("offers v{} to v{}", theirs.start(), theirs.end()),
            },
        };
        let (low, high) = ours.into_inner();
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("this needs {name} v{low} to v{high}, and the broker {offer}"),
        ))
    }
}

fn narrow(range: RangeInclusive<i16>, bounds: impl RangeBounds<i16>) -> RangeInclusive<i16> {
    let low = match bounds.start_bound() {
        Bound::Included(&low) => low,
        Bound::Excluded(&low) => low.saturating_add(1),
        Bound::Unbounded => i16::MIN,
    };
    let high = match bounds.end_bound() {
        Bound::Included(&high) => high,
        Bound::Excluded(&high) => high.saturating_sub(1),
        Bound::Unbounded => i16::MAX,
    };
    low.max(*range.start())..=high.min(*range.end())
}
