//! The exchanges with a KDC: logging in, renewing, and getting a service's ticket (RFC 4120).

use std::time::{Duration, SystemTime};

use picky_asn1::wrapper::{Asn1SequenceOf, OctetStringAsn1, Optional};
use picky_asn1_der::{from_bytes, to_vec};
use picky_krb::data_types::{PaData, PaEncTsEnc};
use picky_krb::messages::{
    AsRep, AsReq, EncAsRepPart, EncTgsRepPart, KdcRep, KdcReq, KdcReqBody, TgsRep, TgsReq,
};

use super::conf::Conf;
use super::key::{Key, KeyType, Usage};
use super::messages::{self, Moment, Proof, Ticket, integer, malformed, some};
use super::principal::Principal;
use super::refusal::{self, Refusal};
use super::transport;
use crate::error::{Error, ErrorKind, Result};

/// The KDC cuts it to what its policy allows.
const WANTED_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_REALMS_CROSSED: usize = 10;

/// Lets a KDC answer with the way to the realm that has the service.
const CANONICALIZE: u32 = 0x0001_0000;
const RENEW: u32 = 0x0080_0002;

const TICKET_GRANTING_TICKET: u32 = 1;
const ENCRYPTED_TIMESTAMP: u32 = 2;

/// Gets the ticket-granting ticket of `client`, whose keys these are, the newest first.
pub(super) async fn log_in(conf: &Conf, client: &Principal, keys: &[Key]) -> Result<Ticket> {
    let (mut types, others): (Vec<_>, Vec<_>) =
        conf.key_types()?.into_iter().partition(|kind| keys.iter().any(|key| key.kind == *kind));
    // The KDC answers under the first type that the client has, but the session's key must be of one
    // that the realm's own principal has, which may be another.
    if !types.is_empty() {
        types.extend(others);
    }
    let server = Principal::ticket_granting(&client.realm, &client.realm);
    let request = Request::new(conf, client, &server, &types, 0)?;
    let as_login = |proof| to_vec(&AsReq::from(request.message(10, proof))).map_err(malformed);

    let mut reply = request.send(&as_login(None)?).await?;
    if let Some(wanted) = Refusal::in_reply(&reply).and_then(|refusal| refusal.wants_timestamp()) {
        // One try only: each wrong key counts towards locking the account.
        let key = wanted.iter().find_map(|&kind| keys.iter().find(|key| key.kind as i64 == kind));
        let key = key.or(keys.first()).ok_or_else(|| refusal::wrong_key(client))?;
        let Moment { second, micros } = Moment::now()?;
        let now = to_vec(&PaEncTsEnc { patimestamp: second.into(), pausec: some(micros) });
        let proof = messages::encrypted(key, Usage::Timestamp, &now.map_err(malformed)?)?;
        let proof = (ENCRYPTED_TIMESTAMP, to_vec(&proof).map_err(malformed)?);
        reply = request.send(&as_login(Some(proof))?).await?;
    }
    request.check_for_refusal(&reply)?;
    let reply = from_bytes::<AsRep>(&reply).map_err(malformed)?.0;
    let plain = keys.iter().find_map(|key| key.decrypt(Usage::LoginReply, &reply.enc_part.cipher));
    request.accept(&reply, &plain.ok_or_else(|| refusal::wrong_key(client))?)
}

pub(super) async fn renew(conf: &Conf, granting: &Ticket) -> Result<Ticket> {
    trade(conf, granting, &granting.server, RENEW).await
}

/// Goes from realm to realm where the service is in another than the client.
pub(super) async fn service_ticket(
    conf: &Conf,
    mut granting: Ticket,
    service: &Principal,
) -> Result<Ticket> {
    let mut service = service.clone();
    for _ in 0..MAX_REALMS_CROSSED {
        let here = granting.server.grants_for().unwrap_or_default().to_owned();
        let is_here = here == service.realm;
        let wanted = if is_here {
            service.clone()
        } else {
            Principal::ticket_granting(&service.realm, &here)
        };
        granting = trade(conf, &granting, &wanted, CANONICALIZE).await?;
        match granting.server.grants_for() {
            None => return Ok(granting),
            Some(referred_to) if is_here => service.realm = referred_to.to_owned(),
            Some(_) => {}
        }
    }
    Err(Error::new(ErrorKind::Authentication, format!("the KDCs refer in a circle for {service}")))
}

