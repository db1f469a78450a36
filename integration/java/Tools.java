import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs Kafka's own command-line tools inside this JVM. */
final class Tools {
    private Tools() {}

    /** Unwinds a tool that asks to exit. It is no Exception, because most tools catch those. */
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1L;
    }

    /** Returns what the tool printed. Tools take turns, because they share standard output. */
    static synchronized String run(JsonNode args) throws ReflectiveOperationException {
        var main = Class.forName(args.required("class").asText()).getMethod("main", String[].class);
        Object arguments = Json.strings(args.required("args")).toArray(String[]::new);

        PrintStream log = System.err;
        var output = new ByteArrayOutputStream();
        var capture = new PrintStream(output, true, StandardCharsets.UTF_8);
        System.setOut(capture);
        System.setErr(capture);
        // A tool that catches everything asks to exit a second time, which a process never could.
        var firstStatus = new CompletableFuture<Integer>();
        Exit.setExitProcedure((status, message) -> {
            firstStatus.complete(status);
            throw new Exited();
        });
        try {
            main.invoke(null, arguments);
        } catch (InvocationTargetException ended) {
            if (firstStatus.getNow(1) != 0) {
                throw new IllegalStateException(output.toString(StandardCharsets.UTF_8), ended.getCause());
            }
        } finally {
            Exit.resetExitProcedure();
            System.setOut(log);
            System.setErr(log);
        }
        return output.toString(StandardCharsets.UTF_8);
    }
}
