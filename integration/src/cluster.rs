//! Clusters whose brokers a test may kill.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use kafka_launcher::Spec;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard};

use crate::{Kafka, blocking, eventually, kafka_home, release};

/// A cluster that one test has to itself. It can do all that a [`Kafka`] can.
pub struct Cluster {
    kafka: Kafka,
    processes: Arc<Mutex<kafka_launcher::Cluster>>,
    _turn: Option<MutexGuard<'static, Option<Cluster>>>,
}

impl Cluster {
    /// Brokers 1, 2 and 3 in racks `rack-1` to `rack-3`, with three replicas, a minimum ISR of two,
    /// and a controller that is none of them.
    ///
    /// Tests take turns at one such cluster, and each finds it whole however the last one left it.
    pub async fn three_brokers() -> Self {
        static SHARED: AsyncMutex<Option<Cluster>> = AsyncMutex::const_new(None);
        let mut turn = SHARED.lock().await;
        let shared = match &*turn {
            Some(cluster) => cluster,
            None => turn.insert(Self::start(Self::spec().brokers(3)).await),
        };
        shared.heal().await;
        let (kafka, processes) = (shared.kafka.clone(), Arc::clone(&shared.processes));
        Self { kafka, processes, _turn: Some(turn) }
    }

    /// One broker of the release under test, to be changed and then started.
    pub fn spec() -> Spec {
        Spec::new().version(&release::version())
    }

    /// Starts a cluster that stops when it is dropped. Each JVM costs some seconds of CPU, so
    /// prefer [`Kafka::named`] where no broker is killed.
    pub async fn start(spec: Spec) -> Self {
        let processes = blocking(move || spec.start(&kafka_home())).await;
        let processes = processes.unwrap_or_else(|error| panic!("cannot start Kafka: {error:#}"));
        let kafka = Kafka::new(processes.bootstrap(), processes.listeners());
        Self { kafka, processes: Arc::new(Mutex::new(processes)), _turn: None }
    }

    /// Kills a broker with SIGKILL. Its partitions get new leaders about five seconds later.
    pub async fn kill(&self, broker: i32) {
        self.control(move |cluster| cluster.kill(broker)).await;
    }

    /// Shuts a broker down cleanly.
    pub async fn stop(&self, broker: i32) {
        self.control(move |cluster| cluster.stop(broker)).await;
    }

    /// Freezes a broker with SIGSTOP: its connections stay open and go silent.
    pub async fn freeze(&self, broker: i32) {
        self.control(move |cluster| cluster.signal(broker, "STOP")).await;
    }

    /// Lets a frozen broker run again.
    pub async fn thaw(&self, broker: i32) {
        self.control(move |cluster| cluster.signal(broker, "CONT")).await;
    }

    /// Starts a killed or stopped broker again, and waits until it is serving.
    pub async fn restart(&self, broker: i32) {
        self.control(move |cluster| cluster.restart(broker)).await;
    }

    /// Thaws and restarts what needs it, and waits until every replica is in sync. Only then is
    /// it safe to kill the next broker.
    pub async fn heal(&self) {
        self.control(kafka_launcher::Cluster::restore).await;
        eventually("every replica to be in sync", async || {
            let topics = self.topics(None).await;
            topics.values().flatten().all(|each| each.in_sync.len() == each.replicas.len())
        })
        .await;
    }

    async fn control(
        &self,
        action: impl FnOnce(&mut kafka_launcher::Cluster) -> anyhow::Result<()> + Send + 'static,
    ) {
        let processes = Arc::clone(&self.processes);
        blocking(move || action(&mut processes.lock().unwrap_or_else(PoisonError::into_inner)))
            .await
            .unwrap_or_else(|error| panic!("{error:#}"));
    }
}

impl Deref for Cluster {
    type Target = Kafka;

    fn deref(&self) -> &Kafka {
        &self.kafka
    }
}
