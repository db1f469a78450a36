//! The names in a certificate: which host they fit, and whether a CA may vouch for them.

use std::mem::discriminant;
use std::net::IpAddr;

use rustls::pki_types::ServerName;
use x509_cert::der::asn1::Ia5String;
use x509_cert::der::oid::db::rfc4519::CN;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::NameConstraints;
use x509_cert::ext::pkix::name::{DirectoryString, GeneralName};

use super::{Certificate, Fault, name_as_text};

/// The common name stands in only where there is no alternative name, and never for an address.
pub(in crate::net::tls) fn check_host(
    leaf: &Certificate,
    host: &ServerName<'_>,
) -> Result<(), Fault> {
    let names = match leaf.alternative_names()? {
        Some(names) => names,
        // Of several, Java takes the last, which is the most specific.
        None => Vec::from_iter(common_names(leaf)?.last().and_then(|name| as_dns_name(name))),
    };
    let fits = |name: &GeneralName| match (name, host) {
        (GeneralName::DnsName(name), ServerName::DnsName(host)) => {
            fits(name.as_str(), host.as_ref())
        }
        (_, ServerName::IpAddress(host)) => address(name) == Some((*host).into()),
        _ => false,
    };
    if names.iter().any(fits) {
        return Ok(());
    }
    let shown = names.iter().filter_map(|name| match name {
        GeneralName::DnsName(name) => Some(name.to_string()),
        _ => address(name).map(|address| format!("the address {address}")),
    });
    let shown = Vec::from_iter(shown.take(10));
    let reason = match host {
        ServerName::IpAddress(_) if !names.iter().any(|name| address(name).is_some()) => {
            "since an IP address needs an alternative name of that kind, but"
        }
        _ => "but",
    };
    let details = format!("not valid for name {:?}, {reason} for {shown:?}", host.to_str());
    Err(Fault::WrongHost { details })
}

/// A star stands for the whole first label, and needs two more behind it.
fn fits(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix("*.").filter(|parent| parent.contains('.')) {
        Some(parent) => host.split_once('.').is_some_and(|(_, of)| of.eq_ignore_ascii_case(parent)),
        None => pattern.eq_ignore_ascii_case(host),
    }
}

fn address(name: &GeneralName) -> Option<IpAddr> {
    let GeneralName::IpAddress(octets) = name else { return None };
    let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from)).ok()
}

fn common_names(certificate: &Certificate) -> Result<Vec<String>, Fault> {
    let values = certificate.subject().iter().filter(|part| part.oid == CN);
    values.map(|cn| Ok(DirectoryString::from_der(&cn.value.to_der()?)?.value().into())).collect()
}

fn as_dns_name(name: &str) -> Option<GeneralName> {
    Ia5String::new(name).ok().map(GeneralName::DnsName)
}

/// Checks the names of the certificates below `ca` against its name constraints.
pub(super) fn check_constraints(
    ca: &Certificate,
    leaf: &Certificate,
    cas_below: &[&Certificate],
) -> Result<(), Fault> {
    let Some(constraints) = ca.extension::<NameConstraints>()? else { return Ok(()) };
    let [permitted, excluded] = [constraints.permitted_subtrees, constraints.excluded_subtrees]
        .map(Option::unwrap_or_default);
    if permitted.iter().chain(&excluded).any(|tree| tree.minimum != 0 || tree.maximum.is_some()) {
        return Err(Fault::Unreadable);
    }
    let mut names = common_names_as_hosts(leaf)?;
    for certificate in cas_below.iter().chain([&leaf]) {
        names.extend(constrained_names(certificate)?);
    }
    for name in &names {
        let of_its_kind = |base: &&GeneralName| discriminant(*base) == discriminant(name);
        let mut is_permitted = None;
        for base in permitted.iter().map(|tree| &tree.base).filter(of_its_kind) {
            *is_permitted.get_or_insert(false) |= is_within(name, base)?;
        }
        let mut is_excluded = false;
        for base in excluded.iter().map(|tree| &tree.base).filter(of_its_kind) {
            is_excluded |= is_within(name, base)? || is_wildcard_for(name, base);
        }
        if is_permitted == Some(false) || is_excluded {
            return Err(Fault::OutsideNameConstraints(ca.label()));
        }
    }
    Ok(())
}

/// Those that are used as host names here, or would be by OpenSSL.
fn common_names_as_hosts(leaf: &Certificate) -> Result<Vec<GeneralName>, Fault> {
    let alternatives = leaf.alternative_names()?;
    if alternatives.iter().flatten().any(|name| matches!(name, GeneralName::DnsName(_))) {
        return Ok(Vec::new());
    }
    let is_host =
        |name: &&String| alternatives.is_none() || name.contains('.') && !name.contains(' ');
    Ok(common_names(leaf)?.iter().filter(is_host).filter_map(|name| as_dns_name(name)).collect())
}

fn constrained_names(certificate: &Certificate) -> Result<Vec<GeneralName>, Fault> {
    let (subject, mut names) =
        (certificate.subject(), certificate.alternative_names()?.unwrap_or_default());
    names.extend(subject.email_address()?.map(|email| GeneralName::Rfc822Name(email.into())));
    names.extend((!subject.is_empty()).then(|| GeneralName::DirectoryName(subject.clone())));
    Ok(names)
}

fn is_within(name: &GeneralName, base: &GeneralName) -> Result<bool, Fault> {
    use GeneralName::{DirectoryName, DnsName, IpAddress};
    Ok(match (name, base) {
        (DnsName(name), DnsName(base)) => {
            let (name, base) = (name_as_text(name), name_as_text(base));
            name.strip_suffix(&base).is_some_and(|rest| {
                rest.is_empty() || rest.ends_with('.') || base.is_empty() || base.starts_with('.')
            })
        }
        (IpAddress(address), IpAddress(base)) => {
            let (address, base) = (address.as_bytes(), base.as_bytes());
            let (network, mask) = base.split_at(base.len() / 2);
            base.len() == 2 * address.len()
                && address.iter().zip(network).zip(mask).all(|((a, n), m)| a & m == n & m)
        }
        (DirectoryName(name), DirectoryName(base)) => {
            let [name, base] = [name, base].map(|n| Vec::from_iter(n.iter_rdn().map(name_as_text)));
            name.starts_with(&base)
        }
        _ => return Err(Fault::Unreadable),
    })
}

fn is_wildcard_for(name: &GeneralName, base: &GeneralName) -> bool {
    matches!((name, base), (GeneralName::DnsName(name), GeneralName::DnsName(base))
        if fits(name.as_str(), base.as_str()))
}
