//! FindCoordinator.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Handler, code_of, text};
use crate::Code;
use crate::state::Coordinated;

impl Handler for FindCoordinatorRequest {
    type Response = FindCoordinatorResponse;

    async fn handle(&self, cx: &Context<'_>) -> FindCoordinatorResponse {
        let response = FindCoordinatorResponse::default().with_throttle_time_ms(cx.throttle_ms());
        if cx.version >= 4 {
            let found = self.coordinator_keys.iter().map(|key| find(cx, self.key_type, key));
            return response.with_coordinators(found.collect());
        }
        let found = find(cx, self.key_type, &self.key);
        response
            .with_error_code(found.error_code)
            .with_error_message(None)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    }
}

fn find(cx: &Context<'_>, key_type: i8, key: &StrBytes) -> Coordinator {
    let state = cx.state();
    let result = cx.attempt(|| {
        let kind = match key_type {
            0 => Coordinated::Group,
            1 => Coordinated::Transaction,
            _ => return Err(Code::InvalidRequest),
        };
        let id = state.find_coordinator(kind, key);
        id.and_then(|id| state.layout.brokers.get_key_value(&id))
            .ok_or(Code::CoordinatorNotAvailable)
    });
    let (id, host, port) =
        result.map_or((-1, "", -1), |(&id, broker)| (id, &broker.host, broker.port.into()));
    Coordinator::default()
        .with_key(key.clone())
        .with_error_code(code_of(&result))
        .with_error_message(None)
        .with_node_id(id.into())
        .with_host(text(host))
        .with_port(port)
}
