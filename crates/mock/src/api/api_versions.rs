//! ApiVersions, and which versions a broker offers.

use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::{Api, Context, Handler, Response, text};
use crate::Code;
use crate::net::Frame;
use crate::state::State;

/// The oldest and newest version. The newest is the lower if the API is not offered at all.
pub(super) fn offered(state: &State, broker: i32, api: Api) -> (i16, i16) {
    let (min, max) = api.versions();
    let cap = state.nodes.get(&broker).and_then(|node| node.version_caps.get(&api));
    (min, cap.map_or(max, |&cap| cap.min(max)))
}

pub(super) struct Versions(ApiVersionsResponse);

impl Versions {
    pub(super) fn failure(code: Code) -> Self {
        Self(ApiVersionsResponse::default().with_error_code(code.code()))
    }
}

impl Response for Versions {
    fn write(self, frame: &mut Frame, version: i16) -> Result<(), String> {
        // A client that is told its version is unknown can only expect the first layout.
        let refused = self.0.error_code == Code::UnsupportedVersion.code();
        // Version 5 changed only the request.
        self.0.write(frame, if refused { 0 } else { version.min(4) })
    }
}

pub(super) fn refusal(state: &State, broker: i32) -> Versions {
    let response = ApiVersionsResponse::default().with_error_code(Code::UnsupportedVersion.code());
    Versions(response.with_api_keys(entry(state, broker, Api::ApiVersions).into_iter().collect()))
}

impl Handler for ApiVersionsRequest {
    type Response = Versions;

    async fn handle(&self, cx: &Context<'_>) -> Versions {
        let state = cx.state();
        let response = ApiVersionsResponse::default().with_throttle_time_ms(cx.throttle_ms());
        let valid = cx.version < 3
            || (is_software_label(&self.client_software_name)
                && is_software_label(&self.client_software_version));
        match cx.attempt(|| valid.then_some(()).ok_or(Code::InvalidRequest)) {
            Err(Code::UnsupportedVersion) => return refusal(&state, cx.broker),
            Err(code) => return Versions(response.with_error_code(code.code())),
            Ok(()) => {}
        }
        let shares = entry(&state, cx.broker, Api::ShareFetch).is_some();
        let features = [
            ("group.version", i16::from(state.settings.consumer_protocol), 1),
            ("share.version", i16::from(shares), 1),
            ("transaction.version", state.settings.transaction_version, 2),
        ];
        let supported = features.iter().map(|&(name, _, max)| {
            SupportedFeatureKey::default().with_name(text(name)).with_max_version(max)
        });
        let finalized = features.iter().filter(|feature| feature.1 > 0).map(|&(name, level, _)| {
            let key = FinalizedFeatureKey::default().with_name(text(name));
            key.with_min_version_level(level).with_max_version_level(level)
        });
        let apis = Api::ALL.iter().filter_map(|&api| entry(&state, cx.broker, api));
        Versions(
            response
                .with_api_keys(apis.collect())
                // Clients before version 4 cannot read a range that starts at zero.
                .with_supported_features(supported.filter(|_| cx.version >= 4).collect())
                .with_finalized_features_epoch(state.settings.features_epoch)
                .with_finalized_features(finalized.collect()),
        )
    }
}

fn entry(state: &State, broker: i32, api: Api) -> Option<ApiVersion> {
    let (min, max) = offered(state, broker, api);
    // Kafka lists Produce versions that it refuses, since librdkafka will not compress otherwise.
    let listed_min = if api == Api::Produce { 0 } else { min };
    let entry = ApiVersion::default().with_api_key(api as i16);
    (min <= max).then(|| entry.with_min_version(listed_min).with_max_version(max))
}

fn is_software_label(label: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    label.starts_with(alphanumeric)
        && label.ends_with(alphanumeric)
        && label.chars().all(|c| alphanumeric(c) || matches!(c, '-' | '.'))
}
