//! The other things that can be handlers, and testing a handler without a cluster.

use std::sync::Arc;

use anyhow::Context as _;
use milena::producer::Record as NewRecord;
use milena::testing::{self, Call};
use milena::worker::{Batch, Failure, HandlerResult, OnFailure, Record, State};
use milena::{ErrorCode, ErrorKind};
use tokio::time::sleep;
use tower::{BoxError, ServiceBuilder};

use super::{SECOND, Seen, filled};
use crate::support::client;

async fn parse(record: Record) -> anyhow::Result<()> {
    anyhow::ensure!(record.offset() != 1, "not now");
    if record.offset() == 2 {
        return Err(Failure::permanent("not ever").into_error()).context("parsing");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_anyhow_function_is_a_handler_and_can_fail_permanently() {
    let cluster = filled(1, 4);
    cluster.create_topic("dead", 1).unwrap();
    let builder = client(&cluster).batch_consumer("g").topics(["t"]).stop_at_end();
    let builder = builder.on_failure(OnFailure::retry(3).then_dead_letter("dead"));
    let summary = builder.run_fn(parse).await.unwrap();
    assert_eq!((summary.handled(), summary.retried(), summary.dead_lettered()), (2, 3, 2));

    let reader = client(&cluster).consumer().group("reader").topics(["dead"]).build().unwrap();
    let letters = reader.recv().await.unwrap();
    let errors = Vec::from_iter(letters.iter().map(|it| it.header_text("milena-error").unwrap()));
    assert_eq!(errors, ["not now", "parsing: not ever"]);
}

#[tokio::test(start_paused = true)]
async fn async_closures_that_capture_state_are_handlers() {
    let (cluster, sizes) = (filled(1, 4), Seen::new());
    cluster.create_topic("out", 1).unwrap();
    let (kafka, seen, topic) = (client(&cluster), sizes.clone(), Arc::<str>::from("out"));
    let count = async move |batch: Batch| -> anyhow::Result<()> {
        seen.push(batch.len());
        Ok(())
    };
    kafka.batch_consumer("g").topics(["t"]).stop_at_end().run_fn(count).await.unwrap();
    assert_eq!(sizes.all(), [4]);

    let copier = kafka.exactly_once_consumer("copier", "id").topics(["t"]).stop_at_end();
    let run = copier.run_fn(async move |batch, output| -> milena::Result<()> {
        for record in &batch {
            output.enqueue(record.copy_to(&*topic)).await?;
        }
        Ok(())
    });
    run.await.unwrap();
    assert_eq!(cluster.committed_records("out", 0).unwrap().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_tower_service_with_layers_is_a_handler_of_records_or_batches() {
    let (cluster, sizes) = (filled(2, 3), Seen::new());
    let service = ServiceBuilder::new().timeout(SECOND).service_fn(|record: Record| async move {
        sleep(SECOND * 2 * u32::from(record.offset() == 1)).await;
        Ok::<_, BoxError>("a response")
    });
    let builder = client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end();
    let summary = builder.on_failure(OnFailure::skip()).run_service(service).await.unwrap();
    assert_eq!((summary.handled(), summary.skipped()), (4, 2));

    let seen = sizes.clone();
    let service = tower::service_fn(move |batch: Batch| {
        seen.push(batch.len());
        std::future::ready(HandlerResult::Ok(()))
    });
    let builder = client(&cluster).batch_consumer("other").topics(["t"]).stop_at_end();
    builder.run_service(tower::util::BoxCloneService::new(service)).await.unwrap();
    assert_eq!(sizes.all(), [6]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_service_to_be_ready_is_no_timeout_but_a_slow_call_is() {
    let service = ServiceBuilder::new().concurrency_limit(2).service_fn(|it: Record| async move {
        sleep(if it.offset() == 50 { 2 * SECOND } else { SECOND / 2 }).await;
        HandlerResult::Ok(())
    });
    let cluster = filled(1, 100);
    let builder = client(&cluster).key_ordered_consumer("g").topics(["t"]).stop_at_end();
    let builder = builder.call_timeout(SECOND).on_failure(OnFailure::skip());
    let summary = builder.run_service(service).await.unwrap();
    assert_eq!((summary.handled(), summary.skipped()), (99, 1));
}

#[tokio::test]
async fn a_made_up_call_gives_its_records_and_tells_what_the_handler_did() {
    let record = |partition| NewRecord::to("t").partition(partition).key("k").header("h", "text");
    let call = Call::new([record(0).timestamp(5), record(1), record(0), record(0)]);
    let call = call.first_offset(10).attempt(3);
    let mut batch = call.batch();
    let places =
        Vec::from_iter(batch.iter().map(|it| (it.partition(), it.offset(), it.timestamp())));
    assert_eq!(places, [(0, 10, Some(5)), (1, 10, None), (0, 11, None), (0, 12, None)]);

    batch.truncate(3);
    batch.fail(&batch.iter().last().unwrap(), Failure::permanent("bad"));
    batch.context().handle().pause_for(SECOND);
    let failed = call.failed();
    assert_eq!((failed.len(), failed[0].0.offset(), failed[0].1.is_permanent()), (1, 11, true));
    assert!(call.kept() == 3 && call.handle().is_paused(("t", 0)));

    let single = &call.records()[0];
    assert_eq!((single.attempt(), single.header_text("h")), (3, Some("text")));
    call.handle().stop();
    single.context().draining().await;
    call.cancel();
    assert!(single.context().is_cancelled() && call.handle().health().state() == State::Stopping);

    let table = testing::table("customers", [("k", "Ada")]);
    assert_eq!(table.join(single).await.unwrap().unwrap(), "Ada");
    let stranger = &Call::new([record(0).key("other")]).records()[0];
    assert_eq!(table.join(stranger).await.unwrap(), None);
    assert!(Call::new([]).batch().is_empty());
}

#[test]
fn made_up_errors_answer_as_real_ones_do() {
    assert!(testing::error(ErrorKind::Timeout, "slow").is_retriable());
    let error = testing::broker_error(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Authorization, false));
}
