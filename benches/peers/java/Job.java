import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** The arguments of one run, and the clients and records that they call for. */
final class Job {
    private static final int BUFFER_BYTES = 32 << 20;
    private static final int PARTITION_FETCH_BYTES = 1 << 20;
    private static final int SHARE_FETCH_RECORDS = 500;
    /** The options that take no value. */
    private static final Set<String> FLAGS = Set.of("--await-first", "--defaults");

    final String scenario;
    final String topic;
    final int records;
    final int burst;
    final boolean awaitsFirst;
    final Duration pollTimeout;
    private final Map<String, String> options = new HashMap<>();
    private final Map<String, String> properties = new HashMap<>();
    private final byte[][] values;

    Job(String[] args) throws IOException {
        scenario = args[0];
        for (int i = 1; i < args.length; i++) {
            if (FLAGS.contains(args[i])) {
                options.put(args[i], "");
            } else if (args[i].equals("-X")) {
                String[] property = args[++i].split("=", 2);
                properties.put(property[0], property[1]);
            } else {
                options.put(args[i], args[++i]);
            }
        }
        topic = options.get("--topic");
        records = Integer.parseInt(options.get("--records"));
        burst = Integer.parseInt(options.get("--burst"));
        awaitsFirst = options.containsKey("--await-first");
        pollTimeout = Duration.ofMillis(Long.parseLong(options.get("--poll-timeout-ms")));
        values = Files.readAllLines(Path.of(options.get("--corpus"))).stream()
                .map(line -> line.getBytes(StandardCharsets.UTF_8))
                .toArray(byte[][]::new);
    }

    ProducerRecord<byte[], byte[]> record(int number) {
        byte[] key = ByteBuffer.allocate(Long.BYTES).putLong(number).array();
        return new ProducerRecord<>(topic, key, values[number % values.length]);
    }

    KafkaProducer<byte[], byte[]> producer() {
        return producer(Map.of());
    }

    KafkaProducer<byte[], byte[]> transactionalProducer() {
        return producer(Map.of("transactional.id", options.get("--group")));
    }

    private KafkaProducer<byte[], byte[]> producer(Map<String, Object> needed) {
        var config = config(needed, Map.of(
                "acks", "all",
                "enable.idempotence", true,
                "compression.type", options.get("--compression"),
                "batch.size", options.get("--batch-bytes"),
                "linger.ms", options.get("--linger-ms"),
                "buffer.memory", BUFFER_BYTES));
        return new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
    }

    /** Its deserializer does not copy. */
    KafkaConsumer<ByteBuffer, ByteBuffer> consumer() {
        Map<String, Object> needed =
                Map.of("group.id", options.get("--group"), "auto.offset.reset", "earliest");
        var config = config(needed, Map.of(
                "partition.assignment.strategy", CooperativeStickyAssignor.class.getName(),
                "heartbeat.interval.ms", options.get("--heartbeat-ms"),
                "isolation.level", "read_committed",
                "fetch.max.bytes", BUFFER_BYTES,
                "max.partition.fetch.bytes", PARTITION_FETCH_BYTES,
                "fetch.max.wait.ms", options.get("--fetch-wait-ms"),
                "max.poll.records", 5000));
        var deserializer = new ByteBufferDeserializer();
        var consumer = new KafkaConsumer<>(config, deserializer, deserializer);
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    /** Each poll accepts all that the last one gave, with no call for each record. */
    KafkaShareConsumer<ByteBuffer, ByteBuffer> shareConsumer() {
        var config = config(Map.of("group.id", options.get("--group")), Map.of(
                "share.acknowledgement.mode", "implicit",
                "share.acquire.mode", "batch_optimized",
                "fetch.max.bytes", BUFFER_BYTES,
                "fetch.max.wait.ms", options.get("--fetch-wait-ms"),
                "max.poll.records", SHARE_FETCH_RECORDS));
        var deserializer = new ByteBufferDeserializer();
        var consumer = new KafkaShareConsumer<>(config, deserializer, deserializer);
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    private Map<String, Object> config(Map<String, Object> needed, Map<String, Object> own) {
        var config = new HashMap<>(needed);
        config.put("bootstrap.servers", options.get("--brokers"));
        if (!options.containsKey("--defaults")) {
            config.putAll(own);
            config.put("enable.metrics.push", false);
            config.put("metric.reporters", "");
            // The socket buffers are left to the kernel, since the defaults are small.
            config.put("send.buffer.bytes", -1);
            config.put("receive.buffer.bytes", -1);
        }
        if (options.containsKey("--ca")) {
            config.put("security.protocol", "SSL");
            config.put("ssl.truststore.type", "PEM");
            config.put("ssl.truststore.location", options.get("--ca"));
        }
        config.putAll(properties);
        return config;
    }
}
