import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** A count of records and a checksum of all their bytes, whatever order they came in. */
final class Tally {
    private static final VarHandle WORD =
            MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    long records;
    long checksum;

    static Tally acknowledged(long records) {
        var tally = new Tally();
        tally.records = records;
        return tally;
    }

    void add(ByteBuffer key, ByteBuffer value) {
        long digest = (Long.reverseBytes(sumOfWords(key)) << 1 | 1) * sumOfWords(value);
        checksum += Long.rotateLeft(digest, 29) ^ digest;
        records++;
    }

    private static long sumOfWords(ByteBuffer buffer) {
        byte[] bytes = buffer.array();
        int at = buffer.arrayOffset() + buffer.position();
        int end = at + buffer.remaining();
        long sum = 0;
        long rest = 0;
        for (; at <= end - Long.BYTES; at += Long.BYTES) {
            sum += (long) WORD.get(bytes, at);
        }
        for (; at < end; at++) {
            rest = rest << 8 | bytes[at] & 0xff;
        }
        return sum + rest;
    }
}
