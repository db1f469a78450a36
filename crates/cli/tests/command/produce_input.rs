//! Where `produce` reads from, how it cuts the input, and the forms that editors save it in.

use milena_mock::{Api, MockCluster};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::support::*;

/// A cluster, and the folder in which the command runs.
struct Rig(MockCluster, TempDir);

impl Rig {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let dir = TempDir::new().unwrap();
        for (name, content) in files {
            std::fs::write(dir.path().join(name), content).unwrap();
        }
        Self(cluster(1), dir)
    }

    async fn run(&self, words: &str, input: impl AsRef<[u8]>) -> Outcome {
        feed(milena(&self.0, words).current_dir(&self.1), input).await
    }

    /// Each as `KEY=VALUE`, with escapes, and with `-` for null.
    fn records(&self) -> Vec<String> {
        let show =
            |part: Option<&[u8]>| part.map_or("-".into(), |it| it.escape_ascii().to_string());
        let records = self.0.committed_records("t", 0).unwrap();
        records.iter().map(|it| format!("{}={}", show(it.key()), show(it.value()))).collect()
    }
}

/// The records that `produce t` makes of the input, and what it says.
async fn sent(options: &str, input: impl AsRef<[u8]>) -> (Vec<String>, String) {
    let rig = Rig::with(&[]);
    let outcome = rig.run(&format!("produce t {options}"), input).await;
    outcome.failure(0, &[]);
    (rig.records(), outcome.stderr)
}

#[tokio::test]
async fn files_are_read_in_order_and_each_has_its_own_mark_and_last_line() {
    let rig = Rig::with(&[("a", b"\xef\xbb\xbf1\r\n2"), ("empty", b""), ("b", &windows("4")[2])]);
    rig.run("produce t a empty - b --text -X transactional.id=x", "3").await.success();
    assert_eq!(rig.records(), ["-=1", "-=2", "-=3", "-=4"]);
    assert_eq!(rig.0.requests(Api::EndTxn).len(), 1);
}

