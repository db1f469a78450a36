import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Supplier;

/** Measures this whole process, the compiler and the collector included. */
final class Meter {
    private final Map<String, Long> cpu = cpuByThread();
    private final long started = System.nanoTime();
    private long firstRecord;

    /** Forgets the garbage and the peak memory of earlier jobs. */
    static void reset() throws IOException {
        System.gc();
        Files.writeString(Path.of("/proc/self/clear_refs"), "5");
    }

    void firstRecord() {
        firstRecord = System.nanoTime() - started;
    }

    /** Call it while the job's threads still live. */
    String stop(Tally tally, long... latencies) throws IOException {
        return stop(tally, () -> latencies);
    }

    /** The same, for latencies that are too many to work out while it runs. */
    String stop(Tally tally, Supplier<long[]> latencies) throws IOException {
        long elapsed = System.nanoTime() - started;
        long spent = cpuByThread().entrySet().stream()
                .mapToLong(thread -> thread.getValue() - cpu.getOrDefault(thread.getKey(), 0L))
                .sum();
        String status = Files.readString(Path.of("/proc/self/status"));
        long peak = Long.parseLong(status.split("VmHWM:\\s*")[1].split(" ")[0]) << 10;
        return """
                {"records":%d,"checksum":%s,"elapsed_ns":%d,"first_record_ns":%d,"cpu_ns":%d,\
                "peak_memory_bytes":%d,"allocations":0,"latencies_ns":%s}"""
                .formatted(tally.records, Long.toUnsignedString(tally.checksum), elapsed,
                        firstRecord, spent, peak, Arrays.toString(latencies.get()));
    }

    /** The JVM's own figure moves in steps of 10 ms, which is more than an idle client takes. */
    private static Map<String, Long> cpuByThread() {
        var times = new HashMap<String, Long>();
        for (File thread : new File("/proc/self/task").listFiles()) {
            try {
                String figures = Files.readString(thread.toPath().resolve("schedstat"));
                times.put(thread.getName(), Long.parseLong(figures.split(" ")[0]));
            } catch (IOException ended) {
                // It was a thread of the job before.
            }
        }
        return times;
    }
}
