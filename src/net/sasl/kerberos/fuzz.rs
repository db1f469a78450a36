//! The fuzz target for Kerberos's files, and for what a KDC and a broker send.

use picky_asn1_der::from_bytes;
use picky_krb::messages::{AsRep, TgsRep};

use super::conf::Conf;
use super::kdc::Request;
use super::key::{Key, KeyType, Usage};
use super::keytab::Keytab;
use super::messages::{Moment, Proof, Ticket, integer};
use super::principal::Principal;
use super::refusal::Refusal;
use super::{ccache, gss};
use crate::config::decode_text;
use crate::fuzz::Target;

/// Two bytes that choose one of [`PARSERS`] and a type of key, and the parser's input.
pub(crate) const KERBEROS: Target = Target { name: "kerberos", seeds, run };

/// Each with a valid input. The fuzzer cannot encrypt, so what travels encrypted is also given plain.
const PARSERS: [(Parser, Seed); 9] = [
    (read_keytab, keytab),
    (read_cache, cache),
    (read_conf, |_| CONF.into()),
    (read_refusal, refusal),
    (read_kdc_reply, |key| kdc_reply(key, &sealed(key, Usage::LoginReply, &ticket_facts(key)))),
    (|plain, key| accept(&kdc_reply(key, &[]), |_| Some(plain.into())), ticket_facts),
    (read_brokers_reply, |key| brokers_reply(key, &echo(key))),
    (|plain, key| read_brokers_reply(&brokers_reply(key, plain), key), echo),
    (|token, key| gss::unwrap(token, key, 1).is_some(), offer),
];

type Parser = fn(&[u8], &Key) -> bool;
type Seed = fn(&Key) -> Vec<u8>;

const REALM: &str = "A.TEST";
const NONCE: u32 = 77;
const TIME: &[u8] = b"\x18\x0f20400102030405Z";
const CONF: &str = "[libdefaults]\n default_realm = A.TEST\n rdns = no\n\
    permitted_enctypes = DEFAULT -aes128-cts\n default_ccache_name = DIR:%{TEMP}/%{uid}\n\
    [realms]\nA.TEST = {\n kdc = a:750, b # old\n names = {\n }\n}*\n\
    [domain_realm]\n.a.test = A.TEST";

fn seeds() -> Vec<Vec<u8>> {
    let of_parser = |(parser, (_, seed)): (u8, (Parser, Seed))| {
        (0..4).map(move |kind| [vec![parser, kind], seed(&key(kind))].concat())
    };
    (0..).zip(PARSERS).flat_map(of_parser).collect()
}

fn run(input: &[u8]) -> bool {
    let [parser, kind, bytes @ ..] = input else { return false };
    PARSERS[usize::from(*parser) % PARSERS.len()].0(bytes, &key(*kind))
}

fn key(choice: u8) -> Key {
    let kind = KeyType::ALL[usize::from(choice) % KeyType::ALL.len()];
    Key::new(kind as i64, key_bytes(kind)).expect("it has the right size")
}

fn key_bytes(kind: KeyType) -> &'static [u8] {
    if matches!(kind, KeyType::Aes128Sha1 | KeyType::Aes128Sha256) { &[7; 16] } else { &[7; 32] }
}

fn client() -> Principal {
    Principal { parts: vec!["app".into()], realm: REALM.into() }
}

fn server() -> Principal {
    Principal::ticket_granting(REALM, REALM)
}

fn moment() -> Moment {
    Moment { second: from_bytes(TIME).expect("it is a time"), micros: integer(5) }
}

fn read_keytab(file: &[u8], _: &Key) -> bool {
    Keytab::parse(file).is_some_and(|keytab| keytab.keys_of(&client()).is_ok())
}

fn read_cache(file: &[u8], _: &Key) -> bool {
    ccache::parse(file).is_some_and(|tickets| tickets.iter().flatten().any(can_present))
}

