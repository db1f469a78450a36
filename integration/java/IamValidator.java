import java.net.URI;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Runs inside a broker, and checks IAM tokens in MSK's place.
 *
 * <p>An access key is named {@code OWNER_EXPIRY}, with its expiry in seconds since 1970. Its secret
 * is {@code secret-of-} and its name. The cluster is in eu-west-1.
 */
public final class IamValidator implements AuthenticateCallbackHandler {
    private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    /** The broker calls this. */
    public IamValidator() {}

    @Override
    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> entries) {}

    @Override
    public void close() {}

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback validation)) {
                throw new UnsupportedCallbackException(callback);
            }
            try {
                validation.token(check(validation.tokenValue()));
            } catch (GeneralSecurityException | RuntimeException refusal) {
                validation.error(refusal.getMessage(), null, null);
            }
        }
    }

    private static Token check(String token) throws GeneralSecurityException {
        URI url = URI.create(new String(Base64.getUrlDecoder().decode(token), StandardCharsets.UTF_8));
        Map<String, String> query = new TreeMap<>();
        for (String pair : url.getRawQuery().split("&")) {
            query.put(pair.split("=")[0], pair.split("=")[1]);
        }
        String signature = query.remove("X-Amz-Signature");
        query.remove("User-Agent");
        String key = URLDecoder.decode(query.get("X-Amz-Credential"), StandardCharsets.UTF_8).split("/")[0];
        if (!signature.equals(sign(key, query))) {
            throw new GeneralSecurityException("the signature is wrong");
        }
        long expiry = Long.parseLong(key.split("_")[1]) * 1000;
        if (expiry <= System.currentTimeMillis()) {
            throw new GeneralSecurityException("the key has expired");
        }
        return new Token(token, Set.of(), expiry, key.split("_")[0], null);
    }

    private static String sign(String key, Map<String, String> query) throws GeneralSecurityException {
        String pairs = query.entrySet().stream().map(Object::toString).collect(Collectors.joining("&"));
        String request = "GET\n/\n" + pairs + "\nhost:kafka.eu-west-1.amazonaws.com\n\nhost\n" + hash("");
        String time = query.get("X-Amz-Date");
        List<String> scope = List.of(time.substring(0, 8), "eu-west-1", "kafka-cluster", "aws4_request");
        byte[] secret = ("AWS4secret-of-" + key).getBytes(StandardCharsets.UTF_8);
        for (String part : scope) {
            secret = hmac(secret, part);
        }
        String statement = String.join("\n", "AWS4-HMAC-SHA256", time, String.join("/", scope), hash(request));
        return HexFormat.of().formatHex(hmac(secret, statement));
    }

    private static String hash(String text) throws GeneralSecurityException {
        byte[] digest = MessageDigest.getInstance("SHA-256").digest(text.getBytes(StandardCharsets.UTF_8));
        return HexFormat.of().formatHex(digest);
    }

    private static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(StandardCharsets.UTF_8));
    }
}
