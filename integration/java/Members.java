import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;

/** Group members that poll on threads of their own and emit all that happens to them. */
final class Members implements ConsumerRebalanceListener {
    private static final Map<Long, Members> RUNNING = new ConcurrentHashMap<>();

    private final long handle;
    private final Consumer<byte[], byte[]> consumer;
    private final Thread thread;
    private volatile boolean leaving;

    private Members(JsonNode args) {
        handle = args.required("handle").asLong();
        consumer = Readers.consumer(Json.config(args));
        List<String> topics = Json.strings(args.required("topics"));
        thread = new Thread(() -> consume(topics), "member-" + handle);
    }

    static void join(JsonNode args) {
        Members member = new Members(args);
        RUNNING.put(member.handle, member);
        member.thread.start();
    }

    /** Returns once the member has committed and left. */
    static void leave(JsonNode args) throws InterruptedException {
        Members member = RUNNING.remove(args.required("handle").asLong());
        member.leaving = true;
        member.thread.join();
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        emit("assigned", toJson(partitions));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        // The automatic commit comes before the join, and a cooperative member reads on after that.
        try {
            consumer.commitSync();
        } catch (CommitFailedException | RebalanceInProgressException refusal) {
            emit("commitFailed", Json.MAPPER.valueToTree(Peer.describe(refusal)));
        }
        emit("revoked", toJson(partitions));
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        emit("lost", toJson(partitions));
    }

    private void consume(List<String> topics) {
        try (consumer) {
            consumer.subscribe(topics, this);
            while (!leaving) {
                ArrayNode records = Json.array();
                consumer.poll(Readers.POLL).forEach(record -> records.add(Json.fromRecord(record)));
                if (!records.isEmpty()) {
                    emit("records", records);
                }
            }
        } catch (RuntimeException failure) {
            emit("failed", Json.MAPPER.valueToTree(Peer.describe(failure)));
        }
    }

    private void emit(String kind, JsonNode data) {
        long micros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        Peer.emit(handle, Json.object().put("kind", kind).put("micros", micros).set("data", data));
    }

    private static JsonNode toJson(Collection<TopicPartition> partitions) {
        ArrayNode pairs = Json.array();
        partitions.forEach(each -> pairs.addArray().add(each.topic()).add(each.partition()));
        return pairs;
    }
}