/// A ticket is parsed only when it is used.
fn can_present(ticket: &Ticket) -> bool {
    let (usage, checksum) = (Usage::Authenticator, (0, Vec::new()));
    ticket.present(Proof { usage, options: 0, checksum, time: moment(), sequence: None }).is_ok()
}

fn read_conf(file: &[u8], _: &Key) -> bool {
    let (text, mut conf) = (decode_text(file), Conf::default());
    // The fuzzer must not choose files to open.
    if text.contains("include") || conf.read(&text).is_err() {
        return false;
    }
    let _ = (conf.allows("rdns"), conf.realm_of("b.a.test"), conf.client_keytab());
    let _ = ccache::CredentialCache::named(&conf.cache_name());
    conf.key_types().is_ok() && conf.default_realm().is_some_and(|realm| conf.kdcs(realm).is_ok())
}

fn read_refusal(reply: &[u8], _: &Key) -> bool {
    let Some(refusal) = Refusal::in_reply(reply) else { return false };
    refusal.explain(&client(), &server());
    refusal.wants_timestamp().is_some_and(|types| !types.is_empty())
}

fn read_kdc_reply(reply: &[u8], key: &Key) -> bool {
    accept(reply, |encrypted| key.decrypt(Usage::LoginReply, encrypted))
}

fn accept(reply: &[u8], decrypt: impl Fn(&[u8]) -> Option<Vec<u8>>) -> bool {
    let as_login = from_bytes::<AsRep>(reply).map(|it| it.0);
    let Ok(reply) = as_login.or_else(|_| from_bytes::<TgsRep>(reply).map(|it| it.0)) else {
        return false;
    };
    let (conf, client, server) = (Conf::default(), client(), server());
    let mut request = Request::new(&conf, &client, &server, &[], 0).expect("the names are ASCII");
    request.nonce = NONCE;
    let ticket = decrypt(&reply.enc_part.cipher).and_then(|it| request.accept(&reply, &it).ok());
    ticket.as_ref().is_some_and(can_present)
}

fn read_brokers_reply(token: &[u8], key: &Key) -> bool {
    gss::check_reply(token, key, &moment()).is_ok()
}

fn counted(length_bytes: usize, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&(bytes.len() as u32).to_be_bytes()[4 - length_bytes..], bytes].concat()
}

fn stored_name(length_bytes: usize, name: &Principal) -> Vec<u8> {
    let count = &(name.parts.len() as u32).to_be_bytes()[4 - length_bytes..];
    let texts = [&name.realm].into_iter().chain(&name.parts);
    count.iter().copied().chain(texts.flat_map(|text| counted(length_bytes, text))).collect()
}

fn keytab(key: &Key) -> Vec<u8> {
    let (name, bytes) = (stored_name(2, &client()), counted(2, key_bytes(key.kind)));
    let entry = [&name[..], &[0; 8], &[1, 0, key.kind as u8], &bytes, &[0, 0, 1, 1]].concat();
    let hole = [0xff, 0xff, 0xff, 0xfe, 0, 0];
    [&[5, 2][..], &hole, &counted(4, entry)].concat()
}

fn cache(key: &Key) -> Vec<u8> {
    let [client, server] =
        [client(), server()].map(|it| [vec![0; 4], stored_name(4, &it)].concat());
    let session_key = [vec![0, key.kind as u8], counted(4, key_bytes(key.kind))].concat();
    let (start, times_and_flags) = (vec![5, 4, 0, 0], vec![0x70; 21]);
    let one_address = [vec![0, 0, 0, 1, 0, 2], counted(4, [10, 0, 0, 1]), vec![0; 4]].concat();
    let tickets = [counted(4, ticket(key)), counted(4, [])].concat();
    [start, client.clone(), client, server, session_key, times_and_flags, one_address, tickets]
        .concat()
}

fn der(tag: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let length_bytes = match contents.as_ref().len() {
        ..0x80 => return [vec![tag], counted(1, contents)].concat(),
        0x80..0x100 => 1,
        _ => 2,
    };
    [vec![tag, 0x80 | length_bytes], counted(length_bytes.into(), contents)].concat()
}

