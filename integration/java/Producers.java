import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Producers that live across calls, each named by a handle that the caller chose. */
final class Producers {
    private static final Map<Long, Producer<byte[], byte[]>> OPEN = new ConcurrentHashMap<>();

    private Producers() {}

    static void open(JsonNode args) {
        var config = Json.config(args);
        var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
        OPEN.put(handle(args), producer);
        if (config.containsKey("transactional.id")) {
            producer.initTransactions();
        }
    }

    /** Sends the messages, and returns the partition and offset of each. */
    static JsonNode send(JsonNode args) throws ExecutionException, InterruptedException {
        var producer = OPEN.get(handle(args));
        String topic = args.required("topic").asText();
        List<Future<RecordMetadata>> receipts = new ArrayList<>();
        for (JsonNode message : args.required("messages")) {
            receipts.add(producer.send(Json.toRecord(topic, message)));
        }
        producer.flush();
        ArrayNode places = Json.array();
        for (Future<RecordMetadata> receipt : receipts) {
            places.addArray().add(receipt.get().partition()).add(receipt.get().offset());
        }
        return places;
    }

    static void begin(JsonNode args) {
        OPEN.get(handle(args)).beginTransaction();
    }

    static void commit(JsonNode args) {
        OPEN.get(handle(args)).commitTransaction();
    }

    static void abort(JsonNode args) {
        OPEN.get(handle(args)).abortTransaction();
    }

    static void close(JsonNode args) {
        OPEN.remove(handle(args)).close(Duration.ZERO);
    }

    private static long handle(JsonNode args) {
        return args.required("handle").asLong();
    }
}
