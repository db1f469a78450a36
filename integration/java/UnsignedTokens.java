import org.apache.kafka.common.security.oauthbearer.JwtValidator;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredJws;

/** Lets the Java client pass on the unsigned tokens that the test brokers take. */
public final class UnsignedTokens implements JwtValidator {
    /** The client calls this. */
    public UnsignedTokens() {}

    @Override
    public OAuthBearerToken validate(String token) {
        return new OAuthBearerUnsecuredJws(token, "sub", "scope");
    }
}