async fn trade(conf: &Conf, granting: &Ticket, server: &Principal, options: u32) -> Result<Ticket> {
    let request = Request::new(conf, &granting.client, server, &conf.key_types()?, options)?;
    let (key, body) = (&granting.key, to_vec(&request.body).map_err(malformed)?);
    let proof = granting.present(Proof {
        usage: Usage::TicketRequestAuthenticator,
        options: 0,
        checksum: (key.kind.checksum_number(), key.checksum(Usage::TicketRequestChecksum, &body)?),
        time: Moment::now()?,
        sequence: None,
    })?;
    let message = TgsReq::from(request.message(12, Some((TICKET_GRANTING_TICKET, proof))));
    let reply = request.send(&to_vec(&message).map_err(malformed)?).await?;
    request.check_for_refusal(&reply)?;
    let reply = from_bytes::<TgsRep>(&reply).map_err(malformed)?.0;
    request.accept(
        &reply,
        &key.decrypt(Usage::TicketReply, &reply.enc_part.cipher).ok_or_else(forged)?,
    )
}

fn forged() -> Error {
    Error::new(ErrorKind::Authentication, "the KDC's answer is not one to this request")
}

pub(super) struct Request<'a> {
    conf: &'a Conf,
    client: &'a Principal,
    server: &'a Principal,
    pub(super) nonce: u32,
    body: KdcReqBody,
}

impl<'a> Request<'a> {
    pub(super) fn new(
        conf: &'a Conf,
        client: &'a Principal,
        server: &'a Principal,
        types: &[KeyType],
        options: u32,
    ) -> Result<Self> {
        let nonce = messages::random_number()?;
        let body = KdcReqBody {
            kdc_options: messages::flags(options).into(),
            cname: some(messages::name(client)?),
            realm: messages::string(&server.realm)?.into(),
            sname: some(messages::name(server)?),
            from: Optional(None),
            till: Moment::after(WANTED_LIFETIME)?.second.into(),
            rtime: Optional(None),
            nonce: integer(nonce).into(),
            etype: Asn1SequenceOf(Vec::from_iter(types.iter().map(|&kind| integer(kind as u32))))
                .into(),
            addresses: Optional(None),
            enc_authorization_data: Optional(None),
            additional_tickets: Optional(None),
        };
        Ok(Self { conf, client, server, nonce, body })
    }

    /// `proof` of the client's identity comes with the number of its type.
    fn message(&self, message_type: u32, proof: Option<(u32, Vec<u8>)>) -> KdcReq {
        let proof = proof.map(|(kind, data)| PaData {
            padata_type: integer(kind).into(),
            padata_data: OctetStringAsn1(data).into(),
        });
        KdcReq {
            pvno: integer(messages::VERSION).into(),
            msg_type: integer(message_type).into(),
            padata: proof.map_or(Optional(None), |proof| some(Asn1SequenceOf(vec![proof]))),
            req_body: self.body.clone().into(),
        }
    }

    async fn send(&self, message: &[u8]) -> Result<Vec<u8>> {
        transport::ask(&self.server.realm, &self.conf.kdcs(&self.server.realm)?, message).await
    }

    fn check_for_refusal(&self, reply: &[u8]) -> Result<()> {
        Refusal::in_reply(reply)
            .map_or(Ok(()), |refusal| Err(refusal.explain(self.client, self.server)))
    }

    /// Only the reply's encrypted part, `plain`, is known to come from the KDC.
    pub(super) fn accept(&self, reply: &KdcRep, plain: &[u8]) -> Result<Ticket> {
        // KDCs put either tag on it, whichever the request was.
        let facts = from_bytes::<EncTgsRepPart>(plain).map(|part| part.0);
        let facts = facts
            .or_else(|_| from_bytes::<EncAsRepPart>(plain).map(|part| part.0))
            .map_err(malformed)?;
        let server = messages::principal(&facts.sname, &facts.srealm);
        // Active Directory answers with names in the case that it has stored.
        let is_wanted = server.to_string().eq_ignore_ascii_case(&self.server.to_string());
        let is_referral = server.grants_for().is_some() && server.realm == self.server.realm;
        if messages::number(&facts.nonce) != i64::from(self.nonce) || !(is_wanted || is_referral) {
            return Err(forged());
        }
        Ok(Ticket {
            client: messages::principal(&reply.cname, &reply.crealm),
            server,
            der: to_vec(&reply.ticket.0).map_err(malformed)?,
            key: messages::key(&facts.key)?,
            end: messages::system_time(&facts.end_time),
            renewable_until: facts
                .renew_till
                .0
                .map_or(SystemTime::UNIX_EPOCH, |it| messages::system_time(&it)),
        })
    }
}
