//! The hooks that see each record before it is sent, and sending a record that was consumed.

use milena::consumer::Position;
use milena::producer::Record;

use super::{builder, numbered};
use crate::support::{client, mock};

#[tokio::test(start_paused = true)]
async fn hooks_see_each_record_once_and_in_order_and_a_copy_keeps_all_its_parts() {
    let cluster = mock(1, &[("t", 1), ("copy", 1)]);
    let producer = (builder(&cluster).buffer_records(1))
        .before_send(|record| record.header("hook", "first").without_header("secret"))
        .before_send(|record| record.header("hook", "second"))
        .build()
        .unwrap();
    let record = |n| numbered(n).key("k").header("secret", "x").nullable_header("n", None::<&str>);
    drop(producer.try_enqueue(record(0).header("bytes", [0xff])).unwrap());
    let handed_back = producer.try_enqueue(record(1)).unwrap_err().into_record();
    producer.send(handed_back).await.unwrap();

    let consumer = client(&cluster).consumer().assign([(("t", 0), Position::Beginning)]);
    let mut batch = consumer.build().unwrap().recv().await.unwrap();
    let (first, second) = (batch.pop_front().unwrap(), batch.pop_front().unwrap());
    let texts = ["hook", "bytes", "n", "secret"].map(|name| first.header_text(name));
    assert_eq!(texts, [Some("second"), None, None, None]);
    let expected = Record::to("copy").key("k").value("1").nullable_header("n", None::<&str>);
    assert_eq!(second.copy_to("copy"), expected.header("hook", "first").header("hook", "second"));
}
