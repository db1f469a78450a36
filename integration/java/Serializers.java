import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import org.apache.kafka.common.serialization.Serdes;

/** What the serializers of the Java client make of plain values. */
final class Serializers {
    private Serializers() {}

    /** The bytes of each of {@code values}, which are given as text, for the type {@code kind}. */
    static List<String> hex(JsonNode args) {
        List<String> all = new ArrayList<>();
        for (JsonNode value : args.required("values")) {
            all.add(HexFormat.of().formatHex(bytes(args.required("kind").asText(), value.asText())));
        }
        return all;
    }

    private static byte[] bytes(String kind, String text) {
        return switch (kind) {
            case "Short" -> Serdes.Short().serializer().serialize("", Short.valueOf(text));
            case "Integer" -> Serdes.Integer().serializer().serialize("", Integer.valueOf(text));
            case "Long" -> Serdes.Long().serializer().serialize("", Long.valueOf(text));
            case "Float" -> Serdes.Float().serializer().serialize("", Float.valueOf(text));
            case "Double" -> Serdes.Double().serializer().serialize("", Double.valueOf(text));
            default -> Serdes.String().serializer().serialize("", text);
        };
    }
}