#[tokio::test]
async fn kcats_options_name_the_topic_and_ask_for_lines_and_json() {
    let rig = Rig::with(&[("a", br#"{"value":"a"}"#), ("b", br#"{"value":"b"}"#)]);
    rig.run("produce a -t t -l -J b", "unread").await.success();
    rig.run("produce -t t", "c").await.success();
    assert_eq!(rig.records(), ["-=a", "-=b", "-=c"]);
}

#[tokio::test]
async fn a_mistake_in_the_arguments_is_found_before_anything_is_sent() {
    let rig = Rig::with(&[("a", b"1\n")]);
    for (words, code, phrase) in [
        ("t a typo", 1, "cannot read typo"),
        ("t a .", 1, "it is a directory"),
        ("t a - -", 1, "only once"),
        ("t a --whole -D x", 2, "cannot be used with"),
        ("t a --whole -l", 2, "cannot be used with"),
        ("t a --json -k x", 2, "cannot be used with"),
        ("", 2, "TOPIC"),
    ] {
        rig.run(&format!("produce {words}"), "").await.failure(code, &[phrase]);
    }
    assert!(rig.0.requests(Api::Produce).is_empty());
}

#[tokio::test]
async fn an_error_names_the_file_and_the_line_in_it() {
    let rig = Rig::with(&[("good", b"{\"value\":\"1\"}\n"), ("bad", b"\n{\"value\":2}\n")]);
    for (words, phrase) in [
        ("good bad good", "bad, line 2: "),
        ("good -", "standard input, line 1: "),
        ("bad -D ;", "bad, record 1: "),
        ("bad --whole", "bad: "),
    ] {
        rig.run(&format!("produce t --json {words}"), "oops").await.failure(1, &[phrase]);
    }
    assert_eq!(rig.records(), ["-=1", "-=1"]);
}

#[tokio::test]
async fn fifos_are_opened_in_turn_and_sent_as_they_are_written() {
    let rig = Rig::with(&[]);
    let mut mkfifo = tokio::process::Command::new("mkfifo");
    assert!(mkfifo.args(["a", "b"]).current_dir(&rig.1).status().await.unwrap().success());
    let child = milena(&rig.0, "produce t a b --text").current_dir(&rig.1).spawn().unwrap();
    for (before, name) in ["a", "b"].into_iter().enumerate() {
        let mut fifo = in_time(tokio::fs::File::create(rig.1.path().join(name))).await.unwrap();
        fifo.write_all(format!("{name}\r\n").as_bytes()).await.unwrap();
        in_time(rig.0.wait_until(|cluster| values(cluster, 0).len() > before)).await;
    }
    finish(child).await.success();
    assert_eq!(rig.records(), ["-=a", "-=b"]);
}

#[tokio::test]
async fn options_choose_the_key_and_where_a_record_ends() {
    for (options, input, expected) in [
        ("-k x", "a:1\n2", &["x=a:1", "x=2"][..]),
        ("-k x -K :", "a:1\n2", &["a=1", "x=2"]),
        (r"-D \0", "a\nb\0\0c\0", &[r"-=a\nb", "-=", "-=c"]),
        (r"-D \n--\n -K :", "a:1\n-\n--\nb:2\n--", &[r"a=1\n-", r"b=2\n--"]),
        (r"-D \n\n --text", "1\r\n2\r\n\r\n3", &[r"-=1\n2", "-=3"]),
        (r"-D \r\n --text", "1\r\n2\r\n", &["-=1", "-=2"]),
        (r"-K \0 --text", "a\0b", &["a=b"]),
        ("--whole", "1\r\n2\r\n", &[r"-=1\r\n2\r\n"]),
        ("--whole --text", "\u{feff}1\r\n2\r\n", &[r"-=1\n2\n"]),
        ("--whole -k x -Z", "", &["x=-"]),
        ("--whole --json", "{\n  \"key\": \"a\",\n  \"value\": \"1\"\n}\n", &["a=1"]),
    ] {
        let (records, said) = sent(options, input).await;
        assert_eq!(records, expected, "{options}");
        assert_eq!(said, "", "{options}");
    }
}

#[tokio::test]
async fn a_whole_file_is_bounded_by_the_largest_record() {
    let rig = Rig::with(&[("a", b"1\n2\n")]);
    let outcome = rig.run("produce t --whole a /dev/zero a", "").await;
    outcome.failure(1, &["/dev/zero: it is longer than", "max.request.size"]);
    assert_eq!(rig.records(), [r"-=1\n2\n"]);
}

/// The text as editors on Windows save it.
pub(crate) fn windows(text: &str) -> [Vec<u8>; 4] {
    let text = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{text}");
    [
        text.into(),
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

#[tokio::test]
async fn a_file_from_windows_is_read_as_a_clean_one_with_text_or_json() {
    let json = "{\"key\":\"é\",\"value\":\"1\"}\n{\"key\":\"gone\",\"value\":null}\n";
    for (options, text) in [("--text -K : -Z", "é:1\ngone:\n"), ("--json", json)] {
        let joined = format!("\u{feff}{}", text.replacen('\n', "\n\u{feff}", 1));
        for input in windows(text).into_iter().chain([joined.into()]) {
            let (records, said) = sent(options, input).await;
            assert_eq!(records, [r"\xc3\xa9=1", "gone=-"]);
            assert_eq!(said, "");
        }
    }
}

#[tokio::test]
async fn a_file_from_windows_is_otherwise_sent_as_it_is_with_one_warning() {
    for input in windows("a\nb\nc\n") {
        let (records, said) = sent("", &input).await;
        let bytes = records.iter().map(|it| &it[2..]).collect::<Vec<_>>().join(r"\n");
        assert_eq!(bytes, input.strip_suffix(b"\n").unwrap_or(&input).escape_ascii().to_string());
        assert!(said.contains("line 1") && said.contains("--text"), "{said}");
        assert_eq!(said.lines().count(), 1, "{said}");
    }
}

#[tokio::test]
async fn bad_text_is_never_changed_in_silence() {
    let rig = Rig::with(&[]);
    for (options, input, phrase) in [
        ("--text", &b"caf\xe9"[..], "not UTF-8"),
        ("--text", b"\xef\xbb\xbfcaf\xe9", "not UTF-8"),
        ("--json", b"\xef\xbb\xbf{\"value\":\"caf\xe9\"}", "not UTF-8"),
        ("--text", b"a\0\n\0", "UTF-16 without a byte order mark"),
        ("--json", b"{\0}\0", "UTF-16 without a byte order mark"),
    ] {
        rig.run(&format!("produce t {options}"), input).await.failure(1, &["line 1", phrase]);
    }
    assert!(rig.records().is_empty());
    for (input, phrase) in [
        (&b"\xff\xfea\0\0\xd8\n\0"[..], "U+FFFD"),
        (b"\xff\xfea\0b", "U+FFFD"),
        (b"a\rb\r", r"-D '\r'"),
    ] {
        rig.run("produce t --text", input).await.failure(0, &["warning: line 1", phrase]);
    }
}

#[tokio::test]
async fn a_blank_line_among_keyed_ones_gets_one_warning() {
    for (options, input, warnings) in
        [("-K :", "a:1\n\n \n", 1), ("-k a -Z", "1\n\n", 1), ("-k a -Z", "\n", 0), ("", "1\n\n", 0)]
    {
        let (records, said) = sent(options, input).await;
        assert_eq!(records.len(), input.lines().count());
        assert_eq!(said.matches("it is blank").count(), warnings, "{options}: {said}");
    }
}
