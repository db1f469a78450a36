import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.record.internal.Record;
import org.apache.kafka.common.record.internal.RecordBatch;
import org.apache.kafka.common.requests.AbstractResponse;
import org.apache.kafka.common.requests.FetchRequest;
import org.apache.kafka.common.requests.FetchResponse;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.utils.Utils;

/** Shows the batches that a broker stores, which a consumer hides. */
final class Batches {
    /** The first version with zstd, which older brokers have too. */
    private static final short FETCH_VERSION = 10;
    private static final int MAX_BYTES = 16 << 20;

    private Batches() {}

    /** The codec, record count and expanded size of the first batches of a partition. */
    static JsonNode describe(JsonNode args) throws IOException {
        var partition = new TopicPartition(args.required("topic").asText(), args.required("partition").asInt());
        var response = fetch(args.required("leader").asText(), partition);
        var stored = FetchResponse.recordsOrFail(response.data().responses().get(0).partitions().get(0));
        ArrayNode batches = Json.array();
        for (RecordBatch batch : stored.batches()) {
            int expandedBytes = 0;
            for (Record record : batch) {
                expandedBytes += record.sizeInBytes();
            }
            batches.addObject()
                    .put("codec", batch.compressionType().name)
                    .put("records", batch.countOrNull())
                    .put("expandedBytes", expandedBytes);
        }
        return batches;
    }

    private static FetchResponse fetch(String leader, TopicPartition partition) throws IOException {
        var wanted = new FetchRequest.PartitionData(Uuid.ZERO_UUID, 0, -1, MAX_BYTES, Optional.empty());
        var header = new RequestHeader(ApiKeys.FETCH, FETCH_VERSION, "batches", 1);
        byte[] request = Utils.toArray(FetchRequest.Builder.forConsumer(FETCH_VERSION, 0, 0, Map.of(partition, wanted))
                .build(FETCH_VERSION)
                .serializeWithHeader(header));
        try (Socket socket = new Socket(Utils.getHost(leader), Utils.getPort(leader))) {
            var output = new DataOutputStream(socket.getOutputStream());
            output.writeInt(request.length);
            output.write(request);
            var input = new DataInputStream(socket.getInputStream());
            ByteBuffer frame = ByteBuffer.wrap(input.readNBytes(input.readInt()));
            return (FetchResponse) AbstractResponse.parseResponse(frame, header);
        }
    }
}
