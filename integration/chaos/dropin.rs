//! A producer and a group member as an application of rdkafka would write them.

use std::sync::Mutex;

use futures_util::future::join_all;
use integration::Cutter;
use milena_rdkafka::consumer::{
    BaseConsumer, Consumer, ConsumerContext, Rebalance, StreamConsumer,
};
use milena_rdkafka::message::{Header, Headers, OwnedHeaders};
use milena_rdkafka::producer::{FutureProducer, FutureRecord};
use milena_rdkafka::{ClientConfig, ClientContext, Message};
use proof::apps::{App, Job, Tenant, Work};
use proof::history::{Event, Origin, Outcome, Role, Sight, Stamp};
use proof::payload::{self, INPUT, Payload};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

pub(crate) async fn run(
    app: App,
    job: Job,
    properties: Vec<(&'static str, String)>,
    cutter: Cutter,
) {
    let (mut config, runtime) = (ClientConfig::new(), Handle::current());
    config.rewrite_broker_addresses(move |host, port| {
        let _within = runtime.enter();
        ("127.0.0.1".to_owned(), cutter.detour(host, port).expect("a free port"))
    });
    config.extend(properties.into_iter().map(|(key, value)| (key.to_owned(), value)));
    config.set("socket.timeout.ms", app.timing.request.as_millis().to_string());
    match job {
        Job::Consume(group, promise, _) => {
            consume(app, config, Role { group, promise, sight: Sight::Events }).await;
        }
        _ => write(app, config).await,
    }
}

async fn write(mut app: App, mut config: ClientConfig) {
    config.set("enable.idempotence", "true");
    config.set("message.timeout.ms", app.timing.delivery.as_millis().to_string());
    let producer: FutureProducer = config.create().expect("valid settings");
    let (history, writer) = (app.history.clone(), app.history.id());
    while !app.stop.is_raised() {
        let deliveries = (0..app.rng.u8(1..8)).map(|_| {
            let it = Payload::new(history.id());
            let headers = it.headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: value.as_ref() })
            });
            let mut message = FutureRecord::to(INPUT).payload(&it.value).headers(headers);
            (message.key, message.timestamp) = (it.key.as_ref(), Some(payload::timestamp(it.id)));
            history.record(Event::Sent {
                content: it.content(),
                writer,
                origin: Origin::Idempotent,
            });
            let delivery = producer.send_result(message).expect("the queue has room");
            async move {
                // rdkafka's errors do not say whether a record may have been written.
                let outcome =
                    delivery.await.ok().and_then(Result::ok).map_or(Outcome::Unknown, |at| {
                        let stamp =
                            at.timestamp.to_millis().map_or(Stamp::Appended, Stamp::Created);
                        Outcome::Written((INPUT, at.partition), Some(at.offset), stamp)
                    });
                Event::Settled { record: it.id, outcome }
            }
        });
        let limit = app.timing.delivery + app.timing.slack;
        let outcomes = history.timed("the drop-in's delivery", limit, join_all(deliveries)).await;
        outcomes.into_iter().for_each(|settled| history.record(settled));
        sleep(app.up_to(app.timing.pause)).await;
    }
}

struct Listener(Mutex<Tenant>);

impl ClientContext for Listener {}

impl ConsumerContext for Listener {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let (change, list): (fn(&mut Tenant, _), _) = match rebalance {
            Rebalance::Assign(list) => (Tenant::take, list),
            Rebalance::Revoke(list) => (Tenant::release, list),
            Rebalance::Error(_) => return,
        };
        for element in list.elements() {
            change(
                &mut self.0.lock().unwrap(),
                payload::place(element.topic(), element.partition()),
            );
        }
    }
}

async fn consume(app: App, mut config: ClientConfig, role: Role) {
    let tenant = Tenant::join(&app.history, role);
    let member = tenant.id;
    config.set("group.id", role.group).set("auto.offset.reset", "earliest");
    config.set("enable.auto.offset.store", "false");
    config.set("session.timeout.ms", app.timing.session.as_millis().to_string());
    let consumer: StreamConsumer<_> =
        config.create_with_context(Listener(Mutex::new(tenant))).expect("valid settings");
    consumer.subscribe(&[INPUT]).expect("a valid subscription");
    while !app.stop.is_raised() {
        match timeout(app.timing.pause, consumer.recv()).await {
            Ok(Ok(message)) => {
                let headers = message.headers().into_iter().flat_map(Headers::iter);
                let headers = headers.map(|header| (header.key.as_bytes(), header.value));
                let content = payload::content(message.key(), message.payload(), headers);
                let record = ((INPUT, message.partition()), message.offset(), content);
                Work::new(&app.history, member, [record]).finish();
                let _lost_meanwhile = consumer.store_offset_from_message(&message);
            }
            Ok(Err(error)) => app.history.record(Event::Note(format!("{}: {error}", app.name))),
            Err(_) => {}
        }
    }
    integration::blocking(move || drop(consumer)).await;
}
