import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.TimestampType;

/** Kafka's types as the JSON that the Rust side speaks. Bytes are base64, or null. */
final class Json {
    static final ObjectMapper MAPPER = new ObjectMapper();

    private Json() {}

    static ObjectNode object() {
        return MAPPER.createObjectNode();
    }

    static ArrayNode array() {
        return MAPPER.createArrayNode();
    }

    static byte[] bytes(JsonNode node) {
        return node.isNull() ? null : Base64.getDecoder().decode(node.asText());
    }

    static List<String> strings(JsonNode array) {
        List<String> strings = new ArrayList<>();
        array.forEach(element -> strings.add(element.asText()));
        return strings;
    }

    /** The client properties in a call's {@code config}, a list of pairs. */
    static Properties config(JsonNode args) {
        Properties properties = new Properties();
        for (JsonNode pair : args.required("config")) {
            properties.put(pair.get(0).asText(), pair.get(1).asText());
        }
        return properties;
    }

    static ProducerRecord<byte[], byte[]> toRecord(String topic, JsonNode message) {
        List<Header> headers = new ArrayList<>();
        for (JsonNode header : message.required("headers")) {
            headers.add(new RecordHeader(header.get(0).asText(), bytes(header.get(1))));
        }
        JsonNode partition = message.required("partition");
        JsonNode timestamp = message.required("timestamp");
        return new ProducerRecord<>(
                topic,
                partition.isNull() ? null : Integer.valueOf(partition.asInt()),
                timestamp.isNull() ? null : Long.valueOf(timestamp.asLong()),
                bytes(message.required("key")),
                bytes(message.required("value")),
                headers);
    }

    static ObjectNode fromRecord(ConsumerRecord<byte[], byte[]> record) {
        ArrayNode headers = array();
        for (Header header : record.headers()) {
            headers.addArray().add(header.key()).add(header.value());
        }
        return object().put("topic", record.topic())
                .put("partition", record.partition())
                .put("offset", record.offset())
                .put("timestamp", record.timestamp())
                .put("logAppendTime", record.timestampType() == TimestampType.LOG_APPEND_TIME)
                .put("key", record.key())
                .put("value", record.value())
                .set("headers", headers);
    }
}
