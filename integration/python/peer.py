"""Confluent's Python serializers, as the other side of the tests of the schema registry.

The one argument is a job in JSON. With "records" it writes those to the topic. With "count" it
reads that many, and prints them as a JSON list. What JSON lacks is written as an object with one
member, such as {"$decimal": "12.50"}.
"""

import base64
import json
import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, cast
from uuid import UUID

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, json_format, message_factory

Job = dict[str, Any]
Codec = Callable[[Any, SerializationContext], Any]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
PATIENCE_SECONDS = 100
TAGS: dict[str, Callable[[Any], object]] = {
    "$bytes": bytes.fromhex,
    "$date": date.fromisoformat,
    "$decimal": Decimal,
    "$millis": lambda millis: EPOCH + timedelta(milliseconds=millis),
    "$uuid": UUID,
}


def untag(members: dict[str, Any]) -> object:
    tag = next(iter(members), "")
    return TAGS[tag](members[tag]) if tag in TAGS else members


def tagged(value: object) -> dict[str, object]:
    match value:
        case bytes():
            return {"$bytes": value.hex()}
        case datetime():
            return {"$millis": (value - EPOCH) // timedelta(milliseconds=1)}
        case date():
            return {"$date": value.isoformat()}
        case Decimal():
            return {"$decimal": str(value)}
        case UUID():
            return {"$uuid": str(value)}
    raise TypeError(f"no tag for {value!r}")


def schema_of(job: Job, registry: SchemaRegistryClient) -> Schema:
    """The job's schema, whose imports are registered under their names."""
    references = []
    for name, text in job["imports"]:
        imported = Schema(text, job["format"])
        registry.register_schema(name, imported)
        version = registry.lookup_schema(name, imported).version
        references.append(SchemaReference(name, name, version))
    return Schema(job["schema"], job["format"], references)


def message_class(job: Job) -> Any:
    files = descriptor_pb2.FileDescriptorSet.FromString(base64.b64decode(job["schema"]))
    classes = message_factory.GetMessages(files.file)
    pool: Any = next(iter(classes.values())).DESCRIPTOR.file.pool
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(job["message"]))


def serializer(job: Job, registry: SchemaRegistryClient) -> Codec:
    settings: dict[str, Any] = {"subject.name.strategy.type": job["strategy"]}
    if job["in_header"]:
        settings["schema.id.serializer"] = header_schema_id_serializer
    if job["format"] == "AVRO":
        return cast(Codec, AvroSerializer(registry, schema_of(job, registry), conf=settings))
    if job["format"] == "JSON":
        return cast(Codec, JSONSerializer(schema_of(job, registry), registry, conf=settings))
    kind = message_class(job)
    write = ProtobufSerializer(kind, registry, settings)
    return lambda value, context: write(json_format.ParseDict(value, kind()), context)


def deserializer(job: Job, registry: SchemaRegistryClient) -> Codec:
    settings: dict[str, Any] = {"subject.name.strategy.type": job["strategy"]}
    if job["format"] == "AVRO":
        return cast(Codec, AvroDeserializer(registry, schema_of(job, registry), conf=settings))
    if job["format"] == "JSON":
        return cast(Codec, JSONDeserializer(None, schema_registry_client=registry, conf=settings))
    read = ProtobufDeserializer(message_class(job), settings, registry)
    return lambda value, context: json_format.MessageToDict(
        read(value, context), preserving_proto_field_name=True
    )


def produce(job: Job, write: Codec) -> None:
    producer = Producer({"bootstrap.servers": job["brokers"], "enable.idempotence": True})
    errors: list[object] = []
    for record in job["records"]:
        headers: list[Any] = []
        value = write(record, SerializationContext(job["topic"], MessageField.VALUE, headers))
        producer.produce(
            job["topic"], value, headers=headers, on_delivery=lambda error, _: errors.append(error)
        )
    if producer.flush(PATIENCE_SECONDS) or any(errors):
        raise RuntimeError(f"not every record was written: {errors}")


def consume(job: Job, read: Codec) -> list[object]:
    consumer = Consumer({"bootstrap.servers": job["brokers"], "group.id": job["topic"] + "-python"})
    consumer.assign([TopicPartition(job["topic"], 0, OFFSET_BEGINNING)])
    records = []
    for message in consumer.consume(job["count"], PATIENCE_SECONDS):
        context = SerializationContext(job["topic"], MessageField.VALUE, message.headers())
        records.append(read(message.value(), context))
    consumer.close()
    return records


def main() -> None:
    job = json.loads(sys.argv[1], object_hook=untag)
    registry = SchemaRegistryClient({"url": job["registry"]})
    if "records" in job:
        produce(job, serializer(job, registry))
    else:
        json.dump(consume(job, deserializer(job, registry)), sys.stdout, default=tagged)


if __name__ == "__main__":
    main()
