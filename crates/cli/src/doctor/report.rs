//! Prints findings as they come, as text under headings or as JSON, and gives the exit code.

use std::process::ExitCode;

use anyhow::Result;
use milena::probe::Step;
use serde_json::{Value, json};
use terminal_size::{Width, terminal_size};

use super::finding::{Finding, Status, Subject, counted};
use crate::stdout::Stdout;
use crate::table::line;

pub(super) struct Report {
    stdout: Stdout,
    json: bool,
    heading: String,
    /// A hundred brokers with one fault need the advice only once.
    last_advice: Option<String>,
    failures: usize,
    warnings: usize,
}

impl Report {
    pub(super) fn open(json: bool) -> Result<Self> {
        let (stdout, heading) = (Stdout::open()?, String::new());
        Ok(Self { stdout, json, heading, last_advice: None, failures: 0, warnings: 0 })
    }

    /// The checks go on if nobody reads the output, so that the exit code still means the same.
    pub(super) fn print(&mut self, finding: Finding) -> Result<()> {
        self.failures += usize::from(finding.status == Status::Fail);
        self.warnings += usize::from(finding.status == Status::Warn);
        let output = match self.json {
            true => crate::json::lines(&[object(&finding)]),
            false => self.text(finding),
        };
        self.stdout.write(&output).map(drop)
    }

    pub(super) fn finish(mut self) -> Result<ExitCode> {
        if !self.json {
            let failures = counted(self.failures, "failure");
            let summary = format!("\n{failures}, {}\n", counted(self.warnings, "warning"));
            self.stdout.write(summary.as_bytes())?;
        }
        Ok(ExitCode::from(u8::from(self.failures > 0)))
    }

    fn text(&mut self, Finding { subject, status, message, advice }: Finding) -> Vec<u8> {
        let mut output = Vec::new();
        let (heading, label) = heading_and_label(&subject);
        if heading != self.heading {
            output.extend(line(&heading));
            (self.heading, self.last_advice) = (heading, None);
        }
        let status = match status {
            Status::Ok => "ok",
            Status::Warn => "WARN",
            Status::Fail => "FAIL",
            Status::Skip => "skip",
        };
        output.extend(self.wrapped(&format!("  {status:4}  "), &format!("{label}{message}")));
        if let Some(advice) = advice.filter(|new| self.last_advice.as_ref() != Some(new)) {
            output.extend(self.wrapped("        -> ", &advice));
            self.last_advice = Some(advice);
        }
        output
    }

    /// Only a terminal gets line breaks, so that `grep` finds a whole finding.
    fn wrapped(&self, start: &str, text: &str) -> Vec<u8> {
        let Some((Width(width), _)) = terminal_size().filter(|_| self.stdout.is_terminal()) else {
            return line(&format!("{start}{text}"));
        };
        let indent = " ".repeat(start.len());
        let options = (textwrap::Options::new(width.into()).break_words(false))
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .initial_indent(start)
            .subsequent_indent(&indent);
        textwrap::wrap(text, options).iter().flat_map(|part| line(part)).collect()
    }
}

fn heading_and_label(subject: &Subject) -> (String, String) {
    let (heading, label) = match subject {
        Subject::Config => ("Configuration", String::new()),
        Subject::Bootstrap(address, step) => {
            return (format!("Bootstrap address {address}"), format!("{:9}", name(*step)));
        }
        Subject::Broker(id, Some(address), _) => {
            ("Advertised addresses", format!("broker {id} at {address}: "))
        }
        Subject::Broker(id, None, _) => ("Advertised addresses", format!("broker {id}: ")),
        Subject::Coordinator(kind) => ("Coordinators", format!("{kind:13}")),
        Subject::Topic(name) => ("Topics", format!("{name}: ")),
        Subject::Group(id) => ("Group", format!("{id}: ")),
        Subject::Rest => ("The rest", String::new()),
    };
    (heading.to_owned(), label)
}

fn object(Finding { subject, status, message, advice }: &Finding) -> Value {
    let mut object = match subject {
        Subject::Config => json!({"check": "config"}),
        Subject::Bootstrap(address, step) => {
            json!({"check": "bootstrap", "address": address.to_string(), "step": name(*step)})
        }
        Subject::Broker(id, address, step) => {
            let address = address.as_ref().map(ToString::to_string);
            json!({"check": "broker", "broker": id, "address": address, "step": name(*step)})
        }
        Subject::Coordinator(kind) => json!({"check": "coordinator", "coordinator": kind}),
        Subject::Topic(name) => json!({"check": "topic", "topic": name}),
        Subject::Group(id) => json!({"check": "group", "group": id}),
        Subject::Rest => json!({"check": "rest"}),
    };
    object["status"] = json!(status);
    object["message"] = json!(message);
    object["advice"] = json!(advice);
    object
}

fn name(step: Step) -> &'static str {
    match step {
        Step::Dns => "dns",
        Step::Tcp => "tcp",
        Step::Tls => "tls",
        Step::ApiVersions => "kafka",
        Step::Sasl => "sasl",
        Step::Identity => "cluster",
    }
}
