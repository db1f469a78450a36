import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/**
 * The Java side of the integration tests: one JVM that serves a whole test run.
 *
 * <p>Each line of standard input is {@code {"id": 1, "call": "Class.method", "args": {...}}}, and
 * names a static method that takes a {@link JsonNode}. Calls run at the same time. Each is answered
 * by a line with its id and either {@code result} or {@code error}.
 */
final class Peer {
    private static final PrintStream REPLIES =
            new PrintStream(new FileOutputStream(FileDescriptor.out), false, StandardCharsets.UTF_8);

    private Peer() {}

    public static void main(String[] args) throws IOException {
        // Nothing that a library prints may be taken for a reply.
        System.setOut(System.err);
        ExecutorService calls = Executors.newCachedThreadPool();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            JsonNode request = Json.MAPPER.readTree(line);
            calls.execute(() -> answer(request));
        }
        Runtime.getRuntime().halt(0);
    }

    /** Sends an event to whoever listens to {@code stream}, in order with the replies. */
    static void emit(long stream, JsonNode event) {
        send(Json.object().put("stream", stream).set("event", event));
    }

    /** An exception and its causes, on one line. */
    static String describe(Throwable error) {
        return error.getCause() == null ? error.toString() : error + ": " + describe(error.getCause());
    }

    private static void answer(JsonNode request) {
        ObjectNode reply = Json.object().put("id", request.required("id").asLong());
        try {
            String[] name = request.required("call").asText().split("\\.");
            var method = Class.forName(name[0]).getDeclaredMethod(name[1], JsonNode.class);
            reply.set("result", Json.MAPPER.valueToTree(method.invoke(null, request.get("args"))));
        } catch (InvocationTargetException failure) {
            failure.getCause().printStackTrace();
            reply.put("error", describe(failure.getCause()));
        } catch (ReflectiveOperationException | RuntimeException failure) {
            reply.put("error", describe(failure));
        }
        send(reply);
    }

    private static synchronized void send(JsonNode line) {
        REPLIES.println(line);
        REPLIES.flush();
    }
}
