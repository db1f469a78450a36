import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.Assignment;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.Subscription;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.RoundRobinAssignor;
import org.apache.kafka.clients.consumer.StickyAssignor;
import org.apache.kafka.clients.consumer.internals.AbstractPartitionAssignor;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.PartitionInfo;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.utils.Utils;

/** Runs Java's assignors, without a broker. A partition is a pair of topic and number. */
final class Assignors {
    private Assignors() {}

    /** For each of {@code groups}, the partitions of each member id. */
    static JsonNode assign(JsonNode args) {
        ArrayNode plans = Json.array();
        for (JsonNode group : args.required("groups")) {
            ObjectNode plan = plans.addObject();
            assignor(args).assignPartitions(topics(group), members(group)).forEach((id, given) -> {
                ArrayNode pairs = plan.putArray(id);
                given.forEach(one -> pairs.addArray().add(one.topic()).add(one.partition()));
            });
        }
        return plans;
    }

    /** The user data of a member that was given {@code partitions} in {@code generation}. */
    @SuppressWarnings("removal") // Only a live consumer has another way to make its group metadata.
    static byte[] userData(JsonNode args) {
        List<TopicPartition> partitions = new ArrayList<>();
        for (JsonNode pair : args.required("partitions")) {
            partitions.add(new TopicPartition(pair.get(0).asText(), pair.get(1).asInt()));
        }
        int generation = args.required("generation").asInt();
        AbstractPartitionAssignor assignor = assignor(args);
        assignor.onAssignment(
                new Assignment(partitions),
                new ConsumerGroupMetadata("group", generation, "member", Optional.empty()));
        return Utils.toArray(assignor.subscriptionUserData(Set.of()));
    }

    private static AbstractPartitionAssignor assignor(JsonNode args) {
        String name = args.required("assignor").asText();
        List<AbstractPartitionAssignor> all = List.of(
                new RangeAssignor(),
                new RoundRobinAssignor(),
                new StickyAssignor(),
                new CooperativeStickyAssignor());
        return all.stream().filter(one -> one.name().equals(name)).findAny().orElseThrow();
    }

    /** Each topic has a name and, for each partition, the racks of its replicas. */
    private static Map<String, List<PartitionInfo>> topics(JsonNode group) {
        Map<String, List<PartitionInfo>> topics = new HashMap<>();
        for (JsonNode topic : group.required("topics")) {
            String name = topic.required("name").asText();
            List<PartitionInfo> partitions = new ArrayList<>();
            for (JsonNode racks : topic.required("racks")) {
                Node[] replicas = Json.strings(racks).stream()
                        .map(rack -> new Node(0, "", 0, rack))
                        .toArray(Node[]::new);
                partitions.add(new PartitionInfo(name, partitions.size(), null, replicas, replicas));
            }
            topics.put(name, partitions);
        }
        return topics;
    }

    private static Map<String, Subscription> members(JsonNode group) {
        Map<String, Subscription> members = new HashMap<>();
        for (JsonNode member : group.required("members")) {
            byte[] userData = Json.bytes(member.required("userData"));
            var subscription = new Subscription(
                    Json.strings(member.required("topics")),
                    userData == null ? null : ByteBuffer.wrap(userData),
                    List.of(),
                    -1,
                    Optional.ofNullable(member.required("rack").textValue()));
            subscription.setGroupInstanceId(
                    Optional.ofNullable(member.required("instanceId").textValue()));
            members.put(member.required("id").asText(), subscription);
        }
        return members;
    }
}
