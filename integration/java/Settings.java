import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.io.StringReader;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.TreeMap;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;

/** What the Java client makes of properties. */
final class Settings {
    private Settings() {}

    /** Every property of its clients, with its default as a file would have it, or else nothing. */
    static Map<String, String> defaults(JsonNode args) {
        Map<String, String> all = new TreeMap<>();
        for (ConfigDef table :
                List.of(AdminClientConfig.configDef(), ProducerConfig.configDef(), ConsumerConfig.configDef())) {
            for (ConfigDef.ConfigKey key : table.configKeys().values()) {
                boolean hasOne = key.hasDefault() && key.defaultValue != null;
                String text = hasOne ? ConfigDef.convertToString(key.defaultValue, key.type) : "";
                all.put(key.name, text.replace("class ", ""));
            }
        }
        return all;
    }

    /** Connects with the text of a properties file. Calls take turns, as they set the JVM's properties. */
    static synchronized String connect(JsonNode args) throws ExecutionException, InterruptedException, IOException {
        for (JsonNode pair : args.required("system")) {
            System.setProperty(pair.get(0).asText(), pair.get(1).asText());
        }
        Properties properties = new Properties();
        properties.load(new StringReader(args.required("file").asText()));
        properties.put("sasl.oauthbearer.jwt.validator.class", UnsignedTokens.class.getName());
        // OAuth uses only the URLs and files that the JVM allows.
        String values = properties.values().stream().map(Object::toString).collect(Collectors.joining(","));
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", values);
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.files", values);
        try (Admin admin = Admin.create(properties)) {
            return admin.describeCluster().clusterId().get();
        }
    }
}
