//! The one JVM behind all calls into Java. `java/Peer.java` is its other end.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;

use anyhow::{Context, Result, bail};
use kafka_launcher::{DEFAULT_VERSION, Distribution, cache_dir, run};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{checkout, kafka_home};

type Reply = Result<Value, String>;
type Listener = Box<dyn Fn(&Value) + Send>;

/// Requests for the JVM, which starts at the first of them.
static REQUESTS: LazyLock<mpsc::Sender<Value>> = LazyLock::new(start);
/// The calls that await a reply, until the JVM is gone. From then on, the reason.
static WAITING: Mutex<Result<BTreeMap<u64, oneshot::Sender<Reply>>, String>> =
    Mutex::new(Ok(BTreeMap::new()));
static LISTENERS: Mutex<BTreeMap<u64, Listener>> = Mutex::new(BTreeMap::new());

/// A number that names a call, or an object that lives in the JVM.
pub(super) fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Makes the call at once, whether or not its reply is awaited.
pub(super) fn send(method: &str, args: Value) -> impl Future<Output = Reply> + Send + use<> {
    let (id, (sender, reply)) = (new_id(), oneshot::channel());
    match &mut *WAITING.lock().unwrap() {
        Ok(waiting) => drop(waiting.insert(id, sender)),
        Err(reason) => drop(sender.send(Err(reason.clone()))),
    }
    let mut request = json!({ "id": id, "call": method });
    request["args"] = args;
    // If the JVM is gone, the reply says so.
    let _ = REQUESTS.send(request);
    async { reply.await.expect("every call is answered") }
}

/// Has `listener` called with each event that Java emits to `stream`.
pub(super) fn listen(stream: u64, listener: impl Fn(&Value) + Send + 'static) {
    LISTENERS.lock().unwrap().insert(stream, Box::new(listener));
}

/// Plain threads serve the JVM, because it outlives the runtime of the test that first needs it.
fn start() -> mpsc::Sender<Value> {
    let (requests, queue) = mpsc::channel();
    thread::spawn(move || {
        let Err(error) = serve(queue);
        let reason = format!("{error:#}");
        let waiting = std::mem::replace(&mut *WAITING.lock().unwrap(), Err(reason.clone()));
        for sender in waiting.unwrap_or_default().into_values() {
            let _ = sender.send(Err(reason.clone()));
        }
    });
    requests
}

fn serve(queue: mpsc::Receiver<Value>) -> Result<std::convert::Infallible> {
    let log = kafka_home().join("java-peer.log");
    let mut jvm = launch(&log)?;
    let input = jvm.stdin.take().context("no standard input")?;
    thread::spawn(move || forward(&queue, input));

    for line in BufReader::new(jvm.stdout.take().context("no standard output")?).lines() {
        let line = line?;
        dispatch(serde_json::from_str(&line).with_context(|| format!("Java printed {line}"))?);
    }
    bail!("the Java peer ended ({}): see {}", jvm.wait()?, log.display())
}

fn forward(queue: &mpsc::Receiver<Value>, mut input: ChildStdin) {
    for request in queue {
        if input.write_all(format!("{request}\n").as_bytes()).is_err() {
            return;
        }
    }
}

fn dispatch(mut line: Value) {
    if let Some(stream) = line["stream"].as_u64() {
        if let Some(listener) = LISTENERS.lock().unwrap().get(&stream) {
            listener(&line["event"]);
        }
    } else if let Ok(waiting) = &mut *WAITING.lock().unwrap()
        && let Some(sender) = line["id"].as_u64().and_then(|id| waiting.remove(&id))
    {
        let error = line["error"].as_str().map(str::to_owned);
        let _ = sender.send(error.map_or_else(|| Ok(line["result"].take()), Err));
    }
}

/// The folder of the compiled `integration/java`, for a broker that is to use a class from it.
pub fn classes() -> PathBuf {
    Distribution::get(DEFAULT_VERSION)
        .and_then(|kafka| compile(&kafka))
        .expect("cannot compile the Java peer")
}

/// The command that runs one of those classes.
pub(super) fn command(class: &str) -> Result<Command> {
    // The newest client, whichever release the brokers run.
    let kafka = Distribution::get(DEFAULT_VERSION)?;
    let class_path = format!("{}:{}", compile(&kafka)?.display(), kafka.class_path());
    let mut java = kafka.java();
    java.args(["-Xmx2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
    // Keeps the log out of the output of a tool, for which standard error is swapped.
    java.arg("-Dorg.slf4j.simpleLogger.cacheOutputStream=true");
    java.args(["-cp", &class_path, class]);
    Ok(java)
}

fn launch(log: &Path) -> Result<Child> {
    fs::create_dir_all(kafka_home())?;
    let mut java = command("Peer")?;
    Ok(java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(log)?).spawn()?)
}

/// Compiles all of `integration/java`, unless these very sources were compiled before.
fn compile(kafka: &Distribution) -> Result<PathBuf> {
    let mut sources = BTreeMap::new();
    let dir = checkout().join("integration/java");
    for entry in fs::read_dir(&dir)? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "java") {
            sources.insert(entry.file_name(), fs::read(entry.path())?);
        }
    }
    let mut hasher = DefaultHasher::new();
    (DEFAULT_VERSION, &sources).hash(&mut hasher);
    let classes = cache_dir()?.join(format!("peer-{:016x}", hasher.finish()));

    let lock = File::create(cache_dir()?.join("peer.lock"))?;
    lock.lock()?;
    if !classes.exists() {
        let partial = tempfile::tempdir_in(cache_dir()?)?;
        run(Command::new("javac")
            .current_dir(dir)
            .args(["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none"])
            .args(["-Xlint:all", "-Werror", "--release", "17", "-cp", &kafka.class_path(), "-d"])
            .arg(partial.path())
            .args(sources.keys()))?;
        fs::rename(partial.keep(), &classes)?;
    }
    Ok(classes)
}
