//! The shapes of the responses whose types are ours, and so not in the table.

use kafka_protocol::messages::share_acknowledge_response::{
    NodeEndpoint, ShareAcknowledgeTopicResponse,
};

use super::Kind::{Array, Fixed, Str, Struct};
use super::{Field, Shape, Shaped, all, since};
use crate::wire::share::{FIRST_WITH_RENEWAL, ShareAcknowledgeResponse};
use crate::wire::share_offsets::{
    DescribeShareGroupOffsetsResponse, FIRST_WITH_LAG, Group, Partition, TOPIC_ID_LEN, Topic,
};

impl Shaped for ShareAcknowledgeResponse {
    const SHAPE: Shape = flexible::<Self>(&[
        all(Fixed(4)),
        all(Fixed(2)),
        all(Str),
        since(FIRST_WITH_RENEWAL, Fixed(4)),
        all(Array(&Struct(&ShareAcknowledgeTopicResponse::SHAPE))),
        all(Array(&Struct(&NodeEndpoint::SHAPE))),
    ]);
}

impl Shaped for DescribeShareGroupOffsetsResponse {
    const SHAPE: Shape = flexible::<Self>(&[all(Fixed(4)), all(Array(&Struct(&GROUP)))]);
}

const GROUP: Shape =
    flexible::<Group>(&[all(Str), all(Array(&Struct(&TOPIC))), all(Fixed(2)), all(Str)]);

const TOPIC: Shape =
    flexible::<Topic>(&[all(Str), all(Fixed(TOPIC_ID_LEN)), all(Array(&Struct(&PARTITION)))]);

const PARTITION: Shape = flexible::<Partition>(&[
    all(Fixed(4)),
    all(Fixed(8)),
    all(Fixed(4)),
    since(FIRST_WITH_LAG, Fixed(8)),
    all(Fixed(2)),
    all(Str),
]);

const fn flexible<T>(fields: &'static [Field]) -> Shape {
    Shape { size: size_of::<T>(), flexible_from: 0, fields }
}
