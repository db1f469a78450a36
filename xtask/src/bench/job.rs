//! The arguments that make a contender do a workload. They are those of `bench_harness::Job`.

use bench_harness::Scenario;

use super::catalog::Workload;
use super::programs::value_name;

/// The heartbeat of every client's defaults, and the one that brings news of a rebalance quickly.
pub(super) const USUAL_HEARTBEAT_MS: u64 = 3000;
const QUICK_HEARTBEAT_MS: u64 = 100;
/// Most clients' default, and franz-go's, which suits an idle client best.
const USUAL_FETCH_WAIT_MS: u64 = 500;
const IDLE_FETCH_WAIT_MS: u64 = 5000;
/// A share consumer that fetches ahead has a fetch waiting at the end of the topic, and its last
/// acknowledgements queue behind that. This is the shortest wait that franz-go allows.
const SHARE_FETCH_WAIT_MS: u64 = 10;

/// All but the address of the server.
pub(super) fn arguments(
    workload: &Workload,
    corpus: &str,
    topic: &str,
    group: &str,
) -> Vec<String> {
    let is_rebalance = workload.scenario == Scenario::Rebalance;
    let heartbeat = if is_rebalance { QUICK_HEARTBEAT_MS } else { USUAL_HEARTBEAT_MS };
    let fetch_wait = match workload.scenario {
        Scenario::Idle => IDLE_FETCH_WAIT_MS,
        Scenario::ShareGroup => SHARE_FETCH_WAIT_MS,
        _ => USUAL_FETCH_WAIT_MS,
    };
    // In krafka it caps the wait of a fetch, and a rebalance waits for it. So it is longer than a
    // fetch may wait, and not much longer.
    let poll_timeout = 2 * fetch_wait.max(USUAL_FETCH_WAIT_MS);
    let options: [(_, &dyn ToString); _] = [
        ("--topic", &topic),
        ("--group", &group),
        ("--records", &workload.records),
        ("--corpus", &corpus),
        ("--compression", &workload.compression),
        ("--batch-bytes", &workload.batch_bytes),
        ("--linger-ms", &workload.linger_ms),
        ("--burst", &workload.burst),
        ("--heartbeat-ms", &heartbeat),
        ("--fetch-wait-ms", &fetch_wait),
        ("--poll-timeout-ms", &poll_timeout),
    ];
    let mut arguments = vec![value_name(&workload.scenario)];
    arguments
        .extend(options.iter().flat_map(|(name, value)| [name.to_string(), value.to_string()]));
    arguments.extend(workload.keeps_defaults.then(|| "--defaults".to_owned()));
    arguments.extend(workload.is_remote().then(|| "--await-first".to_owned()));
    arguments
}
