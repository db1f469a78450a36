//! The search for a chain from a broker's certificate to a trusted one, and its check.

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::UnixTime;

use super::{Certificate, Fault, RevocationList, names, revocation};

/// A peer chooses the certificates, so the work that they can cause is bounded.
const MAX_CHAIN_LENGTH: usize = 10;
const MAX_SIGNATURE_CHECKS: usize = 100;

/// The certificates that the application trusts, and the lists of what they have revoked.
#[derive(Debug)]
pub(in crate::net::tls) struct Authorities {
    trusted: Vec<Certificate>,
    /// `None` where revocation is not checked.
    revocations: Option<Vec<Result<RevocationList, Fault>>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Authorities {
    pub(in crate::net::tls) fn new(
        trusted: Vec<Certificate>,
        revocations: Option<Vec<Result<RevocationList, Fault>>>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        Self { trusted, revocations, algorithms }
    }

    /// A broker may show a trusted certificate itself, as Java allows: self-signed ones are used
    /// that way. Nobody could revoke it then, so with revocation lists it needs its issuer.
    pub(in crate::net::tls) fn pins(&self, leaf: &Certificate) -> bool {
        self.revocations.is_none() && self.trusted.contains(leaf)
    }

    /// Checks all but the host name, and gives the chain, from `leaf` up.
    pub(in crate::net::tls) fn check<'a>(
        &'a self,
        leaf: &'a Certificate,
        intermediates: &'a [Certificate],
        now: UnixTime,
    ) -> Result<Vec<&'a Certificate>, Fault> {
        if self.pins(leaf) {
            return self.check_chain(&[leaf], now).map(|()| vec![leaf]);
        }
        if leaf.is_self_issued() && leaf.may_be_issued_by(leaf)? {
            return Err(Fault::SelfSigned);
        }
        let mut search =
            Search { authorities: self, intermediates, now, checks_left: MAX_SIGNATURE_CHECKS };
        search.complete(vec![leaf])
    }

    /// A trusted intermediate ends a chain only if its own issuer is not trusted too, so that a
    /// root's dates and constraints count whenever it is at hand.
    fn is_anchor(&self, certificate: &Certificate) -> bool {
        let has_trusted_issuer =
            || self.trusted.iter().any(|ca| ca.subject() == certificate.issuer());
        self.trusted.contains(certificate)
            && (certificate.is_self_issued() || !has_trusted_issuer())
    }

    /// Its signatures have been checked.
    fn check_chain(&self, chain: &[&Certificate], now: UnixTime) -> Result<(), Fault> {
        for (depth, certificate) in chain.iter().enumerate() {
            let is_anchor = depth + 1 == chain.len();
            certificate.check_dates(now)?;
            certificate.check_extensions(is_anchor)?;
            let [leaf, cas @ ..] = &chain[..depth] else {
                certificate.check_may_serve()?;
                continue;
            };
            // A CA's certificate for a new key of its own counts for neither constraint.
            let cas = Vec::from_iter(cas.iter().copied().filter(|ca| !ca.is_self_issued()));
            certificate.check_may_issue(is_anchor, cas.len())?;
            names::check_constraints(certificate, leaf, &cas)?;
            if !chain[depth - 1].may_be_issued_by(certificate)? {
                return Err(Fault::NotTheIssuerNamed(certificate.label()));
            }
        }
        match (chain, &self.revocations) {
            ([leaf, issuer, ..], Some(lists)) => {
                revocation::check(leaf, issuer, lists, &self.algorithms, now)
            }
            _ => Ok(()),
        }
    }
}

struct Search<'a> {
    authorities: &'a Authorities,
    intermediates: &'a [Certificate],
    now: UnixTime,
    checks_left: usize,
}

impl<'a> Search<'a> {
    /// Tries each certificate that has the name of the last one's issuer.
    fn complete(&mut self, chain: Vec<&'a Certificate>) -> Result<Vec<&'a Certificate>, Fault> {
        let (authorities, last) = (self.authorities, chain[chain.len() - 1]);
        if chain.len() > 1 && authorities.is_anchor(last) {
            return authorities.check_chain(&chain, self.now).map(|()| chain);
        }
        let mut fault = Fault::UnknownIssuer;
        let candidates = authorities.trusted.iter().chain(self.intermediates);
        for issuer in candidates.filter(|ca| ca.subject() == last.issuer() && !chain.contains(ca)) {
            if chain.len() == MAX_CHAIN_LENGTH || self.checks_left == 0 {
                break;
            }
            self.checks_left -= 1;
            let outcome = (last.signed().verify(issuer.key(), &authorities.algorithms))
                .and_then(|()| self.complete([&chain[..], &[issuer]].concat()));
            match outcome {
                Ok(whole) => return Ok(whole),
                // The fault of a chain that reached an anchor says the most.
                Err(Fault::UnknownIssuer) => {}
                Err(new) if matches!(fault, Fault::UnknownIssuer | Fault::BadSignature) => {
                    fault = new
                }
                Err(_) => {}
            }
        }
        Err(fault)
    }
}
