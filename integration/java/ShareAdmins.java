import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListShareGroupOffsetsSpec;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.consumer.ShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Gives a share group a member and some progress, and says what Java's admin client sees of it. */
final class ShareAdmins {
    private static final Map<String, ShareConsumer<byte[], byte[]>> MEMBERS = new ConcurrentHashMap<>();

    private ShareAdmins() {}

    /**
     * Joins, and reads up to the offset {@code last}. It releases the record at {@code release},
     * accepts the others, and stays a member without reading on.
     */
    static void join(JsonNode args) {
        var config = Json.config(args);
        config.put("share.acknowledgement.mode", "explicit");
        var consumer = new KafkaShareConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        MEMBERS.put(config.getProperty("group.id"), consumer);
        consumer.subscribe(List.of(args.required("topic").asText()));
        for (long offset = -1; offset < args.required("last").asLong(); ) {
            for (var record : consumer.poll(Readers.POLL)) {
                offset = record.offset();
                boolean release = offset == args.required("release").asLong();
                consumer.acknowledge(record, release ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT);
            }
        }
        consumer.commitSync();
    }

    static void leave(JsonNode args) {
        MEMBERS.remove(args.required("group").asText()).close();
    }

    /** The start offset of each partition that has one. */
    static Map<String, Long> startOffsets(JsonNode args) throws ExecutionException, InterruptedException {
        String group = args.required("group").asText();
        Map<String, Long> offsets = new TreeMap<>();
        try (Admin admin = Admin.create(Json.config(args))) {
            admin.listShareGroupOffsets(Map.of(group, new ListShareGroupOffsetsSpec()))
                    .partitionsToOffsetInfo(group)
                    .get()
                    .forEach((partition, info) -> {
                        if (info != null) {
                            offsets.put(partition.toString(), info.startOffset());
                        }
                    });
        }
        return offsets;
    }
}
