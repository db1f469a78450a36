import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads whole topics, outside any group. */
final class Readers {
    static final Duration POLL = Duration.ofMillis(100);

    private Readers() {}

    static Consumer<byte[], byte[]> consumer(Properties config) {
        config.putIfAbsent("auto.offset.reset", "earliest");
        config.putIfAbsent("fetch.max.wait.ms", "100");
        return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    /** All that is visible of a topic at the time of the call. */
    static JsonNode readAll(JsonNode args) throws TimeoutException {
        String topic = args.required("topic").asText();
        Instant deadline = Instant.now().plusMillis(args.required("timeoutMs").asLong());
        ArrayNode records = Json.array();
        try (var consumer = consumer(Json.config(args))) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                    .map(info -> new TopicPartition(topic, info.partition()))
                    .toList();
            if (partitions.isEmpty()) {
                throw new IllegalArgumentException("there is no topic " + topic);
            }
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
                if (Instant.now().isAfter(deadline)) {
                    throw new TimeoutException("read " + records.size() + " records, short of " + ends);
                }
                consumer.poll(POLL).forEach(record -> records.add(Json.fromRecord(record)));
            }
        }
        return records;
    }
}
