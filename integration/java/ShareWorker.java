import java.io.IOException;
import java.io.OutputStream;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Optional;
import java.util.Properties;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A share group's member in a JVM of its own, which a test can kill. It reports as a child does. */
final class ShareWorker {
    private ShareWorker() {}

    /** Takes the brokers, and a name that the group and the topic both have. */
    public static void main(String[] args) throws InterruptedException {
        new Thread(ShareWorker::endWithParent).start();
        Properties config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("group.id", args[1]);
        config.put("share.acknowledgement.mode", "explicit");
        config.put("share.acquire.mode", "record_limit");
        config.put("max.poll.records", "20");
        try (var consumer = new KafkaShareConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            while (true) {
                var records = consumer.poll(Readers.POLL);
                records.forEach(record -> report("delivered", record.offset()));
                for (var record : records) {
                    Thread.sleep(2);
                    report("finished", record.offset());
                    consumer.acknowledge(record, AcknowledgeType.ACCEPT);
                }
                var outcomes = consumer.commitSync().values();
                if (!outcomes.isEmpty() && outcomes.stream().allMatch(Optional::isEmpty)) {
                    records.forEach(record -> report("confirmed", record.offset()));
                }
            }
        }
    }

    private static void report(String step, long offset) {
        long micros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        System.out.println("child reports: " + step + " " + offset + " " + micros);
    }

    private static void endWithParent() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException closed) {
            closed.printStackTrace();
        }
        Runtime.getRuntime().halt(1);
    }
}
