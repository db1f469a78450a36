import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;

/**
 * The Java client as a contender in {@code cargo xtask bench}. It mirrors the scenarios of
 * bench-harness, but stays up so that the JVM stays warm: each line of input holds the arguments of
 * one job, set apart by tabs, and each line of output is a report.
 */
final class Peer {
    private Peer() {}

    /** The one argument is how many seconds a job may take. */
    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var run = new FutureTask<>(new Scenarios(new Job(line.split("\t")))::run);
            new Thread(run).start();
            System.out.println(run.get(Long.parseLong(args[0]), TimeUnit.SECONDS));
        }
    }
}