/// A sequence, each of whose fields is under the tag of its number.
fn fields(fields: &[(u8, Vec<u8>)]) -> Vec<u8> {
    der(0x30, Vec::from_iter(fields.iter().flat_map(|(number, it)| der(0xa0 | number, it))))
}

fn message(application: u8, its_fields: &[(u8, Vec<u8>)]) -> Vec<u8> {
    der(0x60 | application, fields(its_fields))
}

fn number(number: u32) -> Vec<u8> {
    der(2, integer(number).0)
}

fn text(text: &str) -> Vec<u8> {
    der(0x1b, text)
}

fn name(name: &Principal) -> Vec<u8> {
    let parts = Vec::from_iter(name.parts.iter().flat_map(|part| text(part)));
    fields(&[(0, number(1)), (1, der(0x30, parts))])
}

fn session_key(key: &Key) -> Vec<u8> {
    fields(&[(0, number(key.kind as u32)), (1, der(4, key_bytes(key.kind)))])
}

fn sealed(key: &Key, usage: Usage, plain: &[u8]) -> Vec<u8> {
    key.encrypt(usage, plain).expect("any bytes can be encrypted")
}

fn encrypted_data(key: &Key, cipher: &[u8]) -> Vec<u8> {
    fields(&[(0, number(key.kind as u32)), (1, number(1)), (2, der(4, cipher))])
}

fn ticket(key: &Key) -> Vec<u8> {
    let secret = encrypted_data(key, &[9; 8]);
    message(1, &[(0, number(5)), (1, text(REALM)), (2, name(&server())), (3, secret)])
}

fn refusal(key: &Key) -> Vec<u8> {
    let types = der(0x30, fields(&[(0, number(key.kind as u32)), (1, text("salt"))]));
    let hints = der(0x30, fields(&[(1, number(19)), (2, der(4, types))]));
    let head = [(0, number(5)), (1, number(30)), (4, TIME.into()), (5, number(0)), (6, number(25))];
    let tail = [(9, text(REALM)), (10, name(&server())), (11, text("why")), (12, der(4, hints))];
    message(30, &[&head[..], &tail].concat())
}

fn kdc_reply(key: &Key, cipher: &[u8]) -> Vec<u8> {
    let head = [(0, number(5)), (1, number(11)), (3, text(REALM)), (4, name(&client()))];
    message(11, &[&head[..], &[(5, ticket(key)), (6, encrypted_data(key, cipher))]].concat())
}

fn ticket_facts(key: &Key) -> Vec<u8> {
    let last_requests = der(0x30, fields(&[(0, number(0)), (1, TIME.into())]));
    let head = [(0, session_key(key)), (1, last_requests), (2, number(NONCE)), (4, der(3, [0; 5]))];
    let times = [5, 7, 8].map(|field| (field, TIME.to_vec()));
    message(25, &[&head[..], &times, &[(9, text(REALM)), (10, name(&server()))]].concat())
}

fn echo(key: &Key) -> Vec<u8> {
    message(27, &[(0, TIME.into()), (1, number(5)), (2, session_key(key)), (3, number(1))])
}

fn brokers_reply(key: &Key, echo: &[u8]) -> Vec<u8> {
    let echo = encrypted_data(key, &sealed(key, Usage::ServiceReply, echo));
    let reply = message(15, &[(0, number(5)), (1, number(15)), (2, echo)]);
    der(0x60, [&gss::MECHANISM[..], &gss::REPLY_TOKEN, &reply].concat())
}

fn offer(key: &Key) -> Vec<u8> {
    let (mut header, layers) = ([[5, 4, 1, 0xff], [0; 4], [0; 4], [0; 4]].concat(), [1, 0, 0, 0]);
    let checksum = key.checksum(Usage::WrappedByBroker, &[&layers, &header[..]].concat());
    let checksum = checksum.expect("any bytes have a checksum");
    header[5] = checksum.len() as u8;
    [header, layers.into(), checksum].concat()
}
