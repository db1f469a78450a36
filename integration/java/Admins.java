import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.quota.ClientQuotaFilter;

/** What Java's admin client sees of a cluster, as sorted lines of text. */
final class Admins {
    private Admins() {}

    static JsonNode ask(JsonNode args) throws ExecutionException, InterruptedException {
        List<String> lines = new ArrayList<>();
        try (Admin admin = Admin.create(Json.config(args))) {
            answer(admin, args.required("about").asText(), args.required("name").asText(), lines);
        }
        lines.sort(null);
        return Json.MAPPER.valueToTree(lines);
    }

    private static void answer(Admin admin, String about, String name, List<String> lines)
            throws ExecutionException, InterruptedException {
        TopicPartition first = new TopicPartition(name, 0);
        switch (about) {
            case "cluster" -> {
                String id = admin.describeCluster().clusterId().get();
                admin.describeCluster().nodes().get().forEach(node ->
                        lines.add(join(id, node.id(), node.host(), node.port(), node.rack())));
            }
            case "topics" -> lines.addAll(admin.listTopics().names().get());
            case "partitions" -> admin.describeTopics(List.of(name)).allTopicNames().get().get(name)
                    .partitions()
                    .forEach(each -> lines.add(join(
                            each.partition(),
                            each.leader() == null ? -1 : each.leader().id(),
                            each.replicas().stream().map(Node::id).toList())));
            case "topic configs" -> configs(admin, ConfigResource.Type.TOPIC, name, lines);
            case "broker configs" -> configs(admin, ConfigResource.Type.BROKER, name, lines);
            case "group configs" -> configs(admin, ConfigResource.Type.GROUP, name, lines);
            case "beginning" -> lines.add(join(
                    admin.listOffsets(Map.of(first, OffsetSpec.earliest())).all().get().get(first).offset()));
            case "beginnings" -> {
                for (var each : admin.describeTopics(List.of(name)).allTopicNames().get().get(name).partitions()) {
                    TopicPartition partition = new TopicPartition(name, each.partition());
                    var found = admin.listOffsets(Map.of(partition, OffsetSpec.earliest())).partitionResult(partition);
                    lines.add(join(each.partition(), found.get().offset()));
                }
            }
            case "producers" -> admin.describeProducers(List.of(first)).partitionResult(first).get()
                    .activeProducers()
                    .forEach(each -> lines.add(join(
                            each.producerId(),
                            each.producerEpoch(),
                            each.lastSequence(),
                            each.lastTimestamp(),
                            each.currentTransactionStartOffset().orElse(-1))));
            case "groups" -> admin.listGroups().all().get().forEach(group -> lines.add(group.groupId()));
            case "members" -> admin.describeConsumerGroups(List.of(name)).all().get().get(name)
                    .members()
                    .forEach(member -> lines.add(join(
                            member.consumerId(),
                            member.clientId(),
                            member.assignment().topicPartitions().stream().map(Object::toString).sorted().toList())));
            case "acls" -> admin.describeAcls(AclBindingFilter.ANY).values().get().stream()
                    .filter(acl -> acl.pattern().name().equals(name))
                    .forEach(acl -> lines.add(join(
                            acl.entry().permissionType(),
                            acl.entry().principal(),
                            acl.entry().host(),
                            acl.entry().operation(),
                            acl.pattern().resourceType(),
                            acl.pattern().patternType())));
            case "scram" -> {
                var user = admin.describeUserScramCredentials().all().get().get(name);
                if (user != null) {
                    user.credentialInfos().forEach(each -> lines.add(join(each.mechanism(), each.iterations())));
                }
            }
            case "quotas" -> admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get()
                    .forEach((entity, limits) -> {
                        if (entity.entries().containsValue(name)) {
                            limits.forEach((key, limit) -> lines.add(join(entity.entries().size(), key, limit)));
                        }
                    });
            case "reassignments" -> admin.listPartitionReassignments().reassignments().get()
                    .forEach((partition, move) -> {
                        if (partition.equals(first)) {
                            lines.add(join(move.addingReplicas(), move.removingReplicas()));
                        }
                    });
            case "transaction" -> {
                var open = admin.describeTransactions(List.of(name)).all().get().get(name);
                lines.add(join(open.producerId(), open.producerEpoch(), open.state(), open.transactionTimeoutMs()));
            }
            default -> throw new IllegalArgumentException("no question is called " + about);
        }
    }

    /** The configs that were set while the cluster ran. A broker with no name stands for their defaults. */
    private static void configs(Admin admin, ConfigResource.Type type, String name, List<String> lines)
            throws ExecutionException, InterruptedException {
        ConfigResource resource = new ConfigResource(type, name);
        String source = "DYNAMIC_" + (resource.isDefault() ? "DEFAULT_" : "") + type + "_CONFIG";
        admin.describeConfigs(List.of(resource)).all().get().get(resource).entries().stream()
                .filter(entry -> entry.source().name().equals(source))
                .forEach(entry -> lines.add(entry.name() + "=" + entry.value()));
    }

    private static String join(Object... parts) {
        return String.join(" ", java.util.Arrays.stream(parts).map(String::valueOf).toList());
    }
}
