import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.producer.Callback;

/** Each method runs the job and returns its report. */
final class Scenarios {
    static final long PACE_NANOS = 1_000_000;
    private static final int TASKS = 100;
    private static final int CHUNK = 250;
    private static final int TRANSACTION_RECORDS = 100;
    private static final long SETTLING_MILLIS = 500;
    private static final long IDLING_MILLIS = 6000;

    private final Job job;

    Scenarios(Job job) {
        this.job = job;
    }

    String run() throws Exception {
        Meter.reset();
        var meter = new Meter();
        return switch (job.scenario) {
            case "produce" -> produce(meter);
            case "consume" -> consume(meter);
            case "share-group" -> shareGroup(meter);
            case "shared" -> shared(meter);
            case "awaited" -> awaited(meter);
            case "end-to-end" -> paced(meter, false);
            case "rebalance" -> paced(meter, true);
            case "idle" -> idle();
            case "steady" -> new Steady(job).run();
            case "transactions" -> transactions(meter);
            default -> throw new IllegalArgumentException("no scenario " + job.scenario);
        };
    }

    private String produce(Meter meter) throws Exception {
        var acknowledged = new AtomicLong();
        Callback count = (metadata, error) -> acknowledged.addAndGet(error == null ? 1 : 0);
        try (var producer = job.producer()) {
            for (int number = 0; number < job.records; number++) {
                producer.send(job.record(number), count);
                if (number == 0 && job.awaitsFirst) {
                    producer.flush();
                    meter.firstRecord();
                }
            }
            producer.flush();
            return meter.stop(Tally.acknowledged(acknowledged.get()));
        }
    }

    private String consume(Meter meter) throws Exception {
        try (var consumer = job.consumer()) {
            return meter.stop(readAll(consumer::poll, meter));
        }
    }

    private String shareGroup(Meter meter) throws Exception {
        // A commit does not tell of the acknowledgements that went with earlier fetches.
        var refusal = new AtomicReference<Exception>();
        try (var consumer = job.shareConsumer()) {
            consumer.setAcknowledgementCommitCallback(
                    (offsets, error) -> refusal.compareAndSet(null, error));
            var tally = readAll(consumer::poll, meter);
            for (var outcome : consumer.commitSync().values()) {
                refusal.compareAndSet(null, outcome.orElse(null));
            }
            if (refusal.get() != null) {
                throw refusal.get();
            }
            return meter.stop(tally);
        }
    }

    /** Reads the job's records, and tells the meter of the first. */
    private Tally readAll(
            Function<Duration, ConsumerRecords<ByteBuffer, ByteBuffer>> poll, Meter meter) {
        var tally = new Tally();
        while (tally.records < job.records) {
            var records = poll.apply(job.pollTimeout);
            if (tally.records == 0) {
                meter.firstRecord();
            }
            records.forEach(record -> tally.add(record.key(), record.value()));
        }
        return tally;
    }

    private String shared(Meter meter) throws Exception {
        var threads = Executors.newFixedThreadPool(TASKS);
        var acknowledged = new AtomicLong();
        try (var producer = job.producer()) {
            var tasks = new ArrayList<Callable<Void>>();
            for (int task = 0; task < TASKS; task++) {
                int first = task * CHUNK;
                tasks.add(() -> {
                    for (int start = first; start < job.records; start += TASKS * CHUNK) {
                        var pending = new ArrayList<Future<?>>(CHUNK);
                        for (int at = start; at < Math.min(start + CHUNK, job.records); at++) {
                            pending.add(producer.send(job.record(at)));
                        }
                        awaitAll(pending);
                        acknowledged.addAndGet(pending.size());
                    }
                    return null;
                });
            }
            awaitAll(threads.invokeAll(tasks));
            return meter.stop(Tally.acknowledged(acknowledged.get()));
        } finally {
            threads.shutdown();
        }
    }

    private static void awaitAll(Iterable<? extends Future<?>> futures) throws Exception {
        for (var future : futures) {
            future.get();
        }
    }

    private String awaited(Meter meter) throws Exception {
        long[] latencies = new long[job.records];
        try (var producer = job.producer()) {
            for (int number = 0; number < job.records; number++) {
                long sent = System.nanoTime();
                producer.send(job.record(number)).get();
                latencies[number] = System.nanoTime() - sent;
            }
            return meter.stop(Tally.acknowledged(job.records), latencies);
        }
    }

    private String transactions(Meter meter) throws Exception {
        long[] latencies = new long[(job.records - 1) / TRANSACTION_RECORDS + 1];
        try (var producer = job.transactionalProducer()) {
            producer.initTransactions();
            for (int start = 0; start < job.records; start += TRANSACTION_RECORDS) {
                long begun = System.nanoTime();
                producer.beginTransaction();
                int end = Math.min(start + TRANSACTION_RECORDS, job.records);
                for (int at = start; at < end; at++) {
                    producer.send(job.record(at));
                }
                producer.commitTransaction();
                latencies[start / TRANSACTION_RECORDS] = System.nanoTime() - begun;
            }
            return meter.stop(Tally.acknowledged(job.records), latencies);
        }
    }

    private String paced(Meter meter, boolean hasNewcomer) throws Exception {
        long[] latencies = new long[job.records - 1];
        var circuit = new Circuit(job);
        long start = System.nanoTime();
        for (int number = 1; number < job.records; number++) {
            LockSupport.parkNanos(start + number * PACE_NANOS - System.nanoTime());
            latencies[number - 1] = -System.nanoTime();
            circuit.send(number);
            if (hasNewcomer && number == job.records / 5) {
                circuit.addConsumer(true);
            }
        }
        circuit.waitFor(job.records);
        if (circuit.newcomerHasRead != hasNewcomer) {
            throw new IllegalStateException("the rebalance did not end in time");
        }
        for (int number = 1; number < job.records; number++) {
            latencies[number - 1] += circuit.arrivals[number];
        }
        String report = meter.stop(circuit.tally, latencies);
        circuit.close();
        return report;
    }

    private String idle() throws Exception {
        var circuit = new Circuit(job);
        Thread.sleep(SETTLING_MILLIS);
        var meter = new Meter();
        Thread.sleep(IDLING_MILLIS);
        String report = meter.stop(circuit.tally);
        circuit.close();
        return report;
    }
}
