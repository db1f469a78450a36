//! Faults that a test injects into chosen requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::state::{Shared, bounded};
use crate::{Api, Code, Request};

/// Stands in for an error code where a partition is to be left out of the answer.
pub(crate) const OMITTED: Code = Code::Unknown(i16::MIN);

/// Which requests go wrong, and how, once it is [injected](crate::MockCluster::inject).
///
/// A fault strikes once, before the request takes effect, unless it says otherwise. Waits and
/// throttles of several faults combine. Errors, drops and disconnects queue up: a request gets the
/// first that matches it.
///
/// ```
/// # use std::time::Duration;
/// # use milena_mock::{Api, Fault};
/// // Broker 2 refuses the third and fourth produce with NOT_ENOUGH_REPLICAS.
/// let refuse = Fault::on(Api::Produce).broker(2).skip(2).times(2).error(19);
/// // Every answer to one client is 50 ms late.
/// let slow = Fault::on_any().client_id("billing").always().delay(Duration::from_millis(50));
/// ```
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    api: Option<Api>,
    broker: Option<i32>,
    client_id: Option<String>,
    scope: Scope,
    skip: usize,
    times: usize,
    after_applying: bool,
    delay: Duration,
    hold: bool,
    throttle: Duration,
    outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Scope {
    topic: Option<String>,
    partition: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Error(Code),
    AcknowledgeError(Code),
    Loss(Loss),
}

/// How a request or its answer is lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    Silence,
    Disconnect,
}

impl Fault {
    /// Chooses the requests of one API.
    pub fn on(api: Api) -> Self {
        Self { api: Some(api), ..Self::on_any() }
    }

    /// Chooses the requests of every API.
    pub fn on_any() -> Self {
        Self {
            api: None,
            broker: None,
            client_id: None,
            scope: Scope::default(),
            skip: 0,
            times: 1,
            after_applying: false,
            delay: Duration::ZERO,
            hold: false,
            throttle: Duration::ZERO,
            outcome: None,
        }
    }

    /// Only requests to this broker.
    pub fn broker(mut self, id: i32) -> Self {
        self.broker = Some(id);
        self
    }

    /// Only requests with this client id.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// Only requests that name this topic (see [`Request::partitions`]). An error spares their
    /// other topics.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.scope.topic = Some(topic.into());
        self
    }

    /// Only requests that name this partition. An error spares their other partitions.
    pub fn partition(mut self, topic: impl Into<String>, partition: i32) -> Self {
        self.scope.partition = Some(partition);
        self.topic(topic)
    }

    /// Lets this many of the chosen requests pass first.
    pub fn skip(mut self, requests: usize) -> Self {
        self.skip = requests;
        self
    }

    /// Strikes this many requests.
    pub fn times(mut self, requests: usize) -> Self {
        self.times = requests;
        self
    }

    /// Strikes until it is [released](FaultHandle::release).
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    /// Lets the request take effect, and strikes its answer.
    pub fn after_applying(mut self) -> Self {
        self.after_applying = true;
        self
    }

    /// Waits this long. The request goes on even if its client has hung up meanwhile.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = bounded(delay);
        self
    }

    /// Waits until the fault is [released](FaultHandle::release). The request goes on even if its
    /// client has hung up meanwhile.
    pub fn hold(mut self) -> Self {
        self.hold = true;
        self
    }

    /// Answers with this throttle time, and then reads nothing from the connection for as long.
    /// As on a real broker, a throttled fetch carries no records.
    pub fn throttle(mut self, time: Duration) -> Self {
        self.throttle = bounded(time);
        self
    }

    /// Answers with this error code, in the place where a broker would put it. Zero is no error.
    pub fn error(mut self, code: i16) -> Self {
        self.outcome = Code::try_from_code(code).map(Outcome::Error);
        self
    }

    /// Refuses the acknowledgements of the chosen partitions with this error code. It strikes only
    /// a ShareFetch or ShareAcknowledge that has some, and a ShareFetch still fetches.
    pub fn acknowledge_error(mut self, code: i16) -> Self {
        self.outcome = Code::try_from_code(code).map(Outcome::AcknowledgeError);
        self
    }

    /// Leaves the chosen partitions out of the answer. This is for Produce, Fetch, ListOffsets,
    /// OffsetForLeaderEpoch, OffsetCommit, TxnOffsetCommit, OffsetFetch, ShareFetch and
    /// ShareAcknowledge.
    pub fn omit(mut self) -> Self {
        self.outcome = Some(Outcome::Error(OMITTED));
        self
    }

    /// Never answers. Answers come in order, so the connection stays open and silent for good.
    pub fn drop(mut self) -> Self {
        self.outcome = Some(Outcome::Loss(Loss::Silence));
        self
    }

    /// Closes the connection in place of an answer.
    pub fn disconnect(mut self) -> Self {
        self.outcome = Some(Outcome::Loss(Loss::Disconnect));
        self
    }

    fn chooses(&self, request: &Request) -> bool {
        let mut partitions = request.partitions.iter();
        let mut acknowledged = request.acknowledged.iter();
        self.api.is_none_or(|api| api == request.api)
            && (!matches!(self.outcome, Some(Outcome::AcknowledgeError(_)))
                || acknowledged.any(|(topic, index)| self.scope.covers(topic, *index)))
            && self.broker.is_none_or(|broker| broker == request.broker)
            && self.client_id.as_ref().is_none_or(|id| *id == request.client_id)
            && (self.scope.topic.is_none()
                || partitions.any(|(topic, index)| {
                    let whole_topic = request.api == Api::Metadata;
                    let own = self.scope.partition.filter(|_| whole_topic);
                    self.scope.covers(topic, own.unwrap_or(*index))
                }))
    }

    /// Only errors for different partitions fit into one answer.
    fn excludes(&self, later: &Self) -> bool {
        match (self.outcome, later.outcome) {
            (None, _) | (_, None) => false,
            (Some(Outcome::Loss(_)), _) | (_, Some(Outcome::Loss(_))) => true,
            _ => self.scope.overlaps(&later.scope),
        }
    }
}

