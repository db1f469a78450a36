//! The fuzz target for a token endpoint's answers, and for the settings of OAUTHBEARER.

use reqwest::header::HeaderMap;

use super::endpoint;
use crate::fuzz::Target;
use crate::net::http::Response;
use crate::net::sasl::Token;
use crate::net::sasl::jaas::Jaas;
use crate::net::sasl::oauth_properties::parse_extensions;

/// A letter for the kind of input, and an endpoint's answer, its URL, a list of extensions or a
/// JAAS line.
pub(crate) const OAUTH: Target = Target { name: "oauth", seeds: texts, run: read };

fn texts() -> Vec<Vec<u8>> {
    let texts = [
        r#"a{"access_token": "abc", "token_type": "Bearer", "expires_in": 300}"#,
        r#"a{"id_token": " abc ", "expires_in": "300", "error": "invalid_client"}"#,
        // Its claims are `{"exp":4000000000}`.
        r#"a{"access_token": "e30.eyJleHAiOjQwMDAwMDAwMDB9.c2ln"}"#,
        "uhttps://idp.test:8443/token?for=a#b",
        "u[::1]:443/token",
        r"ecluster=lkc-1, pools=a\,b",
        r#"ja.OAuthBearerLoginModule required clientId='a' clientSecret="b\"\n" flag=true;"#,
    ];
    texts.map(Vec::from).into()
}

fn read(input: &[u8]) -> bool {
    let [kind, bytes @ ..] = input else { return false };
    let text = String::from_utf8_lossy(bytes);
    match kind {
        b'a' => {
            let answer = |status| {
                let response = Response { status, headers: HeaderMap::new(), body: bytes.into() };
                endpoint::read(&response, false)
            };
            assert!(answer(400).is_err());
            answer(200).is_ok_and(|(token, _)| can_send(token.expose(), &[]))
        }
        b'u' => [false, true].iter().any(|&has_tls| endpoint::parse(&text, has_tls).is_ok()),
        b'e' => parse_extensions(&text).is_some_and(|extensions| can_send("abc", &extensions)),
        b'j' => Jaas::parse(&text).is_ok(),
        _ => false,
    }
}

fn can_send(token: &str, extensions: &[(String, String)]) -> bool {
    let Ok(message) = Token::new(token).with_extensions(extensions).message() else { return false };
    // Neither the token nor an extension may add a field.
    assert_eq!(message.matches('\x01').count(), 3 + extensions.len());
    true
}
