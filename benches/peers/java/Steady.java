import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;

/** The scenario of a steady rate. */
final class Steady {
    private final Job job;
    private final Tally tally = new Tally();
    /** When each record came, and when each burst began. */
    private final long[] arrivals;
    private final long[] bursts;

    Steady(Job job) {
        this.job = job;
        arrivals = new long[job.records];
        bursts = new long[job.records / job.burst + 1];
    }

    String run() throws Exception {
        // Its thread outlives the sending, so the meter still finds it.
        var pacer = Executors.newSingleThreadExecutor();
        try (var producer = job.producer(); var consumer = job.consumer()) {
            // Once the first record has gone round, both ends are known to be ready.
            producer.send(job.record(0));
            waitFor(1, consumer);

            var meter = new Meter();
            var sending = pacer.submit(() -> sendTheRest(producer));
            waitFor(job.records, consumer);
            sending.get();
            return meter.stop(tally, this::latencies);
        } finally {
            pacer.shutdown();
        }
    }

    /** A record that fails never arrives, and the job runs out of time. */
    private void sendTheRest(KafkaProducer<byte[], byte[]> producer) {
        long origin = System.nanoTime();
        for (int burst = 0, number = 1; number < job.records; burst++) {
            long due = origin + burst * Scenarios.PACE_NANOS;
            while ((bursts[burst] = System.nanoTime()) < due) {
                LockSupport.parkNanos(due - bursts[burst]);
            }
            for (int end = Math.min(number + job.burst, job.records); number < end; number++) {
                producer.send(job.record(number));
            }
        }
    }

    private void waitFor(int records, KafkaConsumer<ByteBuffer, ByteBuffer> consumer) {
        while (tally.records < records) {
            for (var record : consumer.poll(job.pollTimeout)) {
                arrivals[(int) record.key().getLong(record.key().position())] = System.nanoTime();
                tally.add(record.key(), record.value());
            }
        }
    }

    private long[] latencies() {
        long[] latencies = new long[job.records - 1];
        Arrays.setAll(latencies, index -> arrivals[index + 1] - bursts[index / job.burst]);
        return latencies;
    }
}
