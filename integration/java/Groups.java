import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.util.List;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;

/** What Java's admin client says of a group. */
final class Groups {
    private Groups() {}

    static int coordinator(JsonNode args) throws ExecutionException, InterruptedException {
        String group = args.required("group").asText();
        try (Admin admin = Admin.create(Json.config(args))) {
            return admin.describeConsumerGroups(List.of(group)).all().get().get(group).coordinator().id();
        }
    }

    /** The group's commits, as triples of topic, partition and offset. */
    static JsonNode committed(JsonNode args) throws ExecutionException, InterruptedException {
        ArrayNode commits = Json.array();
        try (Admin admin = Admin.create(Json.config(args))) {
            admin.listConsumerGroupOffsets(args.required("group").asText())
                    .partitionsToOffsetAndMetadata()
                    .get()
                    .forEach((partition, commit) -> commits.addArray()
                            .add(partition.topic())
                            .add(partition.partition())
                            .add(commit.offset()));
        }
        return commits;
    }
}