impl Scope {
    fn covers(&self, topic: &str, partition: i32) -> bool {
        self.topic.as_ref().is_none_or(|own| own == topic)
            && self.partition.is_none_or(|own| own == partition)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.topic.as_ref().zip(other.topic.as_ref()).is_none_or(|(a, b)| a == b)
            && self.partition.zip(other.partition).is_none_or(|(a, b)| a == b)
    }
}

/// An injected fault. Dropping the handle leaves the fault in place.
#[derive(Clone)]
pub struct FaultHandle {
    shared: Arc<Shared>,
    id: u64,
    hits: Arc<AtomicUsize>,
}

impl FaultHandle {
    pub(crate) fn inject(shared: &Arc<Shared>, fault: Fault) -> Self {
        let hits = Arc::<AtomicUsize>::default();
        let faults = &mut shared.lock().faults;
        faults.last_id += 1;
        faults.active.push(Active { id: faults.last_id, fault, hits: hits.clone() });
        Self { shared: shared.clone(), id: faults.last_id, hits }
    }

    /// How many requests it has caught. One counts on arrival, before it takes effect.
    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::Relaxed)
    }

    /// Waits until it has caught this many requests. Cancel-safe.
    pub async fn wait_for_hits(&self, hits: usize) {
        self.shared.wait(|| (self.hits() >= hits).then_some(())).await;
    }

    /// Ends the fault, and lets the requests that it holds go on.
    pub fn release(&self) {
        self.shared.lock().faults.active.retain(|active| active.id != self.id);
    }
}

impl std::fmt::Debug for FaultHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FaultHandle").field("hits", &self.hits()).finish()
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    active: Vec<Active>,
    last_id: u64,
}

struct Active {
    id: u64,
    fault: Fault,
    hits: Arc<AtomicUsize>,
}

impl Faults {
    pub(crate) fn clear(&mut self) {
        self.active.clear();
    }

    pub(crate) fn strike(&mut self, request: &Request) -> Strikes {
        let mut strikes: Vec<(u64, Fault)> = Vec::new();
        for Active { id, fault, hits } in &mut self.active {
            if fault.times == 0 || !fault.chooses(request) {
                continue;
            }
            if fault.skip > 0 {
                fault.skip -= 1;
            } else if !strikes.iter().any(|(_, earlier)| earlier.excludes(fault)) {
                fault.times -= 1;
                hits.fetch_add(1, Ordering::Relaxed);
                strikes.push((*id, fault.clone()));
            }
        }
        self.active.retain(|active| active.fault.times > 0 || active.fault.hold);
        Strikes(strikes)
    }
}

/// The faults that caught one request, with their ids.
pub(crate) struct Strikes(Vec<(u64, Fault)>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    BeforeApplying,
    AfterApplying,
}

impl Strikes {
    fn during(&self, phase: Phase) -> impl Iterator<Item = &(u64, Fault)> {
        let after = phase == Phase::AfterApplying;
        self.0.iter().filter(move |(_, fault)| fault.after_applying == after)
    }

    /// Sits out the delays and holds, and says whether the request ends here.
    pub(crate) async fn pass(&self, phase: Phase, shared: &Shared) -> Result<(), Loss> {
        let mut result = Ok(());
        for (id, fault) in self.during(phase) {
            if !fault.delay.is_zero() {
                tokio::time::sleep(fault.delay).await;
            }
            if fault.hold {
                let held = || shared.lock().faults.active.iter().any(|active| active.id == *id);
                shared.wait(|| (!held()).then_some(())).await;
            }
            if let Some(Outcome::Loss(loss)) = fault.outcome {
                result = Err(loss);
            }
        }
        result
    }

    pub(crate) fn throttle(&self) -> Duration {
        self.0.iter().map(|(_, fault)| fault.throttle).max().unwrap_or_default()
    }

    /// The injected error for one partition or, given none, for the request as a whole.
    pub(crate) fn check(&self, phase: Phase, partition: Option<(&str, i32)>) -> Result<(), Code> {
        for (_, fault) in self.during(phase) {
            let covered = match partition {
                Some((topic, index)) => fault.scope.covers(topic, index),
                None => fault.scope.topic.is_none(),
            };
            if covered && let Some(Outcome::Error(code)) = fault.outcome {
                return Err(code);
            }
        }
        Ok(())
    }

    /// The injected error for one partition's acknowledgements.
    pub(crate) fn check_acknowledgement(
        &self,
        phase: Phase,
        topic: &str,
        partition: i32,
    ) -> Result<(), Code> {
        self.during(phase).try_for_each(|(_, fault)| match fault.outcome {
            Some(Outcome::AcknowledgeError(code)) if fault.scope.covers(topic, partition) => {
                Err(code)
            }
            _ => Ok(()),
        })
    }

    /// The injected error for the request as a whole, whenever it strikes.
    pub(crate) fn error(&self) -> Option<Code> {
        self.check(Phase::BeforeApplying, None).and(self.check(Phase::AfterApplying, None)).err()
    }
}
