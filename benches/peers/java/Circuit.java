import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.kafka.clients.consumer.CloseOptions;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.errors.WakeupException;

/** A producer and the consumers that read it. */
final class Circuit {
    final Tally tally = new Tally();
    /** When each record first came. A rebalance may bring one twice. */
    final Long[] arrivals;
    volatile boolean newcomerHasRead;
    private final Job job;
    private final KafkaProducer<byte[], byte[]> producer;
    private final List<KafkaConsumer<?, ?>> consumers = new CopyOnWriteArrayList<>();
    private int awaited;

    /** Returns once the first record has gone round, so that both ends are known to be ready. */
    Circuit(Job job) throws InterruptedException {
        this.job = job;
        arrivals = new Long[job.records];
        producer = job.producer();
        addConsumer(false);
        send(0);
        waitFor(1);
    }

    /** A record that fails never arrives, and the job runs out of time. */
    void send(int number) {
        producer.send(job.record(number));
    }

    void addConsumer(boolean isNewcomer) {
        new Thread(() -> {
            var consumer = job.consumer();
            consumers.add(consumer);
            try {
                while (true) {
                    for (var record : consumer.poll(job.pollTimeout)) {
                        arrived(System.nanoTime(), record, isNewcomer);
                    }
                }
            } catch (WakeupException closing) {
                consumer.close(CloseOptions.timeout(Duration.ZERO));
            }
        }).start();
    }

    private synchronized void arrived(
            long at, ConsumerRecord<ByteBuffer, ByteBuffer> record, boolean atNewcomer) {
        int number = (int) record.key().getLong(record.key().position());
        if (arrivals[number] == null) {
            arrivals[number] = at;
            tally.add(record.key(), record.value());
        }
        newcomerHasRead |= atNewcomer;
        if (tally.records >= awaited) {
            notifyAll();
        }
    }

    synchronized void waitFor(int records) throws InterruptedException {
        for (awaited = records; tally.records < records; ) {
            wait();
        }
    }

    void close() {
        consumers.forEach(KafkaConsumer::wakeup);
        producer.close();
    }
}
