//! `ssl.cipher.suites`, as Java's list of standard names or in OpenSSL's language.
//!
//! As in OpenSSL, a list in its language decides on the suites of TLS 1.2, and leaves those of TLS 1.3
//! on. One that has standard names of TLS 1.3, which OpenSSL does not take here, limits those too.

const TLS13: [&str; 3] =
    ["TLS_AES_256_GCM_SHA384", "TLS_AES_128_GCM_SHA256", "TLS_CHACHA20_POLY1305_SHA256"];

/// The standard name, OpenSSL's, and the keywords that stand for it besides [`OF_ALL`].
const TLS12: [(&str, &str, &str); 6] = [
    (
        "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
        "ECDHE-ECDSA-AES256-GCM-SHA384",
        "aECDSA ECDSA AES AES256 AESGCM",
    ),
    (
        "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        "ECDHE-ECDSA-AES128-GCM-SHA256",
        "aECDSA ECDSA AES AES128 AESGCM",
    ),
    (
        "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
        "ECDHE-ECDSA-CHACHA20-POLY1305",
        "aECDSA ECDSA CHACHA20",
    ),
    (
        "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
        "ECDHE-RSA-AES256-GCM-SHA384",
        "aRSA AES AES256 AESGCM",
    ),
    (
        "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        "ECDHE-RSA-AES128-GCM-SHA256",
        "aRSA AES AES128 AESGCM",
    ),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", "ECDHE-RSA-CHACHA20-POLY1305", "aRSA CHACHA20"),
];

/// `RSA` is not among the keywords, since it means RSA key exchange. Nor are `SHA256` and `SHA384`,
/// which mean the MACs of suites that are not AEAD.
const OF_ALL: &str = "ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH";

const SEPARATORS: [char; 4] = [':', ',', ';', ' '];

/// The standard names of the suites that `list` allows, in upper case.
pub(super) fn allowed(list: &str) -> Vec<String> {
    let items = list.split(SEPARATORS).filter(|item| !item.is_empty());
    let names = Vec::from_iter(items.map(str::to_ascii_uppercase));
    if names.iter().all(|name| name.starts_with("TLS_") || name.starts_with("SSL_")) {
        return names;
    }
    let suites = select(list);
    if suites.tls12.is_empty() && !suites.names_tls13 {
        tracing::warn!(
            "ssl.cipher.suites has no suite with ECDHE and AES-GCM or ChaCha20, so only TLS 1.3 can \
             be used"
        );
    }
    suites.tls13.into_iter().chain(suites.tls12).map(str::to_owned).collect()
}

/// By their standard names.
struct Suites {
    tls12: Vec<&'static str>,
    tls13: Vec<&'static str>,
    names_tls13: bool,
}

/// Words that OpenSSL does not know select nothing, there as here.
fn select(list: &str) -> Suites {
    let items = || list.split(SEPARATORS);
    let (mut tls12, mut banned) = (Vec::new(), Vec::new());
    for item in items() {
        // What follows `@` only sorts the list or sets the security level.
        let item = item.split('@').next().unwrap_or_default();
        let matched = matching(item.trim_start_matches(['!', '-', '+']));
        match item.chars().next() {
            Some('!') => banned.extend(matched),
            Some('-') => tls12.retain(|suite| !matched.contains(suite)),
            // This one moves suites to the end, and the order is rustls's anyway.
            Some('+') => {}
            _ => tls12.extend(matched),
        }
    }
    let allowed = TLS12.iter().map(|(name, ..)| *name);
    let tls12 = allowed.filter(|it| tls12.contains(it) && !banned.contains(it)).collect();
    let is_named = |suite: &&str| items().any(|item| item.eq_ignore_ascii_case(suite));
    let names_tls13 = TLS13.iter().any(is_named);
    let tls13 = TLS13.into_iter().filter(|suite| !names_tls13 || is_named(suite)).collect();
    Suites { tls12, tls13, names_tls13 }
}

/// The suites that every word of `A+B` stands for.
fn matching(words: &str) -> Vec<&'static str> {
    let suites = TLS12.iter().filter(|(standard, openssl, keywords)| {
        words.split('+').all(|word| {
            let mut keywords = keywords.split(' ').chain(OF_ALL.split(' '));
            word.eq_ignore_ascii_case(standard) || word == *openssl || keywords.any(|it| it == word)
        })
    });
    suites.map(|(standard, ..)| *standard).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The places in [`TLS12`] of what `openssl ciphers` selects.
    #[test]
    fn lists_select_what_openssl_selects() {
        let cases: [(&str, &[usize]); 8] = [
            ("HIGH:!aNULL:!MD5:!RSA:!SHA256", &[0, 1, 2, 3, 4, 5]),
            ("DEFAULT@SECLEVEL=1", &[0, 1, 2, 3, 4, 5]),
            ("ECDHE-RSA-AES256-GCM-SHA384:AES256-SHA", &[3]),
            ("EECDH+AESGCM:EDH+AESGCM", &[0, 1, 3, 4]),
            ("ALL:!AES:AES128", &[2, 5]),
            ("ALL:-AES:AES128:+CHACHA20:@STRENGTH", &[1, 2, 4, 5]),
            ("ECDHE+aRSA+CHACHA20", &[5]),
            ("AES256-SHA", &[]),
        ];
        for (list, places) in cases {
            let suites = select(list);
            let expected = Vec::from_iter(places.iter().map(|&place| TLS12[place].0));
            assert_eq!((suites.tls12, suites.tls13), (expected, TLS13.to_vec()), "{list}");
        }
    }

    #[test]
    fn a_name_of_tls_1_3_leaves_only_what_is_named() {
        let suites = select("tls_aes_128_gcm_sha256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256");
        assert_eq!((suites.tls12, suites.tls13), (vec![TLS12[4].0], vec![TLS13[1]]));
    }
}
